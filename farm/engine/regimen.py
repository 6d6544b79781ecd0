"""A repeating pattern of doses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Regimen:
    """`amounts_mg[i]` is given `offsets_h[i]` into each cycle. No amounts is no drug.

    For a daily or longer cycle the offsets are clock hours; for a shorter one they count from the regimen's start.
    """

    amounts_mg: tuple[float, ...]
    offsets_h: tuple[float, ...]
    cycle_h: float = 24.0
    infusion_h: float = 0.0

    @property
    def daily_mg(self) -> float:
        return round(sum(self.amounts_mg) * 24 / self.cycle_h, 6)
