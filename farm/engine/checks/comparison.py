"""Whether a candidate forecasts worse than the live model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from farm.engine.checks.levels import Forecasts
from farm.engine.checks.scores import Score, score
from farm.engine.values import Floats

MARGIN = 0.05
LEAST_LEVELS, LEAST_PATIENTS = 30, 15
# A level further below both forecasts than this, on the log scale, is more likely to follow missed doses than to judge.
FAR = 0.7
# One-sided, at 95%.
SURE = 1.645


@dataclass(frozen=True)
class Comparison:
    """`change` is the candidate's error over the live model's, less 1: below 0 is better. It has a 90% interval."""

    verdict: Literal["passed", "failed", "too_few"]
    reason: str
    live: Score
    candidate: Score
    margin: float
    change: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def passed(self) -> bool:
        """Also with too few levels to tell: then the other checks decide."""
        return self.verdict != "failed"


def compare(live: Forecasts, candidate: Forecasts, *, margin: float = MARGIN) -> Comparison:
    """On the lines that both forecast. Each patient counts once, by the mean size of that patient's errors."""
    _, ours, theirs = np.intersect1d(live.line, candidate.line, return_indices=True)
    live, candidate = live.take(ours), candidate.take(theirs)
    before, after = score(live), score(candidate)
    if before.forecasts < LEAST_LEVELS or before.patients < LEAST_PATIENTS:
        reason = f"Too few new levels to compare forecasts: it takes {LEAST_LEVELS}, from {LEAST_PATIENTS} patients."
        return Comparison("too_few", reason, before, after, margin)
    old, new = _losses(live, candidate)
    scale = max(float(old.mean()), 1e-9)
    change = float(new.mean() - old.mean()) / scale
    reach = SURE * float(np.std(new - (1 + change) * old, ddof=1) / np.sqrt(len(old))) / scale
    failed = not (change <= margin or change <= reach)
    reason = _reason(change, margin, failed)
    return Comparison(
        "failed" if failed else "passed", reason, before, after, margin, change, change - reach, change + reach
    )


def _losses(live: Forecasts, candidate: Forecasts) -> tuple[Floats, Floats]:
    """By patient. A level far outside both forecasts is drawn in, so it adds no more than their distance apart."""
    medians, patient = np.log([live.median, candidate.median]), np.unique(live.patient, return_inverse=True)[1]
    observed = np.clip(np.log(live.observed), medians.min(axis=0) - FAR, medians.max(axis=0) + FAR)
    old, new = (np.bincount(patient, np.abs(median - observed)) / np.bincount(patient) for median in medians)
    return old, new


def _reason(change: float, margin: float, failed: bool) -> str:
    found = f"Its forecast error is {abs(change):.1%} {'larger' if change > 0 else 'smaller'} than the live model's"
    if failed:
        return f"{found}. The margin is {margin:.0%}."
    return f"{found}, which on so few levels may be chance." if change > margin else f"{found}."
