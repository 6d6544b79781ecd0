"""What the model says of each patient and each level. Rows of one patient: never store these with a fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental.events import Events, read_events
from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.joint import Cohort
from farm.engine.compartmental.model import Compartmental
from farm.engine.compartmental.population import Population, populations, site_shifts
from farm.engine.compartmental.residual import deviation
from farm.engine.dataset import Dataset
from farm.engine.errors import DataError
from farm.engine.interface import Predictions
from farm.engine.values import Flags, Floats, Integers

BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Residuals:
    """In standard deviations, NaN for a censored level or a row without one. Under a mixture, in the likeliest class.

    `individual` (IWRES) is about the patient's own curve. `conditional` (CWRES) is about the model linearised at the
    patient's mode, decorrelated in time order. `left_out` is about the forecast from the patient's other levels.
    """

    individual: Floats
    conditional: Floats
    left_out: Floats


@dataclass(frozen=True)
class Examined:
    """The residuals of a cohort's levels, and each patient's effects on the log parameters with their SDs."""

    residuals: Residuals
    modes: Floats
    sds: Floats


def usable(events: Events) -> Flags:
    """Before any dose the model predicts exactly zero, of which only an additive error can make sense."""
    additive = events.model.residual.additive
    return events.measured if np.min(additive or 0) > 0 else events.measured & ~events.undosed


def examine(
    integrator: Integrator, classes: list[Population], shifts: Floats, modes: Floats, likeliest: Integers
) -> Examined:
    cohort, shared = integrator.cohort, integrator.setup.shared
    residuals = np.full((3, len(cohort.levels)), np.nan)
    effects, sds = np.zeros((2, len(likeliest), shared))
    for index, population in enumerate(classes):
        terms, root = integrator.linearised(population, shifts[None], modes[index]), population.roots["patient"][0]
        for members, levels, size in _alike(cohort, likeliest == index):
            z, jacobian, weights = modes[index, members, :size], terms[levels, 2 : 2 + size], terms[levels, 1:2]
            information = np.eye(size) + (jacobian * weights).swapaxes(1, 2) @ jacobian
            spread = _inverse(information)[:, :shared, :shared]
            effects[members], sds[members] = z[:, :shared] @ root.T, np.sqrt(np.sum(root @ spread * root, axis=2))
            residuals[:, levels] = _residuals(population, cohort.levels[levels], terms[levels, 0], jacobian, z)
    return Examined(Residuals(*residuals), effects, sds)


def _alike(cohort: Cohort, wanted: Flags) -> Iterator[tuple[Integers, Integers, int]]:
    """Blocks of patients with as many levels and effects as each other, with the places of their levels."""
    patients = cohort.patients
    kinds = patients["levels"] * (patients["effects"].max() + 1) + patients["effects"]
    for kind in set(kinds[wanted].tolist()):
        members = np.flatnonzero(wanted & (kinds == kind))
        count, size = int(patients["levels"][members[0]]), int(patients["effects"][members[0]])
        block = max(1, BLOCK_CELLS // ((count + size) * (size + 1)))
        for first in range(0, len(members), block):
            some = members[first : first + block]
            yield some, patients["level"][some, None] + np.arange(count), size


def _inverse(information: Floats) -> Floats:
    values, vectors = np.linalg.eigh(np.nan_to_num(information))
    return (vectors / np.maximum(values, 1)[:, None]) @ vectors.swapaxes(1, 2)  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def _residuals(population: Population, levels: np.ndarray, predicted: Floats, jacobian: Floats, z: Floats) -> Floats:
    """Linearised, the scaled levels are r = A z + noise. A Kalman filter gives CWRES in time linear in the levels."""
    error, exact = population.error, ~levels["censored"]
    scatter = deviation(error, predicted)
    individual = (np.log(levels["value"] / predicted) if error.log else levels["value"] - predicted) / scatter
    exact &= np.isfinite(individual)
    slopes = np.where(exact[..., None], jacobian / (scatter * (predicted if error.log else 1))[..., None], 0)
    linear = np.where(exact, individual, 0) + np.einsum("pli,pi->pl", slopes, z)
    mean, spread, conditional = np.zeros_like(z), np.tile(np.eye(z.shape[1]), (len(z), 1, 1)), np.empty_like(linear)
    for level, slope in enumerate(slopes.swapaxes(0, 1)):
        reach = np.einsum("pij,pj->pi", spread, slope)
        total = np.sqrt(1 + np.einsum("pi,pi->p", reach, slope))
        conditional[:, level] = (linear[:, level] - np.einsum("pi,pi->p", mean, slope)) / total
        gain = reach / total[:, None]
        mean, spread = mean + gain * conditional[:, level, None], spread - gain[:, :, None] * gain[:, None]
    leverage = np.sum(slopes @ spread * slopes, axis=2)
    left_out = (linear - np.einsum("pli,pi->pl", slopes, mean)) / np.sqrt(np.maximum(1 - leverage, 1e-12))
    return np.where(exact, [individual, conditional, left_out], np.nan)


def _estimated(events: Events, classes: list[Population], shifts: Floats) -> tuple[Integrator, Floats, Floats]:
    """The modes of the patients who have a level, and the chance of each class."""
    for population in classes:
        population.typical(events)
    integrator = Integrator(events, events.fitted_cohort(usable(events)), "focei")
    modes = integrator.no_modes()
    values = [integrator.marginals(one, shifts[None], z, True)[:, 0] for one, z in zip(classes, modes, strict=True)]
    joint = np.log([one.share for one in classes]) - np.array(values) / 2
    if (failed := ~np.isfinite(joint).all(axis=0)).any():
        row = events.table.source[integrator.cohort.patients["row"][failed][0]]
        raise DataError("the model cannot be fitted to this patient's levels", row=int(events.data.lines[row]))
    return integrator, modes, np.exp(joint - np.logaddexp.reduce(joint, axis=0))


def _by_row(events: Events, observed: Flags, values: Floats) -> Floats:
    placed = np.full(len(events.data), np.nan)
    placed[events.table.source[observed]] = values
    return placed


def residuals(model: Compartmental, data: Dataset) -> Residuals:
    """For each row of the data."""
    events, classes = read_events(model, data), populations(model)
    shifts = site_shifts(model, events)
    integrator, modes, chances = _estimated(events, classes, shifts)
    if not len(integrator.cohort.levels):
        raise DataError("the table has no levels")
    found = examine(integrator, classes, shifts, modes, chances.argmax(axis=0)).residuals
    return Residuals(*(_by_row(events, usable(events), values) for values in vars(found).values()))


def predict(model: Compartmental, data: Dataset) -> Predictions:
    """At each row, before its own dose. Classes are averaged by their shares, or by the patient's chances."""
    events, classes = read_events(model, data), populations(model)
    shifts, given = site_shifts(model, events), ~events.table.added
    fitted, found, chances = _estimated(events, classes, shifts)
    everyone = Integrator(events, events.cohort(given), "focei")
    nobody, ranks = everyone.no_modes(), fitted.cohort.patients["rank"]
    shares = np.repeat([one.share for one in classes], nobody.shape[1], axis=1)
    modes, own = nobody.copy(), shares.copy()
    modes[:, ranks, : found.shape[2]], own[:, ranks] = found, chances

    def curve(shifts: Floats, modes: Floats, weights: Floats) -> Floats:
        each = np.array([everyone.levels(one, shifts[None], z) for one, z in zip(classes, modes, strict=True)])
        return _by_row(events, given, np.sum(each * weights[:, events.table.patient[given]], axis=0))

    return Predictions(curve(0 * shifts, nobody, shares), curve(shifts, nobody, shares), curve(shifts, modes, own))
