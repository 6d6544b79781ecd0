"""A coefficient as a clinician reads it: the change that one unit brings, and the dose factor that undoes it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from farm.engine.results import Fit
from farm.studies.baseline import flat
from farm.studies.report import Interval
from farm.studies.terms import Term, in_own_units

Z95 = float(ndtri(0.975))
# With a standard error above this across the covariate's range, the likelihood has no peak.
SEPARATED = 10.0


@dataclass(frozen=True)
class Size:
    """Of a coefficient on the log scale."""

    estimate: float
    se: float

    @property
    def p(self) -> float:
        return float(2 * ndtr(-abs(self.estimate) / self.se))

    @property
    def interval(self) -> Interval:
        return Interval(estimate=self.estimate, low=self.estimate - Z95 * self.se, high=self.estimate + Z95 * self.se)

    def factor(self, power: float = 1.0) -> Interval:
        low, middle, high = np.sort(
            np.exp(np.minimum(power * (self.estimate + np.array([-Z95, 0, Z95]) * self.se), 600))
        )
        return Interval(estimate=middle, low=low, high=high)

    def percent(self, power: float = 1.0) -> Interval:
        return Interval(**{key: 100 * (value - 1) for key, value in self.factor(power)})


def size_of(fit: Fit, term: Term) -> Size | None:
    found = flat(fit)[term.path]
    return Size(found.estimate, found.se) if found.se and np.isfinite(found.se) else None


def measured(fit: Fit, term: Term, spread: float = 1.0) -> Size | str:
    """The size, or why it cannot be given. `spread` is the range of the covariate's values."""
    size = size_of(fit, term)
    if size is None or (size.se * spread > SEPARATED and not in_own_units(fit.model, term)):
        return "the fit is separated, or the data say next to nothing of its effect"
    return size


def dose_factor(fit: Fit, term: Term, size: Size) -> Interval | None:
    """On clearance it is the clearance's own factor, which keeps the mean level at steady state."""
    if term.parameter:
        return size.factor() if term.parameter == "CL" else None
    found = fit.effects[term.name].dose_factor
    return Interval.of(found) if found else None
