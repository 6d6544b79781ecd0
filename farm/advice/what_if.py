"""Doses and changes that a clinician proposes, put to the same model and the same rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from django.core.exceptions import ValidationError

from farm.advice import rules, steady, timed, titration
from farm.advice.answer import Chances
from farm.advice.case import Case, Step
from farm.advice.explain import change_in_words
from farm.advice.words import a_day, percent
from farm.drugs.products import listed, milligrams, regimens_like
from farm.drugs.vocabulary import DERIVED
from farm.engine.interface import Posterior
from farm.engine.regimen import Regimen

FURTHEST = 2


def regimen_of(case: Case, dose_mg: float, interval_h: float | None = None) -> Regimen:
    """`dose_mg` is the daily dose or, with an interval, each dose."""
    highest = FURTHEST * max(case.ceiling_mg, case.daily_mg)
    if dose_mg * 24 / (interval_h or 24) > highest:
        raise ValidationError({"dose": f"This is far above the ceiling of {a_day(case.ceiling_mg)}."})
    if interval_h:
        options = timed.regimens_at(case, interval_h, highest * interval_h / 24)
    else:
        options = regimens_like(steady.own_pattern(case), case.formulation, highest) | steady.options_for(case)
    if dose_mg not in options:
        nearest = sorted(sorted(options, key=lambda dose: abs(dose - dose_mg))[:2])
        text = f"The formulation cannot make this dose. The nearest are {listed(list(map(milligrams, nearest)))}."
        raise ValidationError({"dose": text})
    return options[dose_mg]


@dataclass(frozen=True)
class Trial:
    """`factors` holds each change in words, with its dose correction factor. `factor` is of them all together."""

    regimen: Regimen
    chances: Chances
    objections: list[str]
    factors: list[tuple[str, float]]
    factor: float

    @property
    def corrected_mg(self) -> float:
        return float(f"{self.factor * self.regimen.daily_mg:.2g}")


def try_out(
    case: Case, posterior: Posterior, regimen: Regimen, changes: Mapping[str, float], *, titrated: bool = False
) -> Trial:
    """Of the regimen from now on or, if `titrated`, as `steps_to` reaches it."""
    (chances,) = (timed if case.any_time else steady).chances_of(case, posterior, [regimen], changes)
    factors = [
        (change_in_words(case, name, bool(on)), posterior.dose_factor({name: on})) for name, on in changes.items()
    ]
    changed = replace(case, values={**case.values, **changes})
    against = list(_objections(changed, posterior, regimen, chances, titrated))
    return Trial(regimen, chances, against, factors, posterior.dose_factor(changes) if changes else 1.0)


def switches(case: Case) -> list[str]:
    """The yes/no columns that the model has a term for."""
    kinds = case.definition.known_covariates
    flags = [
        name
        for name in sorted(case.model_columns)
        if name not in DERIVED and (name not in kinds or kinds[name].is_flag)
    ]
    return sorted(flags, key=lambda name: name not in kinds)


def _objections(case: Case, posterior: Posterior, regimen: Regimen, chances: Chances, titrated: bool) -> Iterator[str]:
    """Each plain rule that this regimen would break."""
    dose, limit = regimen.daily_mg, case.definition.dosing.alert_risk
    if dose > case.ceiling_mg:
        yield f"{a_day(dose)} is above the ceiling of {a_day(case.ceiling_mg)}."
    if chances.alert > limit:
        yield f"The chance of the alert level is {percent(chances.alert)}, above the limit of {limit:.0%}."
    dosing, largest = case.definition.dosing, max(regimen.amounts_mg)
    if dosing.max_dose_mg and largest > (most := case.evaluate(dosing.max_dose_mg)):
        yield f"One dose is {milligrams(most)} at most."
    if dosing.max_rate_mg_per_h and largest > regimen.infusion_h * (rate := case.evaluate(dosing.max_rate_mg_per_h)):
        yield f"It must be infused at {milligrams(rate)} an hour at most."
    if dose < min(case.daily_mg / 2, case.daily_mg - case.step_mg) and chances.below > 0.5:
        yield "This is an abrupt cut, to a level that is likely to be too low."
    if dose <= case.daily_mg:
        return
    if case.current:
        yield from rules.bars_to_increase(case, posterior)
    if case.any_time:
        if case.current and dose > case.daily_mg + case.step_mg:
            yield f"One step is {a_day(case.step_mg)} at most."
        return
    steps = steps_to(case, regimen) if titrated else [Step(start=case.now, regimen=regimen)]
    ladder = titration.rungs(case)
    if len(steps) > 1 and dose > max(ladder[-1].daily_mg, case.daily_mg + case.step_mg):
        yield f"Going above {a_day(ladder[-1].daily_mg)} takes a level first."
    elif not titration.is_no_faster(steps, _climb(case, regimen), case.daily_mg):
        yield f"Going straight to {a_day(dose)} is faster than the drug's schedule and largest step allow."


def steps_to(case: Case, regimen: Regimen) -> list[Step]:
    """By the titration schedule while the present dose is on it, and else at once."""
    ladder = titration.rungs(case)
    steps = _climb(case, regimen) if ladder and case.daily_mg < ladder[-1].daily_mg else []
    reached = steps and steps[-1].regimen.daily_mg == regimen.daily_mg
    return steps if reached else [Step(start=case.now, regimen=regimen)]


def _climb(case: Case, regimen: Regimen) -> list[Step]:
    return titration.climb(case, steady.options_for(case) | {regimen.daily_mg: regimen}, regimen.daily_mg)
