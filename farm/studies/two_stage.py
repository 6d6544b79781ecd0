"""The standard two-stage estimates: each patient alone, then the mean and variance of what was found."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from farm.engine import families
from farm.engine.errors import NotIdentifiable
from farm.engine.model import Model
from farm.engine.values import Floats
from farm.studies.cohort import Cohort
from farm.studies.report import SMALLEST_COUNT
from farm.studies.terms import edited, is_held, parameters_of, terms_of, typical, values_of

# A patient variance so wide that each patient's estimate is that patient's own.
FLAT = 100.0
TOO_FEW = f"fewer than {SMALLEST_COUNT} patients have enough observations to be fitted alone"


@dataclass(frozen=True)
class TwoStage:
    """`values` is by path."""

    values: dict[str, float]
    patients: int


def two_stage(model: Model, pooled: Model, cohort: Cohort) -> TwoStage:
    """`pooled` is the model with the naive-pooled estimates."""
    if np.size(getattr(model, "mixture", 1)) > 1:
        raise NotIdentifiable("it has no form for a mixture")
    return _of_parameters(model, pooled, cohort) if parameters_of(model) else _of_terms(model, cohort)


def _of_terms(model: Model, cohort: Cohort) -> TwoStage:
    """An intercept for each patient, and shared slopes for what varies within them; then the intercepts' regression."""
    exact, given = ~cohort.censored, values_of(model)
    columns = {name: cohort.values(formula)[exact] for name, formula in terms_of(model).items()}
    level = np.log(cohort.outcome[exact]) - sum(given[name] * columns[name] for name in given if is_held(model, name))
    names = np.array([name for name in columns if not is_held(model, name)])
    _, patient, counts = np.unique(cohort.patient[exact], return_inverse=True, return_counts=True)
    rows = np.column_stack([*(columns[name] for name in names), level])
    means = np.column_stack([np.bincount(patient, column) / counts for column in rows.T])
    within = rows - means[patient]
    varies = np.linalg.norm(within[:, :-1], axis=0) > 1e-9 * np.linalg.norm(rows[:, :-1], axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(within[:, :-1][:, varies], within[:, -1])
    if np.count_nonzero(counts > 1) < SMALLEST_COUNT + rank or rank < varies.sum():
        raise NotIdentifiable(TOO_FEW)
    intercepts = means[:, -1] - means[:, :-1][:, varies] @ slopes
    effects = np.linalg.lstsq(means[:, :-1][:, ~varies], intercepts)[0]
    errors, spread = (
        within[:, -1] - within[:, :-1][:, varies] @ slopes,
        intercepts - means[:, :-1][:, ~varies] @ effects,
    )
    values = {
        f"fixed.{name}": at for name, at in zip([*names[varies], *names[~varies]], [*slopes, *effects], strict=True)
    }
    values["variances.patient.intercept"] = spread @ spread / max(len(counts) - len(effects), 1)
    values["residual.log"] = np.sqrt(errors @ errors / (len(patient) - len(counts) - rank))
    return TwoStage({path: float(value) for path, value in values.items()}, len(counts))


def _of_parameters(model: Model, pooled: Model, cohort: Cohort) -> TwoStage:
    """Parameters that do not vary by patient stay at their naive-pooled values."""
    names, cohort = model.random.patient.names, _fit_alone(cohort, len(model.random.patient.names))
    flat = edited(pooled, method="none", random={"patient": {"variances": dict.fromkeys(names, FLAT)}})
    found = families.fit(flat, cohort.data).individuals
    codes = {label: code for code, label in enumerate(cohort.data.ids)}
    patients, formulas, start = [codes[label] for label in found.ids], parameters_of(model), values_of(pooled)
    free = [name for name in start if not is_held(model, name)]
    counts = np.bincount(cohort.patient)[patients]

    def log_typical(point: Floats) -> Floats:
        values = start | dict(zip(free, point.tolist(), strict=True))
        logs = typical(model, cohort, values)[[list(formulas).index(name) for name in names]]
        return np.array([np.bincount(cohort.patient, row)[patients] / counts for row in logs]).T

    first = np.array([start[name] for name in free])
    own = log_typical(first) + found.modes

    def misses(point: Floats) -> Floats:
        return np.ravel(own - log_typical(point))

    solved = least_squares(misses, first, x_scale="jac")
    informed = np.abs(np.asarray(solved.jac)).max(axis=0) > 0
    values = {f"fixed.{name}": at for name, at, told in zip(free, solved.x, informed, strict=True) if told}
    spreads = solved.fun.reshape(own.shape).var(axis=0, ddof=1)
    values |= {f"variances.patient.{name}": spread for name, spread in zip(names, spreads, strict=True)}
    return TwoStage({path: float(value) for path, value in values.items()}, len(patients))


def _fit_alone(cohort: Cohort, effects: int) -> Cohort:
    """The patients with more observations than effects, and an outcome that varies."""
    size = len(cohort.data.ids)
    lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lowest, cohort.patient, cohort.outcome)
    np.maximum.at(highest, cohort.patient, cohort.outcome)
    enough = (np.bincount(cohort.patient[~cohort.censored], minlength=size) > effects) & (lowest < highest)
    if not effects or enough.sum() < SMALLEST_COUNT:
        raise NotIdentifiable(TOO_FEW if effects else "nothing in the model varies by patient")
    return cohort.without(~enough)
