"""The plain rules, which stand above any model."""

from collections.abc import Iterator
from datetime import timedelta

from farm.advice.case import Case, Change, SeenLevel
from farm.advice.titration import outrun_mg
from farm.advice.words import the_level
from farm.engine.interface import Posterior, Reading
from farm.records.models import Level
from farm.records.usability import Use

# A level beyond either end of its 95% forecast.
SURPRISE = 0.025
# Further above the window than this, a level is no assay noise, and the dose comes down.
CLEARLY_HIGH = 1.1
NO_EFFECT = 0.05
UNSTABLE_UMOL_L = 26.5
UNSTABLE_RATIO = 1.5
RISEN_RATIO = 1.3


def reading_of(level: SeenLevel | None, posterior: Posterior) -> Reading | None:
    return next((reading for reading in posterior.readings if level and reading.line == level.id), None)


def is_surprisingly_low(level: SeenLevel | None, posterior: Posterior) -> bool:
    reading = reading_of(level, posterior)
    return reading is not None and (reading.p_lower < SURPRISE or reading.p_missed > 0.5)


def is_surprisingly_high(level: SeenLevel | None, posterior: Posterior) -> bool:
    reading = reading_of(level, posterior)
    return reading is not None and level is not None and level.comparator != "<" and reading.p_lower > 1 - SURPRISE


def bars_to_increase(case: Case, posterior: Posterior) -> Iterator[str]:
    """Each reason why the dose may not rise at all."""
    for caution in case.cautions("no_increase"):
        yield f"The dose may not rise. {caution.text}"
    if outrun_mg(case):
        yield "The dose may not rise while it is ahead of the drug's titration schedule."
    if creatinine_trend(case) > 0:
        yield "The dose may not rise while the creatinine is rising."
    high = [level for level in (case.latest_used, case.latest) if level and case.is_high(level)]
    if high := [level for level in high if level.at >= case.run_start]:
        yield f"{the_level(case, high[-1])} was too high, so the dose may not rise until a new one is in."
    level = case.latest_used
    unconfirmed = level and level.adherence != Level.Adherence.CONFIRMED and level.at >= case.run_start
    if level and unconfirmed and is_surprisingly_low(level, posterior):
        yield "The low level may come from missed doses or a bad sample, so the dose may not rise on it alone."


def correction_for(change: Change, posterior: Posterior) -> float:
    """The factor on the dose that would have kept the level as it was before the change."""
    return 1 / posterior.dose_factor({change.column: float(not change.present)})


def creatinine_trend(case: Case) -> int:
    """1 if it is rising and -1 if it is falling: by KDIGO's marks of acute kidney injury, or since the last level."""
    *earlier, (at, last) = case.measured.get("SCR") or [(case.now, 0.0)]
    for when, value in reversed(earlier) if case.now - at <= timedelta(days=7) else ():
        quick = at - when <= timedelta(hours=48) and abs(last - value) >= UNSTABLE_UMOL_L
        if quick or (at - when <= timedelta(days=7) and max(last / value, value / last) >= UNSTABLE_RATIO):
            return 1 if last > value else -1
    level = case.latest_used
    if level is None or level.at >= at or not earlier:
        return 0
    then = next((value for when, value in reversed(earlier) if when <= level.at), earlier[0][1])
    return int(last >= RISEN_RATIO * then)


def unexplained_high(case: Case) -> SeenLevel | None:
    """The highest level since the last usable one that is clearly too high, and was not merely drawn early."""
    since = max(case.course_start, case.latest_used.at) if case.latest_used else case.course_start
    earliest_h = 0 if case.any_time else case.definition.levels.sample_range_h[0]
    unused = [each for each in case.levels if each.at >= since and each.use not in (Use.USED, Use.SET_ASIDE)]
    late = [
        each
        for each in unused
        if each.use != Use.UNTIMED and (each.after_dose_h is None or each.after_dose_h >= earliest_h)
    ]
    high = [each for each in unused if each.is_alert or (each in late and _clearly_high(case, each))]
    return max(high, key=lambda each: each.value, default=None)


def _clearly_high(case: Case, level: SeenLevel) -> bool:
    return case.is_high(level) and (level.is_alert or level.value > CLEARLY_HIGH * case.level_window[1])


def too_much_mg(case: Case) -> float | None:
    """A daily dose that has given a clearly high level. Advice stays under it, until a later level says otherwise."""
    level = case.latest_used
    return level.daily_mg if level and _clearly_high(case, level) else None


def level_on_this_dose(case: Case) -> SeenLevel | None:
    """The latest level, if it is usable, recent, and shows what the present dose does."""
    level = case.latest_used
    if level is None or case.current is None or level.at < max(case.current.start, case.run_start):
        return None
    if case.latest and case.latest.use not in (Use.USED, Use.MISSED_DOSES, Use.MISTIMED) and case.latest.at > level.at:
        return None
    return level if case.now - level.at <= timedelta(days=2 * case.definition.levels.routine_days) else None
