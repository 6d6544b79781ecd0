"""From a case and a model to the whole answer."""

from collections.abc import Callable, Collection
from dataclasses import replace

from farm.advice import explain, onset, rules, steady, timed
from farm.advice.answer import Advice, Choice, Kind, Notice, Surprise, withheld
from farm.advice.case import Case
from farm.advice.gate import beyond_the_model, missing_columns, reasons_to_withhold
from farm.advice.monitoring import level_due
from farm.advice.words import MEASURES, a_day, between, day, the_level, unit_of
from farm.drugs.products import describe, describe_units, listed, milligrams
from farm.engine.errors import Refusal
from farm.engine.interface import Posterior
from farm.engine.regimen import Regimen
from farm.records.models import Level
from farm.records.usability import Use

# Gives the patient's posterior without the levels of those ids.
Estimator = Callable[[Collection[int]], Posterior]

NO_MODEL = Notice(
    tone="info",
    text="No model of this drug is live yet.",
    action="Dose as usual and record levels: they build the first model, which a curator then makes live.",
)
NO_ESTIMATE = "The model could not settle on an estimate for this patient."
CHECK = "Check the doses, levels and covariates for a slip."


def recommend(case: Case, estimate: Estimator | None) -> tuple[Advice, Posterior | None]:
    posterior = _posterior(case, estimate, ())
    choice = _choose(case, posterior, has_model=estimate is not None)
    final = choice.final(case)
    # Written out is what to give next. A titration's last dose in that place could be taken for its first.
    first = choice.steps[0].regimen if len(choice.steps) > 1 else final
    if choice.kind == Kind.CONTINUE:
        first = case.current.regimen if case.current and not case.paused else choice.steps[0].regimen
    advised = posterior if final else None
    surprise = (
        _surprise(case, choice, posterior, estimate) if posterior and not any(reasons_to_withhold(case)) else None
    )
    notices = list(explain.notices(case, posterior if posterior and posterior.converged else None))
    if any(reason.tone == "danger" for reason in choice.withheld):
        notices = [notice for notice in notices if not notice.of_alert_level and notice not in choice.withheld]
    if case.planned and choice.kind != Kind.CONTINUE and not case.ended:
        text = (
            f"More steps are prescribed, the next on {day(case.planned[0].start)}, and this advice does not back them."
        )
        notices.append(
            Notice(
                tone="warning", text=text, action="Review them before they are taken. Recording a regimen cancels them."
            )
        )
    advice = Advice(
        choice=choice,
        headline=headline(case, choice),
        regimen=describe(first) if first else "",
        tablets=describe_units(first, case.formulation) if first else "",
        formulation=case.formulation.name,
        formulation_key=case.formulation.key,
        indication=case.indication.name,
        current="no doses" if case.paused or not case.current else describe(case.current.regimen),
        unit=unit_of(case.definition, case.measure),
        measure=MEASURES[case.measure],
        window=case.window,
        target=target_in_words(case),
        alert=case.indication.alert,
        notices=tuple(notices),
        surprise=surprise,
        ask_missed=_low_and_unexplained(case, posterior),
        next_level=_next_level(case, choice, advised, repeat=surprise is not None),
        findings=tuple(explain.findings(case, advised, final)) if advised else (),
        assumptions=tuple(explain.assumptions(case)),
        levels=tuple(explain.level_rows(case)),
    )
    return advice, advised


def _posterior(case: Case, estimate: Estimator | None, without: Collection[int]) -> Posterior | None:
    if estimate is None or case.ended or missing_columns(case):
        return None
    try:
        return estimate(without)
    except Refusal:
        return None


def _choose(case: Case, posterior: Posterior | None, *, has_model: bool) -> Choice:
    if reasons := [*reasons_to_withhold(case), *([] if has_model or case.ended else [NO_MODEL])]:
        return Choice(kind=Kind.WITHHELD, withheld=tuple(reasons))
    if posterior is None or not posterior.converged:
        doubts = onset.in_time(posterior).doubts if posterior and case.any_time else ()
        hold = "Hold the next dose until you know. " * bool(case.latest and case.latest.is_alert)
        return withheld(" ".join(doubts) or NO_ESTIMATE, hold + CHECK)
    choice = timed.choose(case, posterior) if case.any_time else steady.choose(case, posterior)
    final = choice.final(case)
    if final is None or not beyond_the_model(case):
        return choice
    if final.daily_mg < case.daily_mg:
        left_out = "This and the chances leave out the warning above, so the dose may need to go lower still."
        return choice.model_copy(update={"because": (*choice.because, left_out)})
    text = "The dose may not rise, and the model cannot tell what the warning above does to the level."
    return withheld(text, "Act on that warning, and check a level.")


def headline(case: Case, choice: Choice) -> str:
    if choice.kind == Kind.WITHHELD:
        return "No dose advice"
    regimens = [step.regimen for step in choice.steps] or [case.current.regimen if case.current else Regimen((), ())]
    first, last = (describe(each) if case.any_time else _daily(each) for each in (regimens[0], regimens[-1]))
    if case.any_time and regimens[-1].on_the_clock:
        first = last = f"{last} each day"
    if choice.load and choice.kind != Kind.CONTINUE:
        return f"Load with {milligrams(choice.load.amount_mg)}, then give {last}"
    if choice.hold:
        return f"Hold, then give {last}"
    if case.paused and not case.planned and case.current and choice.kind != Kind.CONTINUE:
        return f"When dosing resumes, give {first}" + (f", rising to {last}" if first != last else "")
    later = choice.steps and choice.steps[0].start.date() > case.now.date() and not case.any_time
    start = f", from {day(choice.steps[0].start)}" if later else ""
    in_steps = "in steps " * (first != last)
    return {
        Kind.START: f"{'Restart' if case.gap_h else 'Start'} at {first}{start}"
        + (f", rising to {last}" if first != last else ""),
        Kind.INCREASE: f"Raise {in_steps}to {last}{start}",
        Kind.ASK: f"If the patient is not yet well, raise {in_steps}to {last}{start}",
        Kind.DECREASE: f"Lower to {last}",
        Kind.ADJUST: f"Change to {last}",
        Kind.STAY: f"Stay on {last}",
        Kind.WAIT: f"Stay on {last} until the next level",
        Kind.CONTINUE: f"Go on as prescribed, {'with' if case.any_time else 'to'} {last}",
    }[choice.kind]


def _daily(regimen: Regimen) -> str:
    return (
        a_day(regimen.daily_mg) if regimen.cycle_h <= 24 else f"{milligrams(sum(regimen.amounts_mg))} every other day"
    )


def target_in_words(case: Case) -> str:
    parts = [f"{MEASURES[m]} {between(*limits, unit_of(case.definition, m))}" for m, limits in case.targets.items()]
    return f"{listed(parts) or 'no target level'} ({case.target_source})"


def _unanswered(case: Case) -> bool:
    """Whether the latest level is usable, and the dose has not changed since."""
    level = case.latest
    return level is not None and level.use == Use.USED and not (case.current and case.current.start >= level.at)


def _surprise(case: Case, choice: Choice, posterior: Posterior, estimate: Estimator | None) -> Surprise | None:
    level = case.latest
    reading = rules.reading_of(level, posterior)
    high = rules.is_surprisingly_high(level, posterior)
    if not (level and reading and _unanswered(case) and (high or rules.is_surprisingly_low(level, posterior))):
        return None
    without = replace(case, levels=tuple(each for each in case.levels if each != level))
    other = _choose(without, _posterior(without, estimate, [level.id]), has_model=True)
    expected = between(reading.low90, reading.high90, case.definition.levels.unit)
    return Surprise(
        level=level.id,
        text=f"{the_level(case, level)} is much {'higher' if high else 'lower'} than the expected {expected}.",
        with_it=headline(case, choice),
        without_it=headline(without, other),
    )


def _low_and_unexplained(case: Case, posterior: Posterior | None) -> int | None:
    level = case.latest
    if level is None or posterior is None or level.adherence != Level.Adherence.UNKNOWN or not _unanswered(case):
        return None
    return level.id if case.is_low(level) or rules.is_surprisingly_low(level, posterior) else None


def _next_level(case: Case, choice: Choice, posterior: Posterior | None, *, repeat: bool) -> str:
    if case.any_time and posterior:
        return onset.next_level(case, choice, posterior, repeat=repeat)
    changed = choice.kind not in (Kind.STAY, Kind.WAIT) or case.paused
    due = level_due(case, choice.steps if changed else ())
    timing = f"{case.definition.levels.sample_after_h:g} h after a dose"
    if due is None:
        return ""
    if due.date() <= case.now.date() or (repeat and not changed):
        return f"Draw a level now, {timing}."
    return f"{'Repeat the level now, and draw another' if repeat else 'Draw the next level'} on {day(due)}, {timing}."
