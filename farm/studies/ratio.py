"""The likelihood-ratio test of some of a model's fixed effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from farm.engine.loglinear.arrival import PRIOR_SDS
from farm.engine.loglinear.model import TITRATION
from farm.engine.model import Model
from farm.engine.results import Fit
from farm.studies.baseline import Baseline, flat
from farm.studies.terms import holding

# The likelihood's curvature is measured this many standard errors from the estimate.
REACH = 1.5
TITRATED = (
    "Under the safeguard for titration, a covariate also enters a regression of each patient's first dose. The smaller"
    " model keeps it there, so a covariate that only changes prescribing is not taken for one that changes levels; and"
    " the statistic is divided by the factor by which that regression's error widens the estimate's variance."
)


@dataclass(frozen=True)
class Ratio:
    statistic: float
    freedom: int

    @property
    def p(self) -> float:
        return float(chdtrc(self.freedom, self.statistic))


def titrated(fit: Fit) -> bool:
    return TITRATION in fit.estimates


def ratio(base: Baseline, model: Model, fit: Fit, names: Sequence[str], smaller: Fit | None = None) -> Ratio | None:
    """`fit` is of `model`. `smaller`, the fit without the names, saves work. None where a fit fails."""
    if smaller is None or titrated(fit):
        smaller = base.refit(holding(model, dict.fromkeys(names, 0.0)), start=fit)
    if smaller is None or smaller.observations != fit.observations:
        return None
    widening = _widening(base, model, fit, names) if titrated(fit) else 1.0
    return Ratio(max(_objective(smaller) - _objective(fit), 0.0) / widening, len(names)) if widening else None


def _objective(fit: Fit) -> float:
    """What the fit minimised: the titration's coefficients have priors that no model file can remove."""
    found = flat(fit)
    return fit.minus2ll + sum((found[path].estimate / sd) ** 2 for path, sd in PRIOR_SDS.items() if path in found)


def _widening(base: Baseline, model: Model, fit: Fit, names: Sequence[str]) -> float | None:
    """The estimates' whole variance, over the part that the likelihood knows of (a scaled likelihood ratio)."""
    result: Any = fit.model
    places = [result.fitted.names.index(name) for name in names]
    covariance = np.array(result.fitted.covariance)[np.ix_(places, places)]
    estimates = np.array([result.value(name) for name in names])
    # Away from 0, so that it is no second look at the smaller model.
    step = REACH * estimates / np.sqrt(estimates @ np.linalg.solve(covariance, estimates))
    moved = base.refit(holding(model, dict(zip(names, (estimates + step).tolist(), strict=True))), start=fit)
    return max((_objective(moved) - _objective(fit)) / REACH**2, 1.0) if moved else None
