"""Whether levels have moved away from their forecasts, as after a change of assay."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from farm.engine.checks import groups
from farm.engine.checks.levels import Forecasts
from farm.engine.checks.samples import LEAST_PATIENTS
from farm.engine.checks.scores import Score, clustered_se
from farm.engine.checks.steps import likeliest_step
from farm.engine.values import Floats

# A drift is at least this large on the log scale, and this many standard errors: more where its start was searched for.
LEAST_DRIFT, ERRORS, SEARCHED_ERRORS = 0.07, 3.0, 3.7
# An error counts as no more than this many SDs of its forecast, so that missed doses weigh little.
HUBER = 1.5
SCORES, NORMAL = np.linspace(-HUBER, HUBER, 31), NormalDist()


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
    entries = np.split(groups.stable_order(forecasts.site), np.cumsum(np.bincount(forecasts.site)))
    names: Sequence[str | None] = forecasts.sites or [None]
    found = [_of_site(name, forecasts.take(own)) for name, own in zip(names, entries, strict=False)]
    return sorted((one for one in found if one), key=lambda one: -abs(one.z))


def _of_site(site: str | None, forecasts: Forecasts) -> Drift | None:
    """Either all of its levels are off, by more than the model's doubt in the site allows, or its later ones are."""
    if len(np.unique(forecasts.patient)) < LEAST_PATIENTS:
        return None
    errors, found = _errors(forecasts), []
    # A patient's own levels soon correct a wrong site effect.
    doubt = float(np.mean(forecasts.site_sd / (1 + 2 * forecasts.earlier)))
    mean, error = float(errors.mean()), math.hypot(clustered_se(errors, forecasts.patient) or 0.0, doubt, 0.01)
    if abs(mean) > max(LEAST_DRIFT, ERRORS * error):
        found.append(_drift(site, mean, error, None))
    variances = groups.variances(errors - mean, forecasts.patient)
    step = likeliest_step(errors, forecasts.patient, forecasts.day, (0.0, sum(variances)), LEAST_PATIENTS)
    if step and abs(step.size) > max(LEAST_DRIFT, SEARCHED_ERRORS * step.error):
        later = float(errors[forecasts.day >= step.at].mean())
        # A step back to the forecasts is the end of a drift.
        if later / step.size < 0.5:
            return None if abs(later) < LEAST_DRIFT or not found else found[0]
        found.append(_drift(site, later, step.error, step.at))
    return found[-1] if found else None


def _errors(forecasts: Forecasts) -> Floats:
    """Each level's normal score in its forecast, drawn in, and scaled so that the mean is a shift of ln level."""
    sds = np.log(forecasts.high90 / forecasts.median) / NORMAL.inv_cdf(0.95)
    scores = np.interp(forecasts.below, [*map(NORMAL.cdf, SCORES)], SCORES)
    errors: Floats = scores * sds / (2 * NORMAL.cdf(HUBER) - 1)
    return errors


def drift_of_scores(scores: Sequence[Score]) -> Drift | None:
    """Of a series, the oldest first: the surest bias of any run of scores that ends with the latest."""
    usable = [(place, one.forecasts, one.bias, one.bias_se) for place, one in enumerate(scores) if one.bias_se]
    if not usable:
        return None
    places, counts, biases, errors = np.array(usable[::-1], dtype=np.float64).T
    total = np.cumsum(counts)
    # A score of a few patients may have a small standard error by chance, so none is taken as below the series' own.
    variances = np.maximum((counts * errors) ** 2, counts * np.sum((counts * errors) ** 2) / total[-1])
    means, sds = -np.cumsum(counts * biases) / total, np.sqrt(np.cumsum(variances)) / total
    z = np.abs(means) / sds * (np.abs(means) > LEAST_DRIFT) * (total >= 2 * LEAST_PATIENTS)
    best = int(z.argmax())
    if z[best] <= (SEARCHED_ERRORS if len(usable) > 1 else ERRORS):
        return None
    return _drift(None, float(means[best]), float(sds[best]), None if best == len(usable) - 1 else float(places[best]))


def _drift(site: str | None, shift: float, error: float, since: float | None) -> Drift:
    which, way = "Levels" if since is None else "Recent levels", "above" if shift > 0 else "below"
    reason = (
        f"{which} run {abs(math.expm1(shift)):.0%} {way} their forecasts. The assay or the sampling may have changed."
    )
    return Drift(site, math.exp(shift), shift / error, reason, since)
