"""The coordinates in which a fit searches. A step of 1 in any of them is a large change, whatever the data's units.

A fixed effect that multiplies a parameter goes by its logarithm. A standard deviation goes by asinh, which is like the
logarithm but passes through zero. Correlations go by the angles of Cholesky's factor, so that every point is valid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from farm.engine.compartmental.events import Events
from farm.engine.compartmental.model import Compartmental, with_values
from farm.engine.compartmental.population import Population, populations, root_of
from farm.engine.model import Effects, PerClass, in_class
from farm.engine.values import Flags, Floats

Kind = Literal["log", "linear", "deviation", "angle"]
SMALL_DEVIATION = 0.15


@dataclass(frozen=True)
class Slot:
    """One number of the model, in one class or (None) in all. A variance is held as an SD, a covariance as an angle."""

    path: str
    mixture_class: int | None
    kind: Kind
    value: float
    free: bool
    scale: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf

    @property
    def name(self) -> str:
        return self.path if self.mixture_class is None else f"{self.path}[{self.mixture_class}]"

    def coordinate(self, value: float) -> float:
        if self.kind == "log":
            return float(np.log(value)) if value > 0 else -np.inf
        return float(np.arcsinh(value / self.scale)) if self.kind == "deviation" else value / self.scale


class Space:
    def __init__(self, model: Compartmental, events: Events) -> None:
        self.model = model
        self.slots = [_scaled(slot, model, events) for slot in slots_of(model)]
        self.free = [slot for slot in self.slots if slot.free]
        self.lower = np.array([slot.coordinate(slot.lower) for slot in self.free])
        self.upper = np.array([slot.coordinate(slot.upper) for slot in self.free])
        self._values = np.array([slot.value for slot in self.slots])
        self._free = np.array([slot.free for slot in self.slots])
        self._scale = np.array([slot.scale for slot in self.free])
        self._logs, self.deviations = self.of_kind("log"), self.of_kind("deviation")
        self.of_sites = self.under("variances.site.", "covariances.site.")
        self._columns = {(slot.path, slot.mixture_class): column for column, slot in enumerate(self.slots)}
        self._pairs = {level: effects.pairs() for level, effects in model.levels.items()}

    def of_kind(self, kind: Kind) -> Flags:
        return np.array([slot.kind == kind for slot in self.free], dtype=np.bool_)

    def under(self, *prefixes: str) -> Flags:
        return np.array([slot.path.startswith(prefixes) for slot in self.free], dtype=np.bool_)

    def locate(self, model: Compartmental) -> Floats:
        """The point nearest to a model's values. A value that it lacks stays this space's own."""
        given = {slot.name: slot.value for slot in slots_of(model)}
        own = np.array([slot.coordinate(slot.value) for slot in self.free])
        point = np.array([slot.coordinate(given.get(slot.name, slot.value)) for slot in self.free])
        return np.clip(np.where(np.isfinite(point), point, own), self.lower, self.upper)

    def natural(self, points: Floats) -> Floats:
        """The value of each free slot."""
        values = np.array(points)
        values[..., self._logs] = np.exp(points[..., self._logs])
        values[..., self.deviations] = np.sinh(points[..., self.deviations])
        return values * self._scale  # type: ignore[no-any-return]

    def populations(self, points: Floats) -> list[Population]:
        """With a variant for each row of `points`."""
        values = np.tile(self._values, (len(points), 1))
        values[:, self._free] = self.natural(points)
        classes = range(len(self.model.mixture))
        odds = (
            values[:, [self._columns["mixture", index] for index in classes]]
            if len(classes) > 1
            else values[:, :1] * 0 + 1
        )
        return [self._population(values, index, odds[:, index] / odds.sum(axis=1)) for index in classes]

    def reported(self, points: Floats) -> dict[str, Floats]:
        """Each of the model's values by path, for each point and class."""
        classes = [_reported(population) for population in self.populations(points)]
        return {path: np.stack([values[path] for values in classes], axis=1) for path in self.model.values}

    def model_at(self, x: Floats, order: Sequence[int] | None = None) -> Compartmental:
        """With the classes in another `order`, if one is given."""
        values: dict[str, PerClass] = {}
        for path, found in self.reported(x[None]).items():
            each = found[0, list(order or range(found.shape[1]))]
            slot = self.slots[self._columns[path, 0 if self.by_class(path) else None]]
            each = np.clip(each, slot.lower, slot.upper).tolist()
            values[path] = tuple(each) if self.by_class(path) else each[0]
        return with_values(self.model, values)

    def angles_beside(self, lost: Flags) -> Flags:
        """The angles that mean nothing once these are lost: by a variance of zero, or after a correlation of 1."""
        entries = [self._entry(slot) for slot in self.free]
        gone = [entry for entry, flag in zip(entries, lost, strict=True) if flag and entry]

        def beside(group: tuple[str, int | None], column: int, row: int) -> bool:
            mine = [(i, j) for other, i, j in gone if other in (group, (group[0], None))]
            return any(j in (row, column) if i == j else j == column or (j == row and i < column) for i, j in mine)

        return self.of_kind("angle") & np.array([bool(entry) and beside(*entry) for entry in entries], dtype=np.bool_)  # type: ignore[misc]

    def _entry(self, slot: Slot) -> tuple[tuple[str, int | None], int, int] | None:
        """The matrix of a variance or covariance, and its place there."""
        group, *rest = slot.path.split(".")
        if group not in ("variances", "covariances"):
            return None
        level, name = rest
        place = self._pairs[level].get(name) or (self.model.levels[level].names.index(name),) * 2
        return (level, slot.mixture_class), place[0], place[1]

    def by_class(self, path: str) -> bool:
        return (path, 0) in self._columns

    def _column(self, values: Floats, path: str, index: int) -> Floats:
        return values[:, self._columns[path, index if self.by_class(path) else None]]

    def _population(self, values: Floats, index: int, share: Floats) -> Population:
        fixed = {name: self._column(values, f"fixed.{name}", index) for name in self.model.fixed}
        residual = {name: self._column(values, f"residual.{name}", index) for name in self.model.residual.parts}
        roots = {}
        for level, effects in self.model.levels.items():
            pairs = self._pairs[level].items()
            angles = {place: self._column(values, f"covariances.{level}.{pair}", index) for pair, place in pairs}
            roots[level] = _correlation_root(angles, len(values), len(effects.names))
            for row, name in enumerate(effects.names):
                roots[level][:, row] *= self._column(values, f"variances.{level}.{name}", index)[:, None]
        return Population(self.model, fixed, roots, residual, share)


def slots_of(model: Compartmental) -> list[Slot]:
    """A variance or a residual of zero is held there."""
    slots = []
    for path, given in model.values.items():
        group, _, name = path.partition(".")
        effects = model.levels.get(name.partition(".")[0], Effects()) if group == "covariances" else Effects()
        by_class = any(isinstance(value, tuple) for value in [given, *effects.variances.values()])
        for index in range(len(model.mixture)) if by_class else [None]:
            slot = _slot(model, path, index, given)
            slots.append(replace(slot, free=slot.free and path not in model.hold and model.method != "none"))
    return slots


def _slot(model: Compartmental, path: str, index: int | None, given: PerClass) -> Slot:
    value, (group, _, name) = in_class(given, index or 0), path.partition(".")
    if group == "fixed":
        fixed = model.fixed[name]
        lower, upper = -np.inf if fixed.lower is None else fixed.lower, np.inf if fixed.upper is None else fixed.upper
        return Slot(path, index, "linear", value, not fixed.hold and lower < upper, lower=lower, upper=upper)
    if group == "variances":
        return Slot(path, index, "deviation", value**0.5, value > 0, SMALL_DEVIATION)
    if group == "residual":
        lower = 0 if model.residual.combine == "sum" else -np.inf
        return Slot(path, index, "deviation", value, value > 0, value / 4 if name == "additive" else 0.05, lower)
    if group == "mixture":
        return Slot(path, index, "log", value / model.mixture[0], index != 0)
    level, _, pair = name.partition(".")
    matrix, (first, second) = model.levels[level].matrix(index or 0), model.levels[level].pairs()[pair]
    row = root_of(matrix)[second]
    angle = np.arctan2(row[first], np.linalg.norm(row[first + 1 :]))
    return Slot(path, index, "angle", float(angle), bool(matrix[first, first] * matrix[second, second] > 0))


def _scaled(slot: Slot, model: Compartmental, events: Events) -> Slot:
    """A unit step in a fixed effect changes the log parameters that it touches by about 1."""
    if not (slot.free and slot.path.startswith("fixed.")):
        return slot
    population = populations(model)[slot.mixture_class or 0]
    slopes = np.abs(population.sensitivity(slot.path.removeprefix("fixed."), events.covariates, len(events.openers)))
    slopes = slopes[slopes > 0]
    if not slopes.size:
        return replace(slot, scale=abs(slot.value) or 1.0)
    if np.abs(slopes * slot.value - 1).max() < 1e-3:
        return replace(slot, kind="log")
    return replace(slot, scale=float(np.mean(slopes**2) ** -0.5))


def _correlation_root(angles: dict[tuple[int, int], Floats], variants: int, size: int) -> Floats:
    """A pair without an angle gets the entry that makes its correlation zero. NaN where there is no such entry."""
    root = np.tile(np.eye(size), (variants, 1, 1))
    for row in range(1, size if angles else 0):
        rest = np.ones(variants)
        for column in range(row):
            if (column, row) in angles:
                root[:, row, column], rest = rest * np.sin(angles[column, row]), rest * np.cos(angles[column, row])
            elif (overlap := (root[:, row, :column] * root[:, column, :column]).sum(axis=1)).any():
                root[:, row, column] = -overlap / root[:, column, column]
                rest = np.sign(rest) * np.sqrt(rest**2 - root[:, row, column] ** 2)
        root[:, row, row] = rest
    return root


def _reported(population: Population) -> dict[str, Floats]:
    values = {f"fixed.{name}": value for name, value in population.fixed.items()} | {"mixture": population.share}
    for level, effects in population.model.levels.items():
        matrix = population.roots[level] @ population.roots[level].transpose(0, 2, 1)
        values |= {f"variances.{level}.{name}": matrix[:, row, row] for row, name in enumerate(effects.names)}
        values |= {f"covariances.{level}.{pair}": matrix[:, i, j] for pair, (i, j) in effects.pairs().items()}
    return values | {f"residual.{name}": np.abs(value) for name, value in population.residual.items()}
