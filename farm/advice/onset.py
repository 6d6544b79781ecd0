"""The first days of a regimen: when it should begin, whether to load, and when a level would tell most."""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from math import ceil, inf
from typing import cast
from zoneinfo import ZoneInfo

import numpy as np

from farm.advice.answer import Choice, Kind, Single
from farm.advice.case import Case
from farm.advice.rules import creatinine_trend
from farm.advice.words import MEASURES, SPACE, minute, percent
from farm.charts.figures import figure
from farm.drugs.products import single_doses
from farm.engine.interface import PlannedDose, Posterior, TimedPosterior
from farm.engine.regimen import Regimen
from farm.engine.values import Floats
from farm.records.doses import due_times

HOUR = 3600.0
QUARTER = 900.0
LONGEST_HOLD_H = 96
# Hold while the level is this far above the new regimen's own trough, and too high in itself.
HOLD_ABOVE = 1.15
# A load has to add this much to the chance of the target in the first day.
WORTH_LOADING = 0.15
LOADS_TRIED = 8
NEARLY_AS_TELLING = 0.7
MOMENTS_TRIED = 30

# The time in seconds, the amount in mg, and the hours of infusion.
Dose = tuple[float, float, float]


def in_time(posterior: Posterior) -> TimedPosterior:
    """A drug with intervals has a model that reads events, as is checked when it is saved."""
    return cast(TimedPosterior, posterior)


def moment(case: Case, seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, case.now.tzinfo)


def on_model_clock(case: Case, posterior: Posterior, seconds: Sequence[float]) -> list[float]:
    return [in_time(posterior).now_h + (each - int(case.now.timestamp()) - 1) / HOUR for each in seconds]


def plan_of(case: Case, posterior: Posterior, doses: Sequence[Dose]) -> list[PlannedDose]:
    hours = on_model_clock(case, posterior, [seconds for seconds, _, _ in doses])
    now_h = in_time(posterior).now_h
    return [PlannedDose(max(now_h, hour), mg, over) for hour, (_, mg, over) in zip(hours, doses, strict=True)]


def doses_of(case: Case, regimen: Regimen, start: float, end: float) -> list[Dose]:
    due = due_times(regimen, start, cast(ZoneInfo, case.now.tzinfo))
    return [(seconds, mg, regimen.infusion_h) for seconds, mg in takewhile(lambda dose: dose[0] <= end, due)]


def doses_ahead(case: Case, choice: Choice, end: float) -> list[Dose]:
    """On the advice or, where that changes nothing, as prescribed."""
    if not choice.steps or choice.kind == Kind.CONTINUE:
        return [
            (each.seconds, each.amount_mg, each.infusion_h)
            for each in case.coming
            if each.taken and each.seconds <= end
        ]
    load = [(choice.load.at.timestamp(), choice.load.amount_mg, choice.load.infusion_h)] if choice.load else []
    return load + doses_of(case, choice.steps[0].regimen, choice.steps[0].start.timestamp(), end)


def infusion_times(case: Case, dose_mg: float, interval_h: float) -> list[float]:
    """Those that are slow enough, the shortest first."""
    dosing = case.definition.dosing
    if case.formulation.route == "oral" or not dosing.infusions_h:
        return [0.0]
    fastest = case.evaluate(dosing.max_rate_mg_per_h) if dosing.max_rate_mg_per_h else inf
    return [hours for hours in sorted(dosing.infusions_h) if hours <= interval_h and dose_mg / hours <= fastest]


def first_dose(case: Case, posterior: Posterior, regimen: Regimen) -> tuple[datetime, bool]:
    """When the regimen should begin, and whether that is later than it is due because the level must fall."""
    soonest = QUARTER * ceil((case.now.timestamp() + 2) / QUARTER)
    given = [each.seconds for each in case.intakes if each.taken]
    if not given:
        return case.now if regimen.on_the_clock else moment(case, soonest), False
    if regimen.on_the_clock:
        times = [
            seconds for seconds, _, _ in doses_of(case, regimen, soonest - QUARTER + 2, soonest + LONGEST_HOLD_H * HOUR)
        ]
        times = [seconds for seconds in times if seconds > case.now.timestamp() + 1]
    else:
        due = max(soonest, given[-1] + regimen.cycle_h * HOUR)
        times = [due + hours * HOUR for hours in range(0, LONGEST_HOLD_H + 1, 4)]
    levels = in_time(posterior).curve(on_model_clock(case, posterior, times), []).quantile(0.5)
    trough = float(posterior.forecast([regimen], "trough").quantile(0.5)[0])
    if levels[0] <= max(HOLD_ABOVE * trough, case.level_window[1]):
        long_wait = times[0] - given[-1] > 25 * HOUR or (case.latest is not None and case.latest.is_alert)
        hold = long_wait and skips_a_dose(case, times[0])
        return case.now if regimen.on_the_clock else moment(case, times[0]), hold
    fallen = levels <= max(HOLD_ABOVE * trough, 0.85 * case.level_window[1])
    return moment(case, times[int(np.argmax(fallen)) if fallen.any() else -1]), True


def skips_a_dose(case: Case, start: float) -> bool:
    return any(each.taken and each.seconds < start - HOUR for each in case.coming)


def ordered_load(case: Case) -> Single | None:
    due = next((each for each in case.coming if each.extra and each.taken), None)
    return Single(at=moment(case, due.seconds), amount_mg=due.amount_mg, infusion_h=due.infusion_h) if due else None


def loading_dose(case: Case, posterior: Posterior, regimen: Regimen, start: datetime) -> tuple[Single | None, str]:
    """In place of the regimen's first dose, with the gain in words. A second load takes a level after the first."""
    dosing, begins, level = case.definition.dosing, start.timestamp(), case.latest_used
    taken = [each for each in case.intakes if each.taken and each.seconds >= case.course_start.timestamp()]
    loaded = max((each.seconds for each in taken if each.extra), default=taken[0].seconds if taken else None)
    unmeasured = loaded is not None and (level is None or level.at.timestamp() <= loaded)
    if not dosing.max_load_mg or regimen.on_the_clock or unmeasured:
        return None, ""
    usual = regimen.amounts_mg[0]
    larger = [mg for mg in single_doses(case.formulation, case.evaluate(dosing.max_load_mg)) if mg > usual]
    loads = [
        (mg, times[0])
        for mg in larger[:: -1 - len(larger) // LOADS_TRIED]
        if (times := infusion_times(case, mg, regimen.cycle_h))
    ]
    later = doses_of(case, regimen, begins + regimen.cycle_h * HOUR, begins + 48 * HOUR)
    without, _ = _first_day(case, posterior, [(begins, usual, regimen.infusion_h), *later])
    tried = {load: _first_day(case, posterior, [(begins, *load), *later]) for load in loads}
    safe = {load: chance for load, (chance, risk) in tried.items() if risk <= dosing.alert_risk}
    if not safe or max(safe.values()) < without + WORTH_LOADING:
        return None, ""
    amount_mg, infusion_h = best = min(load for load, chance in safe.items() if chance >= max(safe.values()) - 0.02)
    gain = (
        f"The load raises the chance of the target in the first day from {percent(without)} to {percent(safe[best])}."
    )
    return Single(at=start, amount_mg=amount_mg, infusion_h=infusion_h), gain


def _first_day(case: Case, posterior: Posterior, doses: list[Dose]) -> tuple[float, float]:
    """The chance of the window at once, and the highest chance of an alert level at the troughs that follow."""
    timed, plan, (low, high) = in_time(posterior), plan_of(case, posterior, doses), case.targets[case.measure]
    begins, troughs = plan[0].time_h, [dose.time_h for dose in plan[1:]] or [plan[0].time_h + 48]
    levels = timed.curve([begins + plan[0].infusion_h + 0.01, *troughs], plan).values
    reached: Floats = levels[0] if case.measure == "peak" else levels[1]
    if case.measure == "auc24":
        reached = timed.auc(begins, begins + 24, plan).values[0]
    return float(np.mean((reached >= low) & (reached <= high))), float(
        (levels[1:] >= case.indication.alert).mean(axis=1).max()
    )


def next_level(case: Case, choice: Choice, posterior: Posterior, *, repeat: bool) -> str:
    """The earliest of the usual moments, before a dose or after its infusion, that tells nearly as much as any."""
    regimen, now = choice.final(case), case.now.timestamp()
    assert regimen is not None
    within_days = 1 if creatinine_trend(case) else min(case.definition.levels.routine_days, 14)
    doses = doses_ahead(case, choice, now + max(24 * within_days, regimen.cycle_h + 1) * HOUR)
    if choice.hold:
        start, top = choice.steps[0].start, f"{figure(case.level_window[1])}{SPACE}{case.definition.levels.unit}"
        daily = " each day, and one" * (start.timestamp() - now > 24 * HOUR)
        return f"Draw a level{daily} before the dose at {minute(start)}. Give that dose only if it is under {top}."
    moments = {seconds: "just before the dose" for seconds, _, _ in doses}
    moments |= {seconds + (over + 1) * HOUR: "an hour after the infusion ends" for seconds, _, over in doses if over}
    if creatinine_trend(case):
        soon = {at: what for at, what in moments.items() if at <= now + 24 * HOUR}
        moments = soon or {now + 12 * HOUR: "between doses"}
    if not moments:
        return ""
    times, target = sorted(moments)[:MOMENTS_TRIED], in_time(posterior).forecast([regimen], case.measure).values[0]
    shares = in_time(posterior).information(
        on_model_clock(case, posterior, times), plan_of(case, posterior, doses), target
    )
    first = int(np.argmax(shares >= NEARLY_AS_TELLING * shares.max()))
    tells = f"remove about {shares[first]:.0%} of the uncertainty in the {MEASURES[case.measure]}"
    when = f"{minute(moment(case, times[first]))}, {moments[times[first]]}"
    return f"{'Repeat the level now. ' * repeat}A level at {when}, would {tells}."
