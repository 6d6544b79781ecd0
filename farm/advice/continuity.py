"""Whether treatment has been unbroken, and since when."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from farm.drugs.definition import Definition
from farm.records.doses import Intake
from farm.records.models import Course, Dose, Regimen

HOUR = 3600.0
# For this long after a gap, doses that are only assumed are not taken as a return to the drug.
GRACE_H = 24


@dataclass(frozen=True)
class Continuity:
    """`resumed` is when the run of doses after the last gap began. `gap_h` is of a gap that calls for a restart."""

    resumed: float | None = None
    gap_h: float | None = None


def continuity(
    definition: Definition, course: Course, regimens: Sequence[Regimen], intakes: Sequence[Intake], now: float
) -> Continuity:
    """`intakes` go on past now, since a gap that is still open lasts until the next dose that is prescribed."""
    longest = HOUR * (definition.dosing.restart_after_gap_h or 48 * definition.levels.steady_state_days)
    start = course.at.timestamp()
    due = [each for each in intakes if each.seconds >= start]
    if not due and course.fresh:
        return Continuity()
    taken = [each for each in due if each.taken]
    past, coming = ([each.seconds for each in taken if (each.seconds < now) == before] for before in (True, False))
    times = [due[0].seconds if course.fresh else start, *past, coming[0] if coming else now]
    gaps = [(last, resumed) for last, resumed in pairwise(times) if resumed - last >= longest]
    if not gaps:
        return Continuity()
    last, resumed = gaps[-1]
    anew = next((row for row in reversed(regimens) if row.daily_mg and last < row.at.timestamp() <= resumed), None)
    first_steps = [titration.rungs[0].daily_mg for titration in definition.titrations]
    if anew and anew.daily_mg <= 2 * max(first_steps, default=anew.daily_mg):
        return Continuity(resumed=anew.at.timestamp())
    given = any(each.status == Dose.Status.GIVEN and each.seconds > last for each in taken)
    if resumed < now and (anew or given or now - resumed > GRACE_H * HOUR):
        return Continuity(resumed=resumed)
    return Continuity(gap_h=(resumed - last) / HOUR)
