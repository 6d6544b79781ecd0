"""A repeating pattern of doses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Regimen:
    """`amounts_mg[i]` is given `offsets_h[i]` into each cycle. No amounts is no drug.

    The offsets are clock hours, unless the one offset is 0: then the doses count from the regimen's start.
    A dose at midnight has the offset 24.
    """

    amounts_mg: tuple[float, ...]
    offsets_h: tuple[float, ...]
    cycle_h: float = 24.0
    infusion_h: float = 0.0

    @property
    def daily_mg(self) -> float:
        return round(sum(self.amounts_mg) * 24 / self.cycle_h, 6)

    @property
    def on_the_clock(self) -> bool:
        return self.offsets_h != (0,)


NOTHING = Regimen((), ())
