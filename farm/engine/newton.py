"""Minimises -2 ln L over a few parameters, by quasi-Newton steps that a fresh Hessian must confirm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farm.engine.values import Floats

Objective = Callable[[Floats], tuple[float, Floats]]

# Twice the fall in -2 ln L that a Newton step promises. Its root counts standard errors, whatever the size or scale.
TOLERANCE = 1e-8
# A fall smaller than this may be lost in the rounding of a large pool's -2 ln L, so the gradient alone judges it.
ROUNDING = 1e-5
MAX_STEPS = 1000


@dataclass(frozen=True)
class Minimum:
    point: Floats
    value: float
    hessian: Floats
    converged: bool


def minimise(objective: Objective, point: Floats, hessian: Floats | None = None) -> Minimum:
    """`hessian` is a guess. Converged means no slope and no direction that curves down, as one may at variance 0."""
    value, gradient = objective(point)
    if not len(point) or not np.isfinite(value):
        return Minimum(point, value, np.zeros((len(point), len(point))), bool(np.isfinite(value)))
    fresh = hessian is None
    hessian = differences(objective, point, gradient) if hessian is None else hessian
    for _ in range(MAX_STEPS):
        if not np.isfinite(hessian).all():
            break
        step, downward, positive = _directions(hessian, gradient)
        settled = -gradient @ step < TOLERANCE
        found = None if settled else _search(objective, point, value, step, float(gradient @ step))
        if found is None and fresh and downward is not None:
            found = _search(objective, point, value - ROUNDING, downward, 0.0)
        if found is None and fresh:
            return Minimum(point, value, hessian, bool(-gradient @ step < ROUNDING))
        updated = None
        if found is not None:
            updated = _bfgs(positive, found[0] - point, found[2] - gradient)
            point, value, gradient = found
        fresh = updated is None
        hessian = differences(objective, point, gradient) if updated is None else updated
    return Minimum(point, value, hessian, False)


def differences(objective: Objective, point: Floats, gradient: Floats) -> Floats:
    steps = 1e-6 * np.maximum(np.abs(point), 0.1)
    columns = np.array([objective(point + step)[1] - gradient for step in np.diag(steps)]) / steps[:, None]
    hessian: Floats = (columns + columns.T) / 2
    return hessian


def _directions(hessian: Floats, gradient: Floats) -> tuple[Floats, Floats | None, Floats]:
    """The Newton step with every curvature made positive; a direction that curves down, if any; that Hessian."""
    scale = np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-2))
    curvatures, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
    positive = np.maximum(np.abs(curvatures), 1e-8)
    step = -axes @ (axes.T @ (gradient / scale) / positive) / scale
    downward = axes[:, 0] / scale if curvatures[0] < -1e-5 else None
    return step, downward, (axes * positive) @ axes.T * np.outer(scale, scale)


def _search(
    objective: Objective, point: Floats, value: float, step: Floats, slope: float
) -> tuple[Floats, float, Floats] | None:
    length = min(1.0, 1 / np.max(np.abs(step) / np.maximum(np.abs(point), 1)))
    allowed = ROUNDING if 0 < -slope < ROUNDING else 0.0
    for _ in range(12):
        trial = point + length * step
        reached, gradient = objective(trial)
        if reached < value + 1e-4 * length * slope + allowed:
            return trial, reached, gradient
        length /= 3
    return None


def _bfgs(hessian: Floats, step: Floats, change: Floats) -> Floats | None:
    """None where the step met much less curvature than was assumed."""
    pushed = hessian @ step
    if not step @ change > 0.1 * (step @ pushed):
        return None
    updated: Floats = hessian + np.outer(change, change) / (step @ change) - np.outer(pushed, pushed) / (step @ pushed)
    return updated
