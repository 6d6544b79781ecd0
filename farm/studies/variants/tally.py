"""What a screen keeps as the variants pass: of a fixed size, and the same in whatever order they are added."""

from typing import Self

from farm.engine.values import Value
from farm.studies.report import Interval

MOST_KEPT = 1000
MOST_NAMED = 50
# So many of the strongest variants are refitted one by one, if their statistic is above STRONG.
MOST_REFITTED, STRONG = 30, 16.0
# The statistics' square roots are counted in bins of this width.
BIN, BINS = 0.01, 1000


class Refit(Value):
    effect: float
    se: float
    dose_factor: Interval | None


class Tested(Value):
    name: str
    counted: str
    frequency: float
    effect: float
    se: float
    statistic: float
    p: float
    patient_variance: float
    residual_variance: float
    p_patient: float
    p_residual: float
    refit: Refit | None = None


class Aside(Value):
    count: int = 0
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: list[str]) -> Self:
        return cls(count=len(names), names=tuple(sorted(names)[:MOST_NAMED]))

    def __add__(self, other: Self) -> Self:
        return type(self)(count=self.count + other.count, names=tuple(sorted(self.names + other.names)[:MOST_NAMED]))


class Tally(Value):
    histogram: tuple[int, ...] = (0,) * BINS
    strongest: tuple[Tested, ...] = ()
    aside: dict[str, Aside] = {}

    @property
    def tested(self) -> int:
        return sum(self.histogram)

    @property
    def floor(self) -> float:
        """No variant with a lower statistic would be kept."""
        return self.strongest[-1].statistic - 1e-5 if len(self.strongest) == MOST_KEPT else 0.0

    @property
    def seen(self) -> int:
        return self.tested + sum(one.count for one in self.aside.values())

    def __add__(self, other: Self) -> Self:
        # Rounded, so that the last digits of a matrix product cannot reorder variants with the same genotypes.
        both = sorted(self.strongest + other.strongest, key=lambda one: (-round(one.statistic, 6), one.name))
        reasons = sorted({*self.aside, *other.aside})
        return type(self)(
            histogram=tuple(map(sum, zip(self.histogram, other.histogram, strict=True))),
            strongest=tuple(both[:MOST_KEPT]),
            aside={why: self.aside.get(why, Aside()) + other.aside.get(why, Aside()) for why in reasons},
        )


class Part(Value):
    """One part of a screen. It dumps to JSON."""

    part: int
    parts: int
    tally: Tally
    patient_variance: float
    residual_variance: float
    dose_exponent: float | None
    counts: tuple[tuple[str, int | str], ...]
    method: tuple[str, ...]
    notes: tuple[str, ...]
