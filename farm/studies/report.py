"""What every study returns. It holds nothing of a single patient, so someone who may see no record can read it."""

import math
from typing import Literal, Self

from farm.engine.results import Estimate
from farm.engine.values import Value

# A count of patients below this could point at one, and so could an estimate that rests on them.
SMALLEST_COUNT = 10


class Interval(Value):
    """An estimate with its 95% interval, where it has one."""

    estimate: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, found: Estimate) -> Self:
        return cls(estimate=found.estimate, low=finite(found.low), high=finite(found.high))


Cell = Interval | int | float | str | None
Kind = Literal["text", "count", "number", "deviance", "percent", "p", "interval", "percent interval"]


class Table(Value):
    """`columns` gives each heading its kind, in order."""

    title: str
    caption: str = ""
    columns: tuple[tuple[str, Kind], ...]
    rows: tuple[tuple[Cell, ...], ...]

    def records(self) -> list[dict[str, Cell]]:
        return [dict(zip((heading for heading, _ in self.columns), row, strict=True)) for row in self.rows]


class Branch(Value):
    label: str
    value: Interval
    filled: bool = True


class Forest(Value):
    """A line for each estimate. With `ratios`, the axis is logarithmic."""

    title: str
    caption: str
    axis: str
    reference: float
    ratios: bool = True
    branches: tuple[Branch, ...]


class Scatter(Value):
    """Points against the line of equality. They are quantiles or variants, never patients."""

    title: str
    caption: str
    x_axis: str
    y_axis: str
    points: tuple[tuple[float, float], ...]
    limit: float | None = None


class Report(Value):
    """`model_dump_json` and `model_validate_json` take it to JSON and back. `proposed_model` is TOML."""

    study: str
    title: str
    summary: str
    method: tuple[str, ...]
    counts: tuple[tuple[str, int | str], ...]
    tables: tuple[Table, ...]
    plots: tuple[Forest | Scatter, ...] = ()
    notes: tuple[str, ...] = ()
    proposed_model: str | None = None

    def table(self, title: str) -> Table:
        return {table.title: table for table in self.tables}[title]


def shown(count: int) -> int | str:
    return f"fewer than {SMALLEST_COUNT}" if 0 < count < SMALLEST_COUNT else int(count)


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
