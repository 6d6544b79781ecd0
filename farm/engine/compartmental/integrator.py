"""Runs the patients' kernels over a cohort, on every core, in blocks that keep memory flat."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from farm.engine.compartmental import integrals, joint
from farm.engine.compartmental.events import Events, shape_of, typical_values
from farm.engine.compartmental.joint import Cohort, Setup, Variants
from farm.engine.compartmental.kinetics import SOFT_LAG
from farm.engine.compartmental.lanes import WIDTH, padded
from farm.engine.compartmental.population import Population
from farm.engine.compiled import in_threads
from farm.engine.values import Floats

BLOCK_CELLS = 250_000
# Under this many rows times variants, a second thread costs more than it saves.
THREAD_ROWS = 3000
DRAW_SETS = 64


@dataclass(frozen=True)
class Integrator:
    events: Events
    cohort: Cohort
    method: str
    softened: bool = False
    differences: bool = True
    _spare: dict[int, list[joint.Work]] = field(default_factory=dict, init=False)

    @cached_property
    def setup(self) -> Setup:
        """Laplace's second differences need wider spacing, to stay clear of rounding."""
        model, spacing = self.events.model, 5e-3 if self.method == "laplace" else 1e-3
        shape = shape_of(model) | SOFT_LAG * self.softened
        return Setup(shape, len(model.random.patient.names), joint.METHODS[self.method], spacing)

    @cached_property
    def effects(self) -> int:
        return int(self.cohort.patients["effects"].max(initial=0))

    def no_modes(self) -> Floats:
        return np.zeros((len(self.events.model.mixture), len(self.cohort.patients), self.effects))

    def marginals(self, population: Population, shifts: Floats, modes: Floats, thorough: bool = False) -> Floats:
        """-2 ln p(levels) for each patient and variant, given `shifts[variant, site]`. Updates `modes`."""
        values = np.empty((len(modes), len(population.share)))

        def run(part: slice, cohort: Cohort, variants: Variants, work: joint.Work) -> None:
            integrals.marginals(cohort, variants, self.setup, thorough, work, modes[part], values[part])

        self._in_blocks(population, shifts, run)
        return values

    def levels(self, population: Population, shifts: Floats, effects: Floats) -> Floats:
        return replace(self, differences=False).linearised(population, shifts, effects)[:, 0]

    def linearised(self, population: Population, shifts: Floats, modes: Floats) -> Floats:
        """For each level: the prediction, its weight, and its slope along each effect."""
        terms = np.zeros((len(self.cohort.levels), 2 + self.effects * self.differences))

        def run(part: slice, cohort: Cohort, variants: Variants, work: joint.Work) -> None:
            integrals.linearise(cohort, variants, self.setup, work, modes[part], terms)

        self._in_blocks(population, shifts, run)
        return terms

    def _in_blocks(
        self, population: Population, shifts: Floats, run: Callable[[slice, Cohort, Variants, joint.Work], None]
    ) -> None:
        model, patients, count = self.events.model, self.cohort.patients, len(population.share)
        own = np.arange(count) == 0
        for values in population.fixed.values():
            own |= values != values[0]
        fixed = {name: values[own] for name, values in population.fixed.items()}
        table, tables = np.where(own, np.cumsum(own) - 1, 0), int(own.sum())
        shared = population.loadings("patient", "occasion"), shifts, population.errors
        block = max(1, BLOCK_CELLS * len(patients) // (tables * len(self.events.openers)))

        def work_through(start: int, stop: int) -> None:
            work = self._workspace(count)
            for first in range(start, stop, block):
                part = slice(first, min(first + block, stop))
                some = patients[part]
                low, high = int(some["segment"][0]), int(some["segment"][-1] + some["segments"][-1])
                covariates = {name: values[low:high] for name, values in self.events.covariates.items()}
                typical = typical_values(model, fixed, covariates, (tables, high - low))
                run(part, self.cohort._replace(patients=some), Variants(typical, low, table, *shared), work)
            self._spare[count].append(work)

        if len(patients):
            cost = int(patients["rows"].sum()) * count * (model.draws // WIDTH if self.method == "mcpem" else 1)
            in_threads(work_through, len(patients), least=1 + THREAD_ROWS * len(patients) // cost)

    def _workspace(self, variants: int) -> joint.Work:
        try:
            return self._spare.setdefault(variants, []).pop()
        except IndexError:
            model = self.events.model
            count = 2 * padded(model.draws // 2) if self.method == "mcpem" else 0
            return joint.workspace(
                self.cohort.patients, self.effects * self.differences, variants, _draws(self.effects, count, model.seed)
            )


@lru_cache(maxsize=4)
def _draws(effects: int, count: int, seed: int) -> Floats:
    """Sets of opposite pairs, which the patients take in turn. The same draws serve every step of a fit."""
    half = np.random.default_rng(seed).standard_normal((DRAW_SETS, effects, count // 2))
    half[..., ::WIDTH] *= integrals.WIDE
    return np.concatenate([half, -half], axis=2)
