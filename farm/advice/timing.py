"""Where a level fell in its dosing interval, for a drug whose levels are drawn at any time."""

from collections.abc import Sequence
from dataclasses import dataclass

from farm.drugs.definition import Indication
from farm.records.doses import Intake
from farm.records.models import Level

# A level counts as a trough in the last part of its interval.
TROUGH_FROM = 0.8


@dataclass(frozen=True)
class Timing:
    """`allowance` is the factor by which the alert and toxic levels are higher than at the trough."""

    after_dose_h: float | None
    is_trough: bool = True
    allowance: float = 1.0


def timing_of(level: Level, intakes: Sequence[Intake], interval_h: float, indication: Indication) -> Timing:
    seconds = level.at.timestamp()
    dose = next((each for each in reversed(intakes) if each.taken and each.seconds < seconds), None)
    if dose is None:
        return Timing(None)
    hours = (seconds - dose.seconds) / 3600
    if hours >= TROUGH_FROM * interval_h or not indication.peak_alert:
        return Timing(hours)
    # From the peak's limit to the trough's, as a level falls.
    passed = max(0.0, hours - dose.infusion_h) / max(interval_h - dose.infusion_h, hours)
    return Timing(hours, is_trough=False, allowance=(indication.peak_alert / indication.alert) ** (1 - passed))
