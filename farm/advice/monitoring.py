"""When the next level is due."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from farm.advice.case import Case, Step
from farm.advice.rules import creatinine_trend, unexplained_high
from farm.records.usability import STEADY_ENOUGH, Use

A_DAY = timedelta(days=1)


def level_due(case: Case, steps: Sequence[Step] = ()) -> datetime | None:
    """On the doses as prescribed or, with `steps`, on those."""
    steps = steps or case.planned
    latest, rules = case.latest, case.definition.levels
    if latest and latest.is_alert and not case.ended and (case.paused or not _acted_on(case, steps)):
        return latest.at + A_DAY
    if case.ended or not case.window or not (steps or (case.current and not case.paused)):
        return None
    settling = timedelta(days=rules.steady_state_days)
    changed = steps[-1].start if steps else case.current.start if case.current else case.now
    upsets = [changed, case.run_start, case.upset_at, *(change.at for change in case.changes)]
    if latest and latest.use == Use.MISSED_DOSES:
        upsets.append(latest.at)
    upset = max(filter(None, upsets))
    if not steps and (creatinine_trend(case) > 0 or (unexplained_high(case) and not _acted_on(case, steps))):
        return (latest.at if latest else case.run_start) + A_DAY
    if latest is None or latest.at < upset + STEADY_ENOUGH * settling:
        return upset + settling
    if latest.use != Use.USED:
        return latest.at + A_DAY
    routine = timedelta(days=rules.routine_days)
    outside = case.is_high(latest) or (case.is_low(latest) and not case.well)
    return latest.at + (min(routine, 2 * settling) if outside else routine)


def _acted_on(case: Case, steps: Sequence[Step]) -> bool:
    return bool(steps) or bool(case.current and case.latest and case.current.start >= case.latest.at)
