"""Sites of which only some levels are wrong, as after a switch of unit.

What most sites share, such as a trend that the model lacks or a file sorted by level, accuses none of them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from farm.engine.checks import groups
from farm.engine.checks.steps import Step, likeliest_step
from farm.engine.values import Floats, Integers

# A step counts if it is this large, two standard errors beyond a change of assay, and this many beyond none.
LEAST_STEP, ASSAY_STEP, STEP_ERRORS = math.log(1.6), math.log(1.25), 5.0
LEAST_PATIENTS = 6
# A patient's levels leap if the last and the first are this far apart, and the higher is this far above the usual.
LEAP, HIGH, LEAP_ERRORS, LEAST_LEAPING = 0.7, 0.5, 4.0, 0.05
# How far from its site's median a level is wild, and the share of such levels that counts. Low ones may be real.
WILD = ((math.log(20), 0.02), (-math.log(100), 0.1))


@dataclass(frozen=True)
class Switch:
    """The later ln levels are higher by `size`. `clock` names what ordered them; without one, they lie mixed."""

    size: float
    clock: str | None = None
    at: float | None = None


@dataclass(frozen=True)
class Run:
    """One site's gaps, about their median. `usual` is where the median site's lie."""

    values: Floats
    patient: Integers
    clocks: Mapping[str, Floats]
    usual: float


def find_switches(values: Floats, patient: Integers, site: Integers, clocks: Mapping[str, Floats]) -> dict[int, Switch]:
    """By site. `clocks` has TIME, which orders a patient's levels, and any others."""
    centres, runs = groups.medians(values, site), []
    for centre, rows in zip(centres, np.split(groups.stable_order(site), np.cumsum(np.bincount(site))), strict=False):
        own = {name: clock[rows] for name, clock in clocks.items()}
        patients = np.unique(patient[rows], return_inverse=True)[1]
        runs.append(Run(values[rows] - centre, patients, own, float(np.median(centres) - centre)))
    return _wild(runs) | _leaps(runs) | _steps(runs)


def _of_others(values: Floats, index: int) -> float:
    """Their lower median."""
    return float(np.quantile(np.delete(values, index), 0.5, method="lower"))


def _steps(runs: list[Run]) -> dict[int, Switch]:
    own = np.array([groups.variances(run.values, run.patient) for run in runs])
    large = np.array([run.patient.max() >= 2 * LEAST_PATIENTS for run in runs])
    usual = np.quantile(own[large] if large.any() else own, 0.5, axis=0, method="lower")
    found = {}
    for index, run in enumerate(runs):
        # A site may well vary more than the others, but a switch must not hide in the variance that it adds itself.
        between, within = np.clip(own[index], usual, 1.5 * usual)
        steps = {
            name: step
            for name, clock in run.clocks.items()
            if (step := likeliest_step(run.values, run.patient, clock, (between, within), LEAST_PATIENTS))
            and abs(step.size) > max(LEAST_STEP, ASSAY_STEP + 2 * step.error, STEP_ERRORS * step.error)
            and _own_part(runs, index, name, step) > max(LEAST_STEP, abs(step.size) / 2)
        }
        if steps:
            name = "DAY" if "DAY" in steps else max(steps, key=lambda name: abs(steps[name].z))
            found[index] = Switch(steps[name].size, name, steps[name].at)
    return found


def _own_part(runs: list[Run], index: int, name: str, step: Step) -> float:
    """The step in the medians, which a few missed doses cannot make, less the other sites' at the same point."""
    sign, rises = np.sign(step.size), [_rise(run, name, step.at) for run in runs[:50]]
    others = [sign * rise for other, rise in enumerate(rises) if other != index and rise is not None]
    shared = max(float(np.quantile(others, 0.5, method="lower")), 0.0) if others else 0.0
    return float(sign * (_rise(runs[index], name, step.at) or 0.0) - shared)


def _rise(run: Run, name: str, at: float) -> float | None:
    before, after = run.values[run.clocks[name] < at], run.values[run.clocks[name] >= at]
    return float(np.median(after) - np.median(before)) if min(len(before), len(after)) >= LEAST_PATIENTS else None


def _leaps(runs: list[Run]) -> dict[int, Switch]:
    """Needs no calendar: patients who span a switch all leap one way, and honest ones as often up as down."""
    leaps, found = [_leaps_of(run) for run in runs], {}
    for sign in (1, -1):
        ones, totals = np.array([(np.sum(sign * each > 0), np.count_nonzero(each)) for each in leaps]).T
        for index in np.flatnonzero(
            (ones >= 10) & (2 * ones - totals > LEAST_LEAPING * np.array([*map(len, leaps)]))
        ).tolist():
            expected = max(_of_others((ones + 1) / (totals + 2), index), 0.5)
            if _binomial_z(ones[index], totals[index], expected) > LEAP_ERRORS:
                found[index] = Switch(float(np.median(leaps[index][sign * leaps[index] > 0])), "TIME")
    return found


def _leaps_of(run: Run) -> Floats:
    """For each patient with two levels or more: the last less the first if that is a leap, or else 0."""
    ordered, counts = run.values[np.lexsort((run.clocks["TIME"], run.patient))], np.bincount(run.patient)
    first, last = (ordered[places][counts > 1] for places in (np.cumsum(counts) - counts, np.cumsum(counts) - 1))
    return np.where((np.abs(last - first) > LEAP) & (np.maximum(first, last) > run.usual + HIGH), last - first, 0.0)


def _binomial_z(ones: int, total: int, chance: float) -> float:
    """The signed root of the likelihood ratio statistic."""
    cells = ((ones, total * chance), (total - ones, total * (1 - chance)))
    ratio = 2 * sum(seen * math.log(seen / expected) for seen, expected in cells if seen)
    return math.copysign(math.sqrt(max(ratio, 0.0)), ones - total * chance)


def _wild(runs: list[Run]) -> dict[int, Switch]:
    found = {}
    for limit, least in WILD:
        wild = [run.values / limit > 1 for run in runs]
        shares = np.array([each.mean() for each in wild])
        for index in np.flatnonzero(shares > least).tolist():
            patients = len(np.unique(runs[index].patient[wild[index]]))
            if patients >= 4 and shares[index] > least + 3 * _of_others(shares, index):
                values = runs[index].values
                found[index] = Switch(float(np.median(values[wild[index]]) - np.median(values[~wild[index]])))
    return found
