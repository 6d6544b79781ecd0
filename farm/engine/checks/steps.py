"""The likeliest step in a run of values that are alike within patients, by generalised least squares."""

from dataclasses import dataclass

import numpy as np

from farm.engine.checks import groups
from farm.engine.values import Floats, Integers


@dataclass(frozen=True)
class Step:
    """From `at` on, the values are higher by `size`."""

    at: float
    size: float
    error: float

    @property
    def z(self) -> float:
        return self.size / self.error


def likeliest_step(
    values: Floats, patient: Integers, clock: Floats, variances: tuple[float, float], least: int
) -> Step | None:
    """Of all splits with `least` patients on each side. `variances` are between and within patients.

    A patient's n values have the inverse covariance (I - c 11') / within, with c = between / (within + n between).
    So the score and the information of every split are running sums.
    """
    order = np.flatnonzero(np.isfinite(clock))
    order = order[np.argsort(clock[order])]
    if len(order) < 2 * least:
        return None
    values, clock, patient = values[order], clock[order], np.unique(patient[order], return_inverse=True)[1]
    (between, within), counts, rank = variances, np.bincount(patient)[patient], groups.ranks(patient)
    c = between / (within + counts * between)
    score = np.cumsum(values - c * np.bincount(patient, values)[patient])
    cross, own = np.cumsum(1 - c * counts), np.cumsum(1 - c * (2 * rank + 1))
    begun, ended = np.cumsum(rank == 0), np.cumsum(rank == counts - 1)
    splits = np.flatnonzero((np.diff(clock, append=clock[-1]) > 0) & (begun >= least) & (ended[-1] - ended >= least))
    if not len(splits):
        return None
    information = (own - cross**2 / cross[-1])[splits]
    sizes = (cross * score[-1] / cross[-1] - score)[splits] / information
    best = int(np.argmax(sizes**2 * information))
    return Step(float(clock[splits[best] + 1]), float(sizes[best]), float(np.sqrt(within / information[best])))
