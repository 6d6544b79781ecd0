"""The doses that were really given: each regimen's own, less and plus its exceptions."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from itertools import count
from math import inf, isnan
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from farm.engine.regimen import Regimen as Pattern
from farm.engine.values import Flags
from farm.records.history import History, Rows, own_courses
from farm.records.models import Dose, Level, Regimen

Row = dict[str, Any]

# A charted dose within half of this of an ordered one is that dose.
ORDER_STANDS_H = 8.0
UNSURE_H = 1.0


@dataclass(frozen=True)
class Intake:
    """`status` is a Dose's, or "assumed" where only the regimen says that it was given."""

    seconds: float
    amount_mg: float
    infusion_h: float
    formulation: str
    spacing_h: float = 0.0
    status: str = "assumed"
    extra: bool = False

    @property
    def taken(self) -> bool:
        return self.status in ("assumed", Dose.Status.GIVEN)


def due_times(pattern: Pattern, start: float, zone: ZoneInfo) -> Iterator[tuple[float, float]]:
    """Without end, each dose's time and amount. Clock times follow the zone's clock; an interval is elapsed time."""
    if not pattern.amounts_mg:
        return
    if not pattern.on_the_clock:
        yield from ((start + cycle * pattern.cycle_h * 3600, pattern.amounts_mg[0]) for cycle in count())
    first = datetime.combine(datetime.fromtimestamp(start - 1, zone).date(), time(), zone)
    if (first + timedelta(hours=pattern.offsets_h[-1])).timestamp() < start:
        first += timedelta(days=1)
    for cycle in count():
        for offset, amount in zip(pattern.offsets_h, pattern.amounts_mg, strict=True):
            if (due := (first + timedelta(hours=cycle * pattern.cycle_h + offset)).timestamp()) >= start:
                yield due, amount


def intakes(history: History, until: dict[int, float]) -> dict[int, list[Intake]]:
    """For each patient of `until`, up to their time there, in order."""
    tables = [_by_patient(rows) for rows in (own_courses(history), history[Regimen], history[Dose], history[Level])]
    zones = dict(zip(history.patients["id"].tolist(), history.patients["zone"].tolist(), strict=True))
    found = {}
    for patient, end in until.items():
        courses, regimens, doses, levels = (table[patient] for table in tables)
        # A little further, since a dose given early stands for one that is due later.
        due = list(_scheduled(courses, regimens, end + 4 * 86400, ZoneInfo(zones[patient])))
        due += [_single(row, "assumed", ORDER_STANDS_H) for row in doses if row["status"] == Dose.Status.ORDERED]
        due.sort(key=lambda each: each.seconds)
        found[patient] = [each for each in _with_exceptions(due, doses, levels) if each.seconds <= end]
    return found


def just_after_assumed_dose(history: History) -> Flags:
    """For each level, whether it was drawn so soon after an assumed dose that it may have come before the real one."""
    rows = history[Level]
    levels = list(zip(rows["patient_id"].tolist(), rows["at"].tolist(), strict=True))
    doses = {
        patient: [each for each in all_ if each.taken]
        for patient, all_ in intakes(history, dict(sorted(levels))).items()
    }

    def is_unsure(patient: int, seconds: float) -> bool:
        place = bisect_left(doses[patient], seconds, key=lambda each: each.seconds)
        dose = doses[patient][place - 1] if place else None
        return (
            dose is not None
            and dose.status == "assumed"
            and seconds - dose.seconds < 3600 * (dose.infusion_h + UNSURE_H)
        )

    unsure: Flags = np.array([is_unsure(*level) for level in levels], dtype=bool) & np.isnan(rows["last_dose_at"])
    return unsure


def _single(row: Row, status: str, spacing_h: float = 0.0) -> Intake:
    return Intake(row["at"], row["amount_mg"], row["infusion_h"], row["formulation"], spacing_h, status, row["extra"])


def _scheduled(courses: list[Row], regimens: list[Row], end: float, zone: ZoneInfo) -> Iterator[Intake]:
    for row, following in zip(regimens, [*regimens[1:], {"at": inf}], strict=False):
        ends = [inf if isnan(c["until"]) else c["until"] for c in courses if c["at"] <= row["at"]]
        stop = min(following["at"], end, max(ends, default=-inf))
        pattern = Pattern(tuple(row["amounts_mg"]), tuple(row["offsets_h"]), row["cycle_h"], row["infusion_h"])
        for seconds, amount in due_times(pattern, row["at"], zone):
            if seconds >= stop:
                break
            yield Intake(
                seconds, amount, row["infusion_h"], row["formulation"], row["cycle_h"] / len(row["amounts_mg"])
            )


def _with_exceptions(due: list[Intake], doses: list[Row], levels: list[Row]) -> list[Intake]:
    times, changed, given = [each.seconds for each in due], dict(enumerate(due)), []

    def nearest(seconds: float) -> list[int]:
        after = bisect_left(times, seconds)
        near = [
            i for i in (after - 1, after) if 0 <= i < len(due) and abs(times[i] - seconds) <= due[i].spacing_h * 1800
        ]
        return sorted(near, key=lambda i: abs(times[i] - seconds))[:1]

    for level in (each for each in levels if not isnan(each["last_dose_at"])):
        # Any dose that was due since the last was held back until the sample had been drawn.
        for index in range(bisect_left(times, level["last_dose_at"] + 1), bisect_left(times, level["at"])):
            waited = level["at"] - times[index] <= due[index].spacing_h * 1800
            changed[index] = (
                replace(due[index], seconds=level["at"]) if waited else replace(due[index], status="missed")
            )
        for index in nearest(level["last_dose_at"]):
            changed[index] = replace(due[index], seconds=level["last_dose_at"])
    for dose in doses:
        if dose["status"] == Dose.Status.GIVEN:
            replaced = [index for index in nearest(dose["at"]) if due[index].extra or not dose["extra"]]
            given.append(
                _single(dose | {"extra": dose["extra"] or any(due[i].extra for i in replaced)}, dose["status"])
            )
            for index in replaced:
                changed.pop(index, None)
        elif dose["status"] != Dose.Status.ORDERED:
            span = range(bisect_left(times, dose["at"]), bisect_left(times, dose["until"] + 1))
            for index in nearest(dose["at"]) if isnan(dose["until"]) else span:
                changed[index] = replace(due[index], status=dose["status"])
    return sorted([*changed.values(), *given], key=lambda each: each.seconds)


def _by_patient(rows: Rows) -> dict[int, list[Row]]:
    """In order of time, and then of entry."""
    grouped: dict[int, list[Row]] = defaultdict(list)
    listed = [dict(zip(rows, row, strict=True)) for row in zip(*(c.tolist() for c in rows.values()), strict=True)]
    for row in sorted(listed, key=lambda row: row["at"]):
        grouped[row["patient_id"]].append(row)
    return grouped
