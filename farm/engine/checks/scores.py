"""How good forecasts were. An error is ln(forecast / level), so a bias above 0 means forecasts that were too high."""

from dataclasses import dataclass

import numpy as np

from farm.engine.checks.levels import Forecasts
from farm.engine.values import Floats, Integers


@dataclass(frozen=True)
class Score:
    """None where there is no forecast. `bias_se` allows for a patient's levels being alike, and needs two patients.

    `typical_error` is the median size of the errors, which missed doses hardly move.
    """

    forecasts: int
    bias: float | None = None
    rmse: float | None = None
    coverage90: float | None = None
    patients: int = 0
    bias_se: float | None = None
    typical_error: float | None = None


def score(forecasts: Forecasts) -> Score:
    covered = (forecasts.low90 <= forecasts.observed) & (forecasts.observed <= forecasts.high90)
    return _score(forecasts, forecasts.centre, forecasts.median, float(covered.mean()) if len(forecasts) else None)


def score_usual(forecasts: Forecasts) -> Score:
    """Of the usual rule, which has no interval. Set it beside `score(forecasts.take(forecasts.usual > 0))`."""
    forecasts = forecasts.take(forecasts.usual > 0)
    return _score(forecasts, forecasts.usual, forecasts.usual, None)


def _score(forecasts: Forecasts, centre: Floats, median: Floats, coverage: float | None) -> Score:
    if not len(forecasts):
        return Score(0)
    errors = np.log(centre / forecasts.observed)
    return Score(
        forecasts=len(forecasts),
        bias=float(errors.mean()),
        rmse=float(np.sqrt(np.mean(errors**2))),
        coverage90=coverage,
        patients=len(np.unique(forecasts.patient)),
        bias_se=clustered_se(errors, forecasts.patient),
        typical_error=float(np.median(np.abs(np.log(median / forecasts.observed)))),
    )


def clustered_se(values: Floats, patient: Integers) -> float | None:
    """Of the mean, by the sandwich formula."""
    sums = np.bincount(np.unique(patient, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt(np.sum(sums**2) * len(sums) / (len(sums) - 1)) / len(values)) if len(sums) > 1 else None
