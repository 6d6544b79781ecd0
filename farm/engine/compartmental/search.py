"""A trust-region search within bounds. Its curvature is the patients' scores', corrected by the latest secants (BFGS).

Every test is a gain in -2 ln likelihood, which depends on neither the pool's size nor the units of the data.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental.likelihood import Likelihood, Point
from farm.engine.values import Flags, Floats

TOLERANCE = 1e-4
MAX_STEPS = 300
MAX_RADIUS = 2.0
HESSIAN_STEP = 1e-3
RIDGE = 1e-2


@dataclass(frozen=True)
class Curvature:
    """The objective's Hessian, and the slope of each site's effects, in the search's coordinates."""

    hessian: Floats
    shifts: Floats


def unbound(likelihood: Likelihood, point: Point) -> Flags:
    """The coordinates that do not press against a bound."""
    space, x, gradient = likelihood.space, point.x, point.gradient
    return ~(((x <= space.lower) & (gradient >= 0)) | ((x >= space.upper) & (gradient <= 0)))


def descend(
    likelihood: Likelihood,
    point: Point,
    moving: Flags,
    watch: Callable[[Point, float], None],
    hessian: Floats | None = None,
    tolerance: float = TOLERANCE,
) -> Point:
    """Until a Newton step promises less than the tolerance, or no step gains. `watch` is told each promise."""
    space, radius = likelihood.space, 1.0
    secants: deque[tuple[Floats, Floats]] = deque(maxlen=3 * len(point.x) if hessian is None else None)
    for _ in range(MAX_STEPS):
        free = moving & unbound(likelihood, point)
        matrix = _corrected(point.curvature if hessian is None else _positive(hessian), secants)
        step = np.zeros(len(free))
        step[free], promise = _step(matrix[np.ix_(free, free)], point.gradient[free], radius)
        watch(point, promise)
        if promise < tolerance or radius < 1e-6:
            break
        trial = likelihood.at(np.clip(point.x + step, space.lower, space.upper), point)
        step, length = trial.x - point.x, float(np.linalg.norm(step))
        ratio = (point.value - trial.value) / max(float(-(point.gradient + matrix @ step / 2) @ step), 1e-30)
        radius = length / 3 if ratio < 0.1 else min(MAX_RADIUS, max(radius, 2 * length)) if ratio > 0.5 else radius
        if ratio > -3:
            secants.append((step, trial.gradient - point.gradient))
        if ratio > 0:
            point = trial
    return point


def measure(likelihood: Likelihood, point: Point, spacing: Floats | None = None) -> Curvature:
    """By differences of the gradient: forward ones, or central ones at the given `spacing`."""
    size, space = len(point.x), likelihood.space
    hessian, shifts = np.zeros((size, size)), np.zeros((size, *point.sites.shifts.shape))
    for axis, unit in enumerate(np.eye(size)):
        step = HESSIAN_STEP if spacing is None else spacing[axis]
        step *= 1 if point.x[axis] + step <= space.upper[axis] else -1
        ahead = likelihood.at(point.x + step * unit, point)
        behind = (
            point if spacing is None else likelihood.at(np.clip(point.x - step * unit, space.lower, space.upper), point)
        )
        apart = ahead.x[axis] - behind.x[axis]
        hessian[axis], shifts[axis] = (
            (ahead.gradient - behind.gradient) / apart,
            (ahead.sites.shifts - behind.sites.shifts) / apart,
        )
    return Curvature((hessian + hessian.T) / 2, shifts)


def _positive(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.abs(values)) @ vectors.T  # type: ignore[no-any-return]


def _corrected(matrix: Floats, secants: deque[tuple[Floats, Floats]]) -> Floats:
    """With Powell's damping, which keeps the matrix positive."""
    matrix = matrix + RIDGE * np.eye(len(matrix))
    for step, change in secants:
        expected = matrix @ step
        before, after = step @ expected, step @ change
        if after < 0.2 * before:
            share = 0.8 * before / (before - after)
            change, after = share * change + (1 - share) * expected, 0.2 * before
        if before > 0:
            matrix += change[:, None] * (change / after) - expected[:, None] * (expected / before)
    return matrix


_DAMPING = np.concatenate([[0], np.geomspace(1e-6, 1, 60)])[:, None]


def _step(matrix: Floats, gradient: Floats, radius: float) -> tuple[Floats, float]:
    """The least damped Newton step within the radius, and the gain that the undamped one promises."""
    values, vectors = np.linalg.eigh(matrix)
    values, along = np.maximum(values, 1e-8), vectors.T @ gradient
    steps = along / (values + _DAMPING * (1.01 * np.linalg.norm(gradient) / radius))
    within = np.argmax(np.sum(steps**2, axis=1) <= radius**2)
    return -vectors @ steps[within], float(along @ steps[0] / 2)
