"""Ever finer rules for an integral over patient effects.

Adaptive Gauss-Hermite rules come first. Even grids follow, for a posterior with a cliff or a second peak: there the
mode and its curvature say little, and jump about as the population's values change.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from farm.engine.values import Floats, Integers

# Nodes along each axis, by the number of effects.
ADAPTIVE = {1: (7, 15, 31), 2: (5, 9, 15, 25), 3: (3, 5, 8, 12)}
EVEN = {1: (80, 150, 290, 570, 1130), 2: (45, 76, 125), 3: (23, 34, 49)}
# In standard deviations of the population.
GRID_RADIUS = 6.5


class Ladder(NamedTuple):
    """The rules end to end. Their weights are for a plain integral, over sqrt(2 pi) for each effect."""

    nodes: Floats
    log_weights: Floats
    firsts: Integers
    adaptive_rules: int

    @property
    def top(self) -> int:
        return len(self.firsts) - 2

    def size(self, rung: int) -> int:
        return int(self.firsts[rung + 1] - self.firsts[rung])


@cache
def ladder(effects: int, *, laplace: bool) -> Ladder:
    adaptive, even = ((1,), ()) if laplace or not effects else (ADAPTIVE[effects], EVEN[effects])
    rules = [_hermite(effects, count) for count in adaptive] + [_grid(effects, count) for count in even]
    nodes, log_weights = zip(*rules, strict=True)
    return Ladder(np.vstack(nodes), np.concatenate(log_weights), np.cumsum([0, *map(len, nodes)]), len(adaptive))


def _indexes(effects: int, count: int) -> Integers:
    return np.array(list(product(range(count), repeat=effects)), dtype=np.int64)


def _hermite(effects: int, count: int) -> tuple[Floats, Floats]:
    (places, weights), indexes = hermegauss(count), _indexes(effects, count)
    return places[indexes], (np.log(weights / weights.sum()) + places**2 / 2)[indexes].sum(axis=1)


def _grid(effects: int, count: int) -> tuple[Floats, Floats]:
    places, step = np.linspace(-GRID_RADIUS, GRID_RADIUS, count, retstep=True)
    nodes = places[_indexes(effects, count)]
    nodes = nodes[np.linalg.norm(nodes, axis=1) <= GRID_RADIUS]
    return nodes, np.full(len(nodes), effects * np.log(step / np.sqrt(2 * np.pi)))
