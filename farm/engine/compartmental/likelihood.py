"""The objective of a fit, -2 ln of likelihood times prior, with its gradient from each patient's score."""

from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental import sites
from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.kinetics import PARAMETERS
from farm.engine.compartmental.population import Population, places
from farm.engine.compartmental.priors import Priors
from farm.engine.compartmental.space import Space
from farm.engine.values import Floats

STEP = 1e-4


@dataclass(frozen=True)
class Sites:
    """Each site's effects in standard units, their precision, and the `shifts` that they give the log parameters."""

    modes: Floats
    precision: Floats
    shifts: Floats


@dataclass(frozen=True)
class Point:
    """`value` is infinite where it cannot be computed. `curvature` is the scores' estimate of the Hessian."""

    x: Floats
    value: float
    minus2ll: float
    gradient: Floats
    curvature: Floats
    modes: Floats
    classes: Floats
    sites: Sites


def around(x: Floats) -> Floats:
    """x, then a step up each axis, then a step down each."""
    steps = STEP * np.eye(len(x))
    return np.concatenate([x[None], x + steps, x - steps])


def slopes(values: Floats) -> Floats:
    """From values at `around`, along the last axis."""
    size = values.shape[-1] // 2
    return (values[..., 1 : 1 + size] - values[..., 1 + size :]) / (2 * STEP)


class Likelihood:
    """Site effects count once there is a `site_anchor`: the effects at which their information is taken."""

    def __init__(self, space: Space, integrator: Integrator) -> None:
        self.space, self.integrator, self.priors = space, integrator, Priors(space)
        self.site = integrator.cohort.patients["site"]
        self.site_places = places(space.model, "site")
        self.site_count = max(len(integrator.events.data.sites), 1)
        self.site_anchor: Floats | None = None
        self.evaluations = 0

    def at(self, x: Floats, near: Point | None = None, *, thorough: bool = False) -> Point:
        """The search for each mode begins where it ended at `near`."""
        self.evaluations += 1
        points = around(x)
        populations = self.space.populations(points)
        modes = self.integrator.no_modes() if near is None else near.modes.copy()
        found, shifts, site_terms = self._sites(x, populations, modes, near)
        values, classes = self._patients(populations, shifts, modes, thorough)
        others, scores, total = site_terms + self.priors.terms(points).sum(axis=1), slopes(values), values[:, 0].sum()
        gradient, centred = scores.sum(axis=0) + slopes(others), scores - scores.mean(axis=0)
        curvature = np.einsum("ij,ik->jk", centred, centred) / 2 + np.diag(self.priors.curvature(x))
        value = total + others[0] if np.isfinite(total + others[0] + curvature.sum() + gradient.sum()) else np.inf
        return Point(x, float(value), float(total + site_terms[0]), gradient, curvature, modes, classes, found)

    def value(self, x: Floats, near: Point) -> float:
        """Without the gradient, at a fraction of the cost."""
        populations, modes = self.space.populations(x[None]), near.modes.copy()
        _, shifts, site_terms = self._sites(x, populations, modes, near)
        total = self._patients(populations, shifts, modes)[0].sum() + site_terms[0] + self.priors.terms(x[None]).sum()
        return float(total) if np.isfinite(total) else np.inf

    def anchored_at(self, point: Point) -> Point:
        self.site_anchor = point.sites.shifts[:, self.site_places]
        return self.at(point.x, point)

    def _patients(
        self, populations: list[Population], shifts: Floats, modes: Floats, thorough: bool = False
    ) -> tuple[Floats, Floats]:
        """Each patient's -2 ln likelihood under each variant, and the chance of each class under the first."""
        each = [self.integrator.marginals(one, shifts, z, thorough) for one, z in zip(populations, modes, strict=True)]
        if len(each) == 1:
            return each[0], np.ones((len(each[0]), 1))
        joint = np.array([np.log(one.share) - values / 2 for one, values in zip(populations, each, strict=True)])
        total = np.logaddexp.reduce(joint, axis=0)
        return -2 * total, np.exp(joint[:, :, 0] - total[:, 0]).T

    def _sites(
        self, x: Floats, populations: list[Population], modes: Floats, near: Point | None
    ) -> tuple[Sites, Floats, Floats]:
        """The sites at their modes; and for each variant their shifts, and what they add to the objective."""
        roots, anchor, size = populations[0].roots["site"], self.site_anchor, len(self.site_places)
        found = np.zeros((self.site_count, size)) if near is None else near.sites.modes
        precision, terms = np.zeros((1, self.site_count, size, size)), np.zeros(len(roots))
        if anchor is not None:
            steps, unvaried = around(np.zeros(size))[:, None], self.space.populations(np.tile(x, (2 * size + 1, 1)))
            information = sites.information(lambda offset: self._sums(populations, anchor + offset, modes.copy()), size)
            precision = sites.precision(roots[:, None], information)
            found = sites.modes(
                lambda u: slopes(self._sums(unvaried, u + steps, modes).T), roots[0], precision[0], found
            )
            terms = np.linalg.slogdet(precision)[1].sum(axis=1) + np.sum(found**2)
        shifts = self._shifts(found @ roots.swapaxes(1, 2), len(roots))
        return Sites(found, precision[0], shifts[0]), shifts, terms

    def _shifts(self, effects: Floats, variants: int) -> Floats:
        shifts = np.zeros((variants, self.site_count, PARAMETERS))
        shifts[..., self.site_places] = effects
        return shifts

    def _sums(self, populations: list[Population], effects: Floats, modes: Floats) -> Floats:
        """Over each site's patients, by variant and site."""
        values = self._patients(populations, self._shifts(effects, len(populations[0].share)), modes)[0]
        return np.array([np.bincount(self.site, column, self.site_count) for column in values.T], dtype=np.float64)
