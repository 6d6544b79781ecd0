"""The objective of a fit, -2 ln of likelihood times prior, with its gradient from each patient's score.

Site effects u = root b are integrated by Laplace's method: each evaluation finds their mode, and adds
b'b + ln det(I + root' M root). M, the patients' information on a site's effects, is measured between searches,
and so is the slope that the term has through M.
"""

from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.kinetics import PARAMETERS
from farm.engine.compartmental.population import Population, places
from farm.engine.compartmental.priors import Priors
from farm.engine.compartmental.space import Space
from farm.engine.values import Floats

STEP = 1e-4
MAX_SITE_STEPS = 30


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
    sites: Floats
    shifts: Floats


def around(x: Floats, step: float = STEP) -> Floats:
    """x, then a step up each axis, then a step down each."""
    steps = step * np.eye(len(x))
    return np.concatenate([x[None], x + steps, x - steps])


def slopes(values: Floats, step: float = STEP) -> Floats:
    """From values at `around`, along the last axis."""
    size = values.shape[-1] // 2
    return (values[..., 1 : 1 + size] - values[..., 1 + size :]) / (2 * step)


class Likelihood:
    def __init__(self, space: Space, integrator: Integrator) -> None:
        self.space, self.integrator, self.priors = space, integrator, Priors(space)
        self.site = integrator.cohort.patients["site"]
        self.site_places = places(space.model, "site")
        self.site_count = max(len(integrator.events.data.sites), 1)
        self.site_information: Floats | None = None
        self.site_tilt = self.site_origin = np.zeros(len(space.free))
        self.evaluations = 0

    @np.errstate(all="ignore")
    def at(self, x: Floats, near: Point | None = None, *, thorough: bool = False) -> Point:
        """The search for each mode begins where it ended at `near`."""
        self.evaluations += 1
        points = around(x)
        populations = self.space.populations(points)
        modes = self.integrator.no_modes() if near is None else near.modes.copy()
        sites = np.zeros((self.site_count, len(self.site_places))) if near is None else near.sites
        roots, site_terms = populations[0].roots["site"], np.zeros(len(points))
        if self.site_information is not None:
            sites = self._site_modes(x, roots[0], sites, modes, self.site_information)
            precision = site_precision(roots[:, None], self.site_information)
            site_terms = np.linalg.slogdet(precision)[1].sum(axis=1) + np.sum(sites**2)
            site_terms += (points - self.site_origin) @ self.site_tilt
        shifts = self._shifts(sites @ roots.transpose(0, 2, 1))
        values, classes = self._patients(populations, shifts, modes, thorough)
        others = site_terms + self.priors.terms(points).sum(axis=1)
        scores = slopes(values)
        gradient, centred = scores.sum(axis=0) + slopes(others), scores - scores.mean(axis=0)
        curvature = np.einsum("ij,ik->jk", centred, centred) / 2 + np.diag(self.priors.curvature(x))
        total = values[:, 0].sum()
        value = total + others[0] if np.isfinite(total + others[0] + curvature.sum() + gradient.sum()) else np.inf
        return Point(
            x, float(value), float(total + site_terms[0]), gradient, curvature, modes, classes, sites, shifts[0]
        )

    @np.errstate(all="ignore")
    def measure_sites(self, point: Point) -> None:
        """From here on, the sites' effects count."""
        effects, size = point.shifts[:, self.site_places], len(self.site_places)
        populations = self.space.populations(np.tile(point.x, (2 * size + 1, 1)))
        steps = around(np.zeros(size), 0.05)
        found = [self._site_slopes(populations, effects + step, point.modes.copy())[1] for step in steps]
        hessian = np.nan_to_num(slopes(np.stack(found, axis=-1), 0.05))
        values, vectors = np.linalg.eigh((hessian + hessian.transpose(0, 2, 1)) / 4)
        self.site_information = (vectors * np.abs(values)[:, None]) @ vectors.transpose(0, 2, 1)
        self.site_origin, self.site_tilt = point.x, self._tilt(point, self.site_information)

    def _tilt(self, point: Point, information: Floats) -> Floats:
        """The gradient of tr(C M), where C is the covariance of a site's effects: second differences along C's axes."""
        populations = self.space.populations(around(point.x))
        root = populations[0].roots["site"][0]
        axes = root @ np.linalg.cholesky(np.linalg.inv(site_precision(root, information)))

        def gradient(offsets: Floats) -> Floats:
            shifts = np.tile(point.shifts + self._shifts(offsets), (2 * len(point.x) + 1, 1, 1))
            return slopes(self._patients(populations, shifts, point.modes.copy())[0].sum(axis=0))

        centre = gradient(0 * axes[..., 0])
        return np.nan_to_num(sum(gradient(axis) + gradient(-axis) - 2 * centre for axis in np.moveaxis(axes, 2, 0)) / 2)  # type: ignore[no-any-return]

    def _shifts(self, effects: Floats) -> Floats:
        shifts = np.zeros((*effects.shape[:-1], PARAMETERS))
        shifts[..., self.site_places] = effects
        return shifts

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

    def _site_slopes(self, populations: list[Population], effects: Floats, modes: Floats) -> tuple[Floats, Floats]:
        """The sum of each site's patients' values, and its gradient in the site's effects."""
        steps = around(np.zeros(len(self.site_places)))
        values = self._patients(populations, self._shifts(effects + steps[:, None]), modes)[0]
        sums = np.stack([np.bincount(self.site, column, self.site_count) for column in values.T], axis=1, dtype=float)
        return sums[:, 0], slopes(sums)

    def _site_modes(self, x: Floats, root: Floats, sites: Floats, modes: Floats, information: Floats) -> Floats:
        """Newton steps for all sites at once. Each site's step length is corrected by its last secant."""
        populations = self.space.populations(np.tile(x, (2 * len(root) + 1, 1)))
        precision, length = site_precision(root, information), np.ones((len(sites), 1))
        step, before = np.zeros_like(sites), np.zeros_like(sites)
        for _ in range(MAX_SITE_STEPS):
            gradient = self._site_slopes(populations, sites @ root.T, modes)[1] @ root / 2 + sites
            if not np.isfinite(gradient).all():
                break
            secant = np.einsum("si,sij,sj->s", step, precision, step) / np.sum(step * (before - gradient), axis=1)
            length[secant > 0, 0] = np.clip(secant[secant > 0], 0.05, 20)
            step, before = length * np.linalg.solve(precision, gradient[..., None])[..., 0], gradient
            step /= np.maximum(1, 2 * np.abs(step @ root.T).max(axis=1, keepdims=True))
            sites = sites - step
            if np.sum(step * gradient) < 1e-8:
                break
        return sites


def site_precision(root: Floats, information: Floats) -> Floats:
    return np.eye(root.shape[-1]) + root.swapaxes(-1, -2) @ information @ root
