"""-2 ln L and its gradient, with as many nodes for each patient as that patient's integral needs."""

import numpy as np

from farm.engine.compiled import in_threads
from farm.engine.response import hill
from farm.engine.response.integrals import integrate
from farm.engine.response.rows import Rows
from farm.engine.response.rules import ladder
from farm.engine.response.space import STEP, Population, Space, around, slopes
from farm.engine.values import Floats, Integers

# In one patient's ln L, by the number of effects.
TOLERANCES = {0: 0.0, 1: 5e-5, 2: 2e-4, 3: 1e-3}
THREAD_ROWS = 2000


class Likelihood:
    """It keeps each patient's mode and rule from call to call. Only `refine` changes a rule."""

    def __init__(self, space: Space, rows: Rows) -> None:
        self.space, self.rows, self.model = space, rows, space.model
        patients, size = rows.patients, len(space.effects)
        self.ladder = ladder(size, laplace=self.model.method == "laplace")
        self.rungs = np.zeros(patients, dtype=np.int64)
        self.values, self.modes = np.zeros(patients), np.zeros((patients, size))
        self.roots = np.zeros((patients, size, size))
        self.evaluations = 0
        self._by_shared, self._by_slots = np.zeros((patients, 4 * size + 1)), np.zeros((len(rows), 4))
        concave = all(self.model.adds_effect(name) or (self.model.binary and name == "C50") for name in space.effects)
        self._reach = 0 if concave else 3

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        self.evaluations += 1
        population = self.space.population(around(point))
        self._integrate(population, np.arange(self.rows.patients), self.rungs)
        shared = np.column_stack([self._loadings(population).reshape(len(population.sigma), -1), population.sigma])
        gradient = slopes(shared) @ self._by_shared.sum(axis=0)
        for place, axis in enumerate(self.space.fixed_axes):
            gradient[place] = self._slope(axis.name, population, 1 + place, 1 + place + len(point))
        value = -2 * float(self.values.sum())
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, -2 * gradient
        self.modes[:] = 0
        return np.inf, np.full(len(point), np.nan)

    def refine(self, point: Floats) -> bool:
        """Moves up the ladder each patient whose ln L the next rule changes. Says whether any moved."""
        if not (top := self.ladder.top):
            return False
        population = self.space.population(point[None])
        before, doubtful = self.rungs.copy(), np.flatnonzero(self.rungs < top)
        self._integrate(population, doubtful, self.rungs)
        while len(doubtful):
            coarse = self.values[doubtful]
            self._integrate(population, doubtful, self.rungs + 1)
            doubtful = doubtful[np.abs(self.values[doubtful] - coarse) > TOLERANCES[len(self.space.effects)]]
            self.rungs[doubtful] += 1
            doubtful = doubtful[self.rungs[doubtful] < top]
        return bool((self.rungs != before).any())

    def error(self, point: Floats) -> float:
        """What the last rule changed in -2 ln L, for the patients who have no finer one left."""
        last = np.flatnonzero(self.rungs == self.ladder.top)
        if not self.ladder.top or not len(last):
            return 0.0
        population = self.space.population(point[None])
        self._integrate(population, last, self.rungs - 1)
        coarse = self.values[last]
        self._integrate(population, last, self.rungs)
        return 2 * abs(float(np.sum(self.values[last] - coarse)))

    def typical(self, population: Population, index: int = 0) -> Floats:
        return hill.typical(self.model, {**self.rows.covariates, **population.fixed_at(index)}, len(self.rows))

    def _loadings(self, population: Population) -> Floats:
        return self.space.placement @ population.root

    def _integrate(self, population: Population, patients: Integers, rungs: Integers) -> None:
        loadings, sigma = self._loadings(population)[0], float(population.sigma[0])
        whole = (self.rows.outcome, self.typical(population), loadings, hill.multiplied(self.model), sigma)
        rules = (*self.ladder, rungs)
        found = (self.values, self.modes, self.roots, self._by_shared, self._by_slots)
        starts, least = self.rows.starts, THREAD_ROWS * self.rows.patients // len(self.rows) + 1
        in_threads(
            lambda start, stop: integrate(patients[start:stop], starts, whole, rules, self._reach, found),
            len(patients),
            least=least,
        )

    def _slope(self, name: str, population: Population, up: int, down: int) -> float:
        """Of ln L along a fixed effect's axis, through each parameter that reads it."""
        above, below = ({**self.rows.covariates, **population.fixed_at(index)} for index in (up, down))
        total = 0.0
        for parameter in self.model.parameters:
            if name in self.model.reads(parameter):
                change = hill.term(self.model, parameter, above) - hill.term(self.model, parameter, below)
                total += np.sum(change * self._by_slots[:, hill.SLOTS[parameter]])
        return total / (2 * STEP)
