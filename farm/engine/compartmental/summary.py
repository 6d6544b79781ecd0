"""From an optimum to what a fit reports."""

from typing import Any

import numpy as np

from farm.engine.compartmental.diagnostics import Examined
from farm.engine.compartmental.likelihood import Likelihood, Point, around, slopes
from farm.engine.compartmental.model import Compartmental, Fitted, SiteEffect
from farm.engine.compartmental.optimum import Optimum
from farm.engine.compartmental.population import Population
from farm.engine.compartmental.space import Space
from farm.engine.results import Estimate
from farm.engine.values import Floats, Integers

Z95 = 1.959964


def estimates(space: Space, optimum: Optimum) -> dict[str, Estimate | tuple[Estimate, ...]]:
    """Standard errors by the delta method."""
    moving = {(slot.path, slot.mixture_class) for slot, free in zip(space.free, optimum.interior, strict=True) if free}
    logarithmic = {slot.path for slot in space.free if slot.kind in ("log", "deviation")}
    found: dict[str, Estimate | tuple[Estimate, ...]] = {}
    for path, values in space.reported(around(optimum.point.x)).items():
        gradients, each = slopes(values.T), []
        for index in range(values.shape[1]) if space.by_class(path) else [None]:
            gradient, value = gradients[index or 0], float(values[0, index or 0])
            known = optimum.converged and (path, 1 if path == "mixture" else index) in moving
            se = float(np.sqrt(gradient @ optimum.covariance @ gradient)) if known else None
            each.append(
                Estimate(value, se, *_interval(space, path, value, se, path in logarithmic)) if se else Estimate(value)
            )
        found[path] = tuple(each) if space.by_class(path) else each[0]
    return found


def _interval(space: Space, path: str, value: float, se: float, logarithmic: bool) -> tuple[float, float]:
    """Wald's, on the log scale for a positive value and on the logit scale for a share, and within any bounds."""
    if not logarithmic:
        ends = value + np.array([-Z95, Z95]) * se
    else:
        rest = 1 - value if path == "mixture" else 1.0
        ends = value / rest * np.exp(np.array([-1, 1]) * min(Z95 * se / (value * rest), 50))
        ends = ends / (1 + ends) if path == "mixture" else ends
    slot = next(slot for slot in space.free if slot.path == path)
    low, high = np.clip(ends, slot.lower, slot.upper).tolist()
    return low, high


def on_boundary(space: Space, optimum: Optimum) -> list[str]:
    return [slot.name for slot, free in zip(space.free, optimum.interior, strict=True) if not free]


def fitted_model(likelihood: Likelihood, optimum: Optimum) -> Compartmental:
    """With what a forecast needs besides the estimates: their covariance, and each site's effects."""
    space, x = likelihood.space, optimum.point.x
    axes = np.flatnonzero(space.under("fixed.") & optimum.interior & optimum.converged)
    scale = slopes(space.natural(around(x)).T).diagonal()[axes]
    fitted = Fitted(
        converged=optimum.converged,
        prior=space.model.values if likelihood.priors.present.any() else {},
        names=tuple(space.free[axis].name.removeprefix("fixed.") for axis in axes),
        covariance=(optimum.covariance[np.ix_(axes, axes)] * np.outer(scale, scale)).tolist(),
        sites=_site_effects(likelihood, optimum, axes, scale),
    )
    return space.model_at(x).model_copy(update={"fitted": fitted})


def _site_spread(likelihood: Likelihood, point: Point) -> Floats:
    """The variance of each site's effects, were the population values known."""
    root = likelihood.space.populations(point.x[None])[0].roots["site"][0]
    return np.sum(root @ np.linalg.inv(point.sites.precision) * root, axis=2)  # type: ignore[no-any-return]


def _named_sites(likelihood: Likelihood, optimum: Optimum) -> list[tuple[int, str]]:
    if likelihood.site_anchor is None or optimum.curvature is None:
        return []
    seen = set(likelihood.site.tolist())
    return [(index, site) for index, site in enumerate(likelihood.integrator.events.data.sites) if index in seen]


def _site_effects(
    likelihood: Likelihood, optimum: Optimum, axes: Integers, scale: Floats
) -> dict[str, dict[str, SiteEffect]]:
    if not (sites := _named_sites(likelihood, optimum)) or optimum.curvature is None:
        return {}
    spread, moves = _site_spread(likelihood, optimum.point), optimum.curvature.shifts[axes]
    names = list(enumerate(zip(likelihood.space.model.random.site.names, likelihood.site_places, strict=True)))
    return {
        site: {
            name: SiteEffect(
                mean=optimum.point.sites.shifts[index, place],
                sd=np.sqrt(spread[index, column]),
                slopes=(moves[:, index, place] / scale).tolist(),
            )
            for column, (name, place) in names
        }
        for index, site in sites
    }


def site_estimates(likelihood: Likelihood, optimum: Optimum) -> dict[str, dict[str, Estimate]]:
    """Each site's effect on each log parameter."""
    if not (sites := _named_sites(likelihood, optimum)) or optimum.curvature is None:
        return {}
    moves, means = (
        optimum.curvature.shifts[..., likelihood.site_places],
        optimum.point.sites.shifts[:, likelihood.site_places],
    )
    passed_on = np.einsum("isk,ij,jsk->sk", moves, optimum.covariance, moves)
    errors = np.sqrt(_site_spread(likelihood, optimum.point) + passed_on)
    numbers = np.stack([means, errors, means - Z95 * errors, means + Z95 * errors], axis=-1).tolist()
    names = likelihood.space.model.random.site.names
    return {
        site: {name: Estimate(*four) for name, four in zip(names, numbers[index], strict=True)} for index, site in sites
    }


def details(model: Compartmental, classes: list[Population], examined: Examined, likeliest: Integers) -> dict[str, Any]:
    """Shrinkage is 1 - SD(modes) / SD(population), and 1 - SD(IWRES) for the residual. One patient has no summary."""
    spread = np.array([np.linalg.norm(one.roots["patient"][0], axis=1) for one in classes])[likeliest]
    individual, conditional = examined.residuals.individual, examined.residuals.conditional
    exact = np.isfinite(individual)
    if len(likeliest) < 2 or exact.sum() < 2:
        return {}
    shrinkage = {
        name: float(1 - np.std(examined.modes[:, column] / spread[:, column], ddof=1))
        for column, name in enumerate(model.random.patient.names)
        if spread[:, column].all() and np.isfinite(examined.modes).all()
    }
    return {
        "shrinkage": shrinkage | {"residual": float(1 - np.std(individual[exact], ddof=1))},
        "cwres": {"mean": float(conditional[exact].mean()), "sd": float(conditional[exact].std(ddof=1))},
    }
