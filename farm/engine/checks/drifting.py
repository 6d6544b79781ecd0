"""Whether levels have moved away from their forecasts, as after a change of assay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farm.engine.checks.levels import Forecasts
from farm.engine.checks.scores import Score, score


@dataclass(frozen=True)
class Drift:
    """Levels run at `factor` times their forecasts, `z` standard errors from 1. `site` is None for a whole series.

    `since` is a DAY, or a place in a series of scores; None where all of the levels have moved.
    """

    site: str | None
    factor: float
    z: float
    reason: str
    since: float | None = None


def drift(forecasts: Forecasts) -> Sequence[Drift]:
    """The sites that have drifted, the surest first. Give it levels that the model was not fitted to."""
    found = [
        (site, drift_of_scores([score(forecasts.take(forecasts.site == code))]))
        for code, site in enumerate(forecasts.sites)
    ]
    return sorted(
        (Drift(site, one.factor, one.z, one.reason) for site, one in found if one), key=lambda one: -abs(one.z)
    )


def drift_of_scores(scores: Sequence[Score]) -> Drift | None:
    """Of a series, the oldest first: whether its latest scores are biased."""
    last = scores[-1] if scores else Score(0)
    if last.bias is None or not last.bias_se or abs(last.bias) < max(0.08, 3.5 * last.bias_se):
        return None
    factor = float(np.exp(-last.bias))
    return Drift(None, factor, -last.bias / last.bias_se, f"Levels run at {factor:.2f} times their forecasts.")
