"""The free values of a model as unbounded coordinates, in which a step of 1 is large whatever the units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from farm.engine.response import hill
from farm.engine.response.model import Response
from farm.engine.response.rows import Rows, fixed_values
from farm.engine.values import Floats

STEP = 1e-4
CORNER = 0.1


@dataclass(frozen=True)
class Axis:
    """Its position is a value or its logarithm, a signed standard deviation, or the angle of a correlation.

    Between `lower` and `upper`, in units of `scale`, a coordinate is that position. It turns back at a bound along a
    parabola, so that an optimum on the bound is an ordinary one (Hansen's box transformation for CMA-ES).
    """

    path: str
    kind: Literal["linear", "log", "deviation", "angle"]
    scale: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def corner(self) -> float:
        return min(CORNER, (self.upper - self.lower) / 4)

    def folded(self, coordinate: Any) -> Any:
        for sign, bound in ((1, self.lower), (-1, self.upper)):
            if np.isfinite(bound):
                inside = np.abs(coordinate - bound + sign * self.corner)
                depth = np.where(inside < 2 * self.corner, inside**2 / (4 * self.corner), inside - self.corner)
                coordinate = bound + sign * depth
        return np.clip(coordinate, self.lower, self.upper) if self.upper < np.inf else coordinate

    def value(self, coordinate: Any) -> Any:
        position = self.folded(coordinate)
        return self.scale * (np.exp(position) if self.kind == "log" else position)

    def position(self, value: float) -> float:
        return float(np.log(value / self.scale) if self.kind == "log" else value / self.scale)

    def coordinate(self, value: float) -> float:
        """Kept off the bounds, from which a search could not start."""
        coordinate = float(np.clip(self.position(value), self.lower + self.corner / 16, self.upper - self.corner / 16))
        for sign, bound in ((-1, self.upper), (1, self.lower)):
            if (depth := sign * (coordinate - bound)) < self.corner:
                coordinate = bound + sign * (2 * np.sqrt(depth * self.corner) - self.corner)
        return coordinate

    def boundary(self, coordinate: float) -> float:
        """The nearest coordinate at which the value is on a boundary."""
        if self.kind == "angle":
            return float(np.pi * (np.floor(coordinate / np.pi) + 0.5))
        ends = [0.0] if self.kind == "deviation" else [self.lower - self.corner, self.upper + self.corner]
        return min(ends, key=lambda end: abs(end - coordinate))


@dataclass(frozen=True)
class Population:
    """The model at several points: the first index of each array. `root` is a Cholesky factor of the covariance."""

    fixed: Mapping[str, Floats]
    root: Floats
    sigma: Floats

    def fixed_at(self, index: int) -> dict[str, Any]:
        return {name: values[index] for name, values in self.fixed.items()}


def around(point: Floats) -> Floats:
    """The point, then a small step up each axis, then one down each."""
    steps = STEP * np.eye(len(point))
    return np.vstack([point, point + steps, point - steps])


def slopes(values: Floats) -> Floats:
    """Central differences of values at the points of `around`, along the first index."""
    up, down = np.split(values[1:], 2)
    return (up - down) / (2 * STEP)


class Space:
    """An effect whose variance is given as 0 is left out. `pooled` leaves them all out."""

    def __init__(self, model: Response, rows: Rows, *, pooled: bool = False) -> None:
        self.model, self.given = model, model.values
        self.medians = {name: np.quantile(values, 0.5, method="lower") for name, values in rows.covariates.items()}
        self.unit = 1.0 if model.binary else float(np.std(rows.outcome)) or 1.0
        self.effects = [] if pooled else _ordered_effects(model)
        self.pairs = _pairs(model, self.effects)
        self.placement = hill.placement(self.effects)
        axes = [self._fixed_axis(name, rows) for name in model.fixed]
        axes += [Axis(f"variances.patient.{name}", "deviation", self._effect_scale(name)) for name in self.effects]
        axes += [Axis(path, "angle") for path in self.pairs.values()]
        axes += [Axis("residual.additive", "log", self.unit)] * (not model.binary)
        held = {axis.path for axis in axes} if model.method == "none" else model.held
        self.axes = [axis for axis in axes if axis.path not in held and axis.lower < axis.upper]
        self.places = {axis.path: place for place, axis in enumerate(self.axes)}
        self._unfolded = self._axis_values(self.given)

    @property
    def fixed_axes(self) -> list[Axis]:
        """They come first."""
        return [axis for axis in self.axes if axis.path.startswith("fixed.")]

    def population(self, points: Floats) -> Population:
        count, size = len(points), len(self.effects)
        now = {path: np.full(count, value) for path, value in self._unfolded.items()}
        now |= {axis.path: axis.value(points[:, place]) for place, axis in enumerate(self.axes)}
        root = np.zeros((count, size, size))
        for row, name in enumerate(self.effects):
            rest = now[f"variances.patient.{name}"]
            for column in range(row):
                if path := self.pairs.get((row, column)):
                    root[:, row, column], rest = rest * np.sin(now[path]), rest * np.cos(now[path])
            root[:, row, row] = rest
        fixed = {name: now[f"fixed.{name}"] for name in self.model.fixed}
        return Population(fixed, root, now.get("residual.additive", np.zeros(count)))

    def values(self, points: Floats) -> dict[str, Floats]:
        """As a model file has them, by path."""
        population = self.population(points)
        covariance = population.root @ population.root.swapaxes(1, 2)
        found = {f"fixed.{name}": values for name, values in population.fixed.items()}
        found |= {f"variances.patient.{name}": covariance[:, at, at] for at, name in enumerate(self.effects)}
        found |= {path: covariance[:, row, column] for (row, column), path in self.pairs.items()}
        return found | ({} if self.model.binary else {"residual.additive": population.sigma})

    def values_at(self, point: Floats) -> dict[str, float]:
        return {path: float(values[0]) for path, values in self.values(point[None]).items()}

    def point(self, values: Mapping[str, float]) -> Floats:
        """The model's own values stand in for any that are missing, or that these axes cannot hold."""
        wanted = self._axis_values({**self.given, **values})
        for axis in self.axes:
            if axis.kind == "log" and wanted[axis.path] <= 0:
                wanted[axis.path] = self.given[axis.path]
            elif axis.kind == "deviation" and wanted[axis.path] == 0:
                wanted[axis.path] = self._unfolded[axis.path] / 4
            elif axis.kind == "angle":
                wanted[axis.path] = np.clip(wanted[axis.path], -1.4, 1.4)
        return np.array([axis.coordinate(wanted[axis.path]) for axis in self.axes])

    def steepness(self, population: Population) -> Floats:
        """GAMMA at the median of each covariate."""
        gamma = hill.parameter(self.model, "GAMMA", {**self.medians, **population.fixed})
        return np.broadcast_to(gamma, len(population.sigma))

    def scales(self, name: str, parameter: str) -> bool:
        """Whether the parameter is in proportion to this fixed effect."""
        values = {**self.medians, **fixed_values(self.model)}
        once, twice = (hill.parameter(self.model, parameter, values | {name: k * values[name]}) for k in (1, 2))
        return bool(once != 0 and abs(twice / once - 2) < 1e-9)

    def _axis_values(self, values: Mapping[str, float]) -> dict[str, float]:
        """With standard deviations for variances, and angles for covariances."""
        found = dict(values)
        root = np.zeros((len(self.effects), len(self.effects)))
        for row, name in enumerate(self.effects):
            rest = found[f"variances.patient.{name}"] = np.sqrt(values[f"variances.patient.{name}"])
            for column in range(row):
                if path := self.pairs.get((row, column)):
                    left, most = values[path] - root[row] @ root[column], rest * root[column, column]
                    found[path] = np.arcsin(np.clip(left / most, -1, 1)) if most else 0.0
                    root[row, column], rest = rest * np.sin(found[path]), rest * np.cos(found[path])
            root[row, row] = rest
        return found

    def _effect_scale(self, name: str) -> float:
        return self.unit if self.model.adds_effect(name) else 1.0

    def _fixed_axis(self, name: str, rows: Rows) -> Axis:
        """A factor of C50, or of a GAMMA that cannot pass through 0, is searched by its logarithm."""
        path, fixed = f"fixed.{name}", self.model.fixed[name]
        lower, upper = -np.inf if fixed.lower is None else fixed.lower, np.inf if fixed.upper is None else fixed.upper
        factors = ("C50",) if "LOGIT" in self.model.parameters else ("C50", "GAMMA")
        if self.given[path] > 0 and any(self.scales(name, parameter) for parameter in factors):
            scale = self.given[path]
            return Axis(path, "log", scale, np.log(lower / scale) if lower > 0 else -np.inf, np.log(upper / scale))
        scale = self._linear_scale(name, rows)
        return Axis(path, "linear", scale, lower / scale, upper / scale)

    def _linear_scale(self, name: str, rows: Rows) -> float:
        """The change that moves the slots by about 1, or a score by its standard deviation."""
        model, given = self.model, self.given[f"fixed.{name}"]
        values, step = {**rows.covariates, **fixed_values(model)}, 1e-7 * (abs(given) or 1e-2)
        moved = 0.0
        for parameter in model.parameters:
            if name in model.reads(parameter):
                change = hill.term(model, parameter, values | {name: given + step}) - hill.term(
                    model, parameter, values
                )
                change = np.where(np.abs(change) < 100, change, 0.0) if parameter == "EXPOSURE" else change
                moved += np.mean(change**2) / (self.unit if hill.SLOTS[parameter] > 1 else 1) ** 2
        scale = float(step / np.sqrt(moved)) if 0 < moved < np.inf else abs(given) or 1.0
        return min(scale, abs(given) or scale) if name in model.reads("EXPOSURE") else scale


def _ordered_effects(model: Response) -> list[str]:
    """Those with most covariances last. With three at most, a pair that has none then has a zero in the factor."""
    effects = model.random.patient
    linked = [effects.names[place] for pair in effects.pairs().values() for place in pair]
    return sorted((name for name, variance in effects.variances.items() if variance), key=linked.count)


def _pairs(model: Response, effects: list[str]) -> dict[tuple[int, int], str]:
    """The path of each covariance, by its place below the diagonal."""
    names, found = model.random.patient.names, {}
    for key, pair in model.random.patient.pairs().items():
        if all(names[place] in effects for place in pair):
            column, row = sorted(effects.index(names[place]) for place in pair)
            found[row, column] = f"covariances.patient.{key}"
    return found
