"""Site effects u = root b, with b ~ N(0, I), integrated by Laplace's method above the patients.

At the mode of b they add b'b + ln det(I + root' M root), where M is the information that a site's patients hold on u.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from farm.engine.values import Floats

SPACING = 0.1
MAX_STEPS = 30


def information(sums: Callable[[Floats], Floats], size: int) -> Floats:
    """M for each variant and site, by second differences of `sums(offset of u)`, which is by variant and site too."""
    centre, axes = sums(np.zeros(size)), SPACING * np.eye(size)

    def along(offset: Floats) -> Floats:
        return (sums(offset) + sums(-offset) - 2 * centre) / (2 * SPACING**2)

    found = np.zeros((*centre.shape, size, size))
    for i in range(size):
        found[..., i, i] = along(axes[i])
    for i, j in combinations(range(size), 2):
        found[..., i, j] = found[..., j, i] = (along(axes[i] + axes[j]) - found[..., i, i] - found[..., j, j]) / 2
    if not np.isfinite(found).all():
        return found
    values, vectors = np.linalg.eigh(found)
    return (vectors * np.abs(values)[..., None, :]) @ vectors.swapaxes(-1, -2)  # type: ignore[no-any-return]


def precision(root: Floats, information: Floats) -> Floats:
    return np.eye(root.shape[-1]) + root.swapaxes(-1, -2) @ information @ root


def modes(slopes: Callable[[Floats], Floats], root: Floats, curvature: Floats, sites: Floats) -> Floats:
    """Newton steps in b for all sites at once, given `slopes(u)`. Each site's last secant corrects its step length."""
    length, step, before = np.ones((len(sites), 1)), np.zeros_like(sites), np.zeros_like(sites)
    for _ in range(MAX_STEPS):
        gradient = slopes(sites @ root.T) @ root / 2 + sites
        if not np.isfinite(gradient.sum() + curvature.sum()):
            break
        secant = np.einsum("si,sij,sj->s", step, curvature, step) / np.sum(step * (before - gradient), axis=1)
        length[secant > 0, 0] = np.clip(secant[secant > 0], 0.05, 20)
        step, before = length * np.linalg.solve(curvature, gradient[..., None])[..., 0], gradient
        step /= np.maximum(1, 2 * np.abs(step @ root.T).max(axis=1, keepdims=True))
        sites = sites - step
        if np.sum(step * gradient) < 1e-7:
            break
    return sites
