"""Puts a covariate into a model of any family: as a term of ln DV, or as a factor exp(b x) on a parameter."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from farm.engine.errors import ModelError
from farm.engine.model import Model, in_class
from farm.engine.values import Floats, explain
from farm.studies.cohort import Cohort

# The share of a column's length that the earlier columns must leave unexplained.
INDEPENDENT = 1e-5


@dataclass(frozen=True)
class Term:
    """`name` is its coefficient's. `parameter` is empty in a model of terms."""

    name: str
    formula: str
    parameter: str = ""

    @property
    def label(self) -> str:
        return f"{self.formula} on {self.parameter}" if self.parameter else self.formula

    @property
    def path(self) -> str:
        return f"fixed.{self.name}"


def parameters_of(model: Model) -> dict[str, str]:
    """Empty for a model of terms."""
    return dict(getattr(model, "parameters", {}))


def terms_of(model: Model) -> dict[str, str]:
    return {} if parameters_of(model) else {"intercept": "1", **getattr(model, "terms", {})}


def main_parameter(model: Model) -> str:
    return next((name for name in ("CL", "LOGIT", "C50") if name in parameters_of(model)), "")


def is_additive(model: Model, parameter: str) -> bool:
    """Whether effects are added to the parameter. Otherwise their exponential multiplies it."""
    return parameter in ("LOGIT", *getattr(model, "additive_effects", ()))


def in_own_units(model: Model, term: Term) -> bool:
    """Whether the coefficient is in a score's points. Any other is the logarithm of a ratio, of odds at the least."""
    return term.parameter != "LOGIT" and is_additive(model, term.parameter)


def new_name(words: str, model: Model, others: Iterable[Term]) -> str:
    """One that an expression can hold, and that means nothing else in any letter case."""
    name = "_".join(re.findall("[a-z0-9]+", words.lower()))[:60]
    name = f"b_{name}" if parameters_of(model) or not name else name
    taken = {*model.fixed, *terms_of(model), "dose", *(term.name for term in others)}
    while name in taken or (parameters_of(model) and name.upper() in model.columns):
        name += "_"
    return name


def edited(model: Model, **keys: Any) -> Model:
    """Validated anew, and no longer a fit's result."""
    try:
        return type(model).model_validate({**model.model_dump(exclude={"fitted"}), **keys})
    except ValidationError as error:
        raise ModelError(explain(error)) from None


def with_terms(model: Model, terms: Sequence[Term]) -> Model:
    parameters = parameters_of(model)
    if not parameters:
        return edited(model, terms=getattr(model, "terms", {}) | {term.name: term.formula for term in terms})
    for name in {term.parameter for term in terms}:
        exponent = " + ".join(f"{term.name} * ({term.formula})" for term in terms if term.parameter == name)
        form = "{} + {}" if is_additive(model, name) else "({}) * exp({})"
        parameters[name] = form.format(parameters[name], exponent)
    return edited(model, parameters=parameters, fixed={**model.fixed, **{term.name: 0.0 for term in terms}})


def holding(model: Model, values: Mapping[str, Any]) -> Model:
    return edited(model, fixed={**model.fixed, **{name: {"value": at, "hold": True} for name, at in values.items()}})


def values_of(model: Model) -> dict[str, float]:
    return {name: in_class(fixed.value, 0) for name, fixed in model.fixed.items()}


def is_held(model: Model, name: str) -> bool:
    return (name in model.fixed and model.fixed[name].hold) or f"fixed.{name}" in getattr(model, "hold", ())


def typical(model: Model, cohort: Cohort, values: Mapping[str, float]) -> Floats:
    """On the scale of its effects: a row for each parameter, and a column for each observation."""
    rows = {name: cohort.values(formula, values) for name, formula in parameters_of(model).items()}
    return np.array([row if is_additive(model, name) else np.log(np.abs(row) + 1e-300) for name, row in rows.items()])


def design(model: Model, cohort: Cohort) -> dict[str, Floats]:
    """How each free fixed effect moves ln DV, or each parameter: a row for each, a column for each observation."""
    if not parameters_of(model):
        free = {name: formula for name, formula in terms_of(model).items() if not is_held(model, name)}
        return {name: np.nan_to_num(cohort.values(formula))[None] for name, formula in free.items()}
    # Off 0, where one value would hide another that it multiplies.
    values = {name: value or 1e-4 * (1 + at / 7) for at, (name, value) in enumerate(values_of(model).items())}
    columns = {}
    for name in (name for name in values if not is_held(model, name)):
        step = 1e-4 * abs(values[name])
        above, below = (typical(model, cohort, values | {name: values[name] + side}) for side in (step, -step))
        columns[name] = np.nan_to_num((above - below) / (2 * step))
    return columns


def redundant(model: Model, cohort: Cohort, last: Collection[str] = ()) -> list[str]:
    """The fixed effects that can do nothing which the earlier ones cannot. Those in `last` are judged last."""
    columns, found = design(model, cohort), []
    axes: list[Floats] = []
    for name in sorted(columns, key=lambda name: name in last):
        left = columns[name].ravel() / (np.linalg.norm(columns[name]) or 1.0)
        for axis in axes:
            left = left - (left @ axis) * axis
        if np.linalg.norm(left) < INDEPENDENT:
            found.append(name)
        else:
            axes.append(left / np.linalg.norm(left))
    return found
