"""Finds the basin of the best optimum, on a sample of the patients, before the exact search begins.

From a poor start a fit can lose a compartment, merge its classes or swap absorption for elimination. So a search that
travelled far, or ended in such a place, is repeated from scattered starts until the best optimum has recurred.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np

from farm.engine.compartmental.events import typical_values
from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.likelihood import Likelihood, Point, around, slopes
from farm.engine.compartmental.model import PLACES
from farm.engine.compartmental.search import descend
from farm.engine.compartmental.space import Space
from farm.engine.values import Floats

SAMPLE_ROWS = 15_000
SAMPLE_PATIENTS = 100
MAX_RESTARTS = 12
RECURRENCES = 3
FAR = 0.8
SAME = 0.1


def explore(likelihood: Likelihood, given: Floats, watch: Callable[[Point, float], None]) -> Floats:
    space = likelihood.space
    sample = Likelihood(space, _sample(likelihood.integrator))

    def search(x: Floats) -> Point:
        point = sample.at(np.clip(x, space.lower, space.upper), thorough=True)
        return descend(sample, point, ~space.of_sites, watch, tolerance=1e-3) if point.value < np.inf else point

    best = search(given)
    if best.value == np.inf or _suspect(space, best, given):
        best = _restarted(space, search, best, given)
    for rearrange in (_unswapped, _relabelled):
        if best.value < np.inf and (x := rearrange(sample, best.x, given)) is not None:
            other = search(x)
            best = other if other.value < best.value + SAME else best
    likelihood.evaluations += sample.evaluations
    return best.x


def _sample(integrator: Integrator) -> Integrator:
    """Under FOCE-I, which is quick and near the others' optimum."""
    patients = integrator.cohort.patients
    stride = max(1, min(int(patients["rows"].sum()) // SAMPLE_ROWS, len(patients) // SAMPLE_PATIENTS))
    cohort = integrator.cohort._replace(patients=patients[::stride].copy())
    return replace(integrator, cohort=cohort, method="fo" if integrator.method == "fo" else "focei")


def _suspect(space: Space, point: Point, given: Floats) -> bool:
    travelled = np.abs(point.x - given)[space.under("fixed.")].max(initial=0) > FAR
    return bool(travelled or (np.abs(point.x[space.deviations]) < 0.1).any() or _lost_class(point))


def _lost_class(point: Point) -> bool:
    """One that no patient clearly belongs to."""
    return bool(point.classes.max(axis=0).min() < 0.8)


def _ordinary(space: Space, given: Floats) -> Floats:
    """Uncorrelated effects with an SD of about 0.4, and equal classes."""
    return np.where(space.of_sites, given, np.where(space.deviations, 1.7, 0.0))


def _restarted(space: Space, search: Callable[[Floats], Point], best: Point, given: Floats) -> Point:
    rng, fixed, found = np.random.default_rng(0), space.under("fixed."), 1
    for attempt in range(MAX_RESTARTS):
        centre = given + np.clip(best.x - given, -1.5, 1.5) * rng.uniform(0.3, 1)
        if attempt % 2 and best.value < np.inf and _lost_class(best):
            centre = space.locate(space.model_at(best.x, [int(best.classes.sum(axis=0).argmax())] * len(best.modes)))
        scatter = rng.normal(size=len(given)) * np.where(space.of_kind("log"), 0.5 + 0.06 * attempt, 0.2)
        other = search(np.where(fixed, centre + scatter, _ordinary(space, given)))
        found = 1 if other.value < best.value - SAME else found + (other.value < best.value + SAME)
        best = other if other.value < best.value - SAME else best
        if found >= RECURRENCES and not _lost_class(best):
            break
    return best


def _typical(sample: Likelihood, points: Floats) -> Floats:
    """CL, V, the next two and KA of the median segment, in the first class."""
    events, population = sample.integrator.events, sample.space.populations(points)[0]
    covariates = {name: np.median(values, keepdims=True) for name, values in events.covariates.items()}
    return typical_values(events.model, population.fixed, covariates, (len(points), 1))[:, 0, : PLACES["KA"] + 1]


def _exchanged(sample: Likelihood, x: Floats) -> Floats | None:
    """Oral levels look the same when KA trades places with the rate of a phase. The values that make KA the fastest."""
    given = sample.space.model.parameters
    if "KA" not in given:
        return None
    clearance, volume, third, fourth, ka = _typical(sample, x[None])[0]
    k10 = clearance / volume
    if not {"Q", "K12"} & set(given):
        return np.array([clearance, clearance / ka, third, fourth, k10]) if ka < k10 else None
    k12, k21 = (third / volume, third / fourth) if "Q" in given else (third, fourth)
    alpha = (k10 + k12 + k21 + np.sqrt((k10 + k12 - k21) ** 2 + 4 * k12 * k21)) / 2
    if not ka < alpha:
        return None
    slow, fast = sorted([ka, k10 * k21 / alpha])
    k21 = k21 if 1.1 * slow < k21 < fast / 1.1 else np.sqrt(slow * fast)
    k10 = slow * fast / k21
    k12, volume = slow + fast - k10 - k21, clearance / k10
    return np.array([clearance, volume, *((k12 * volume, k12 * volume / k21) if "Q" in given else (k12, k21)), alpha])


def _unswapped(sample: Likelihood, x: Floats, given: Floats) -> Floats | None:
    space, target = sample.space, _exchanged(sample, x)
    if target is None:
        return None
    x = np.where(space.under("fixed.", "residual.", "mixture"), x, _ordinary(space, given))
    for _ in range(10):
        gaps = np.log(_typical(sample, around(x)) / target)
        if not np.isfinite(gaps).all():
            return None
        x = x - np.clip(np.linalg.lstsq(slopes(gaps.T), gaps[0], rcond=1e-6)[0], -1, 1)
    return x


def _relabelled(sample: Likelihood, x: Floats, given: Floats) -> Floats | None:
    """The classes in the order that is nearest to the model's own."""
    space, classes = sample.space, len(sample.space.model.mixture)
    if not 1 < classes <= 4:
        return None
    orders = [space.locate(space.model_at(x, order)) for order in permutations(range(classes))]
    nearest = int(np.argmin([np.sum((other - given)[space.under("fixed.")] ** 2) for other in orders]))
    return orders[nearest] if nearest else None
