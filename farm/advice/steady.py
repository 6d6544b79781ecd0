"""Chooses the daily dose of a drug that is followed by levels at steady state."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from math import inf

import numpy as np

from farm.advice import rules, titration
from farm.advice.answer import Chances, Choice, Kind, withheld
from farm.advice.case import Case, Change, Step
from farm.advice.words import a_day, percent, the_level
from farm.drugs.products import even_pattern, milligrams, practical_regimens, tablets_for
from farm.engine.interface import Posterior
from farm.engine.regimen import Regimen

STANDS_FOR = timedelta(days=2)
# A dose stays while it has this share of the best chance of the window.
GOOD_ENOUGH = 0.9
# Of doses whose chances differ by less, the one with fewer tablets is chosen.
AS_GOOD = 0.01
# A dose that has given a level that was not high is lowered only at this multiple of the alert limit.
PROVEN_DOSE_TOLERANCE = 3


def chances_of(
    case: Case, posterior: Posterior, regimens: Sequence[Regimen], changes: Mapping[str, float] | None = None
) -> list[Chances]:
    forecast = posterior.forecast(regimens, "level", changes)
    low, high = case.level_window
    below, not_above = forecast.below(low) if low else np.zeros(len(regimens)), forecast.below(high)
    columns = {"below": below, "within": not_above - below, "above": 1 - not_above}
    columns["alert"] = 1 - forecast.below(case.indication.alert)
    columns |= {name: forecast.quantile(at) for name, at in (("median", 0.5), ("low90", 0.05), ("high90", 0.95))}
    return [Chances(**dict(zip(columns, row, strict=True))) for row in np.transpose([*columns.values()]).tolist()]


def own_pattern(case: Case) -> Regimen:
    """The patient's times and split, unless these are only a schedule's first small steps."""
    usual = even_pattern(case.definition.dosing.times)
    if case.current is None:
        return usual
    own, ladder = case.current.regimen, titration.rungs(case)
    if not (case.titrating and ladder and own.daily_mg < ladder[-1].daily_mg):
        return own
    first_steps = practical_regimens(usual, case.formulation, own.daily_mg).get(own.daily_mg)
    return usual if own.cycle_h != 24 or own == first_steps else own


def options_for(case: Case) -> dict[float, Regimen]:
    options = practical_regimens(own_pattern(case), case.formulation, max(case.ceiling_mg, case.daily_mg))
    return dict(sorted((options | ({case.daily_mg: case.current.regimen} if case.current else {})).items()))


def choose(case: Case, posterior: Posterior) -> Choice:
    return Search(case, posterior).choose()


class Search:
    def __init__(self, case: Case, posterior: Posterior) -> None:
        self.case, self.posterior, self.present = case, posterior, case.daily_mg
        self.options = options_for(case)
        self.limit = case.definition.dosing.alert_risk
        self.proof = rules.level_on_this_dose(case)
        self.too_much = rules.too_much_mg(case) or inf
        self.bars = list(rules.bars_to_increase(case, posterior))
        forecast = posterior.forecast(list(self.options.values()))
        self.risk = dict(zip(self.options, 1 - forecast.below(case.indication.alert), strict=True))
        if case.window:
            score = forecast.below(case.window[1]) - forecast.below(case.window[0])
        else:
            usual = case.evaluate(case.indication.usual_daily_mg or "0")
            score = np.array([daily / usual if daily <= usual else 0.0 for daily in self.options])
        self.score = dict(zip(self.options, score, strict=True))
        within_rules = [daily for daily in self.options if daily <= case.ceiling_mg and daily < self.too_much]
        self.safe = [daily for daily in within_rules if self.risk[daily] <= self.limit]

    def choose(self) -> Choice:
        case = self.case
        if not case.titrating and case.current is None:
            return withheld("The dose that the patient arrived on is not recorded.", "Record the regimen.")
        if not case.titrating and case.latest_used is None and case.window and self.present <= case.ceiling_mg:
            text = "The patient arrived on this dose, and there is no usable level yet."
            return withheld(text, "Draw a level. Until then, go by the patient's response and any warning here.")
        if case.current and case.latest_used is None and self._feared_for_others and not self._raising:
            text = "There is no usable level, and this dose would be too high for many similar patients."
            return withheld(text, "Draw a level now. Until then, go by the patient's response and any warning here.")
        if not self.safe:
            text = "Even the smallest dose that can be made risks the alert level, or has given too high a level."
            return withheld(text, "Ask a specialist, and consider another formulation or drug.")
        if case.current and self._must_fall:
            return self._fall()
        if case.planned and self._plan_stands():
            return self._answer(Kind.CONTINUE, list(case.planned), ["The prescribed steps are within the limits."])
        if case.current is None or self.best > self.present:
            return self._rise()
        if self._may_fall and not self._good_enough:
            return self._fall()
        return self._stay([])

    @cached_property
    def best(self) -> float:
        return self._best_of(self.safe)

    def _best_of(self, doses: Sequence[float]) -> float:
        top = max(self.score[daily] for daily in doses)
        near = [daily for daily in doses if self.score[daily] >= top - min(AS_GOOD, 0.02 * top)]
        return min(near, key=lambda daily: (self._tablets(daily), -self.score[daily]))

    def _tablets(self, daily: float) -> int:
        return sum(len(tablets_for(self.case.formulation, amount)) for amount in self.options[daily].amounts_mg)

    @property
    def _good_enough(self) -> bool:
        return self.case.window is not None and self.score[self.present] >= GOOD_ENOUGH * self.score[self.best]

    @cached_property
    def _raising(self) -> list[Change]:
        """The changes since the last usable level that, by the model, raise the level."""
        modelled = [change for change in self.case.changes if change.column in self.case.model_columns]
        return [each for each in modelled if rules.correction_for(each, self.posterior) < 1 - rules.NO_EFFECT]

    @property
    def _proven(self) -> bool:
        """Whether this dose, or a higher, has given a level that was not high, and nothing since says otherwise."""
        case, level = self.case, self.case.latest_used
        tolerated = level is not None and (level.daily_mg or 0) >= self.present and not case.is_high(level)
        return tolerated and not (case.is_high(case.latest) or self._raising or rules.creatinine_trend(case) > 0)

    @property
    def _feared_for_others(self) -> bool:
        """On a dose that the patient has been taking for a while, which the population alone must not cut."""
        case = self.case
        assert case.current is not None
        settled = case.now - case.current.start > timedelta(days=case.definition.levels.steady_state_days)
        return settled and self.risk[self.present] > self.limit and self.present <= case.ceiling_mg

    @property
    def _must_fall(self) -> bool:
        risky = self.risk[self.present] > self.limit * (PROVEN_DOSE_TOLERANCE if self._proven else 1)
        return risky or self.present > self.case.ceiling_mg or self.present >= self.too_much

    @property
    def _may_fall(self) -> bool:
        """For a better chance of the window alone: on a high level, or on a change that nobody has yet acted on."""
        case = self.case
        assert case.current is not None
        unanswered = any(change.at >= case.current.start for change in self._raising)
        return case.window is not None and self.best < self.present and (case.is_high(self.proof) or unanswered)

    def _fall(self) -> Choice:
        case, because = self.case, []
        lower = [daily for daily in self.safe if daily < self.present]
        one_step = [daily for daily in lower if daily >= self.present - case.step_mg]
        dose = self._best_of(one_step or lower)
        if self.present > case.ceiling_mg:
            because.append(f"The present dose is above the ceiling of {a_day(case.ceiling_mg)}.")
        if case.latest_used and self.present >= self.too_much:
            because.append(f"{the_level(case, case.latest_used)} was clearly too high, so the dose comes down.")
        if self.risk[self.present] > self.limit:
            because.append(f"On the present dose, the chance of the alert level is {percent(self.risk[self.present])}.")
        if not one_step:
            because.append(f"That calls for more than the usual largest step of {milligrams(case.step_mg)}.")
        elif self.best < dose:
            because.append(f"One step is {milligrams(case.step_mg)} at most. The dose may need to go lower still.")
        return self._answer(Kind.DECREASE, [Step(start=case.now, regimen=self.options[dose])], because)

    def _rise(self) -> Choice:
        case = self.case
        if case.current and self._good_enough:
            return self._stay([])
        if self.bars and case.current:
            return self._stay(self.bars, needs_level=True)
        reach, why = self._reach()
        steps = titration.climb(case, self.options, min(self.best, reach))
        if not steps and case.current is None:
            return withheld("This formulation cannot make the starting dose.", "Choose another formulation.")
        if not steps:
            return self._stay([why], needs_level=self.proof is None and case.window is not None)
        if case.current and case.well:
            return self._stay(["The patient is already well on this dose, so it is not raised."])
        because = self._limits_on_best() if steps[-1].regimen.daily_mg == self.best else [why]
        if self.bars:
            steps, because = steps[:1], self.bars
        elif (schedule := titration.schedule(case)) and (len(steps) > 1 or case.current is None):
            because = [f"The steps follow the schedule “{schedule.name}”, whatever the model says.", *because]
        kind = Kind.START if case.current is None else Kind.ASK if case.well is None else Kind.INCREASE
        return self._answer(kind, steps, because)

    def _reach(self) -> tuple[float, str]:
        """The highest dose that this advice may lead to, and why no higher."""
        case, ladder = self.case, titration.rungs(self.case)
        if case.window is None:
            return inf, "The next dose that can be made is more than one step away."
        if self.proof:
            further = f"The model points to {a_day(self.best)}, which the next level will test."
            return self.present + case.step_mg, f"One step is {milligrams(case.step_mg)} at most. {further}"
        if case.titrating and case.unmeasured and ladder and self.present < ladder[-1].daily_mg:
            return ladder[-1].daily_mg, f"Going above {a_day(ladder[-1].daily_mg)} takes a level first."
        if case.current is None:
            return inf, ""
        return self.present, "There is no usable recent level on this dose, and it does not rise without one."

    def _limits_on_best(self) -> list[str]:
        higher = [daily for daily in self.options if daily > self.best]
        if not higher and self.case.window:
            return [f"The ceiling is {a_day(self.case.ceiling_mg)}."]
        better = [daily for daily in higher if self.score[daily] > self.score[self.best] + AS_GOOD]
        if better and self.risk[better[0]] > self.limit:
            return [f"A higher dose would put the chance of the alert level above {self.limit:.0%}."]
        if better and better[0] >= self.too_much:
            return [f"{a_day(self.too_much)} has given too high a level before."]
        return []

    def _plan_stands(self) -> bool:
        final = self.case.planned[-1].regimen.daily_mg
        highest = max(step.regimen.daily_mg for step in self.case.planned)
        if highest <= self.present:
            return final > 0
        if self.bars or highest > min(max(self.safe), self._reach()[0]):
            return False
        quickest = titration.climb(self.case, self.options, highest)
        return titration.is_no_faster(self.case.planned, quickest, self.present)

    def _stay(self, because: list[str], *, needs_level: bool = False) -> Choice:
        case = self.case
        assert case.current is not None
        if case.is_high(case.latest) or case.is_high(self.proof):
            needs_level = True
            because = because or ["The last level was above the window, so a new one must confirm this dose."]
        elif rules.creatinine_trend(case) > 0:
            needs_level = True
            because = because or ["The creatinine has risen, so a new level must confirm this dose."]
        elif rules.is_surprisingly_low(self.proof, self.posterior):
            needs_level = True
            because = because or ["One level that is so unlike the rest does not move the dose until it is repeated."]
        elif self.proof is None and case.window:
            needs_level = True
            because = because or ["There is no usable recent level on this dose yet."]
        elif not because and self.risk[self.present] > self.limit:
            because = ["The last level on this dose was not too high, but there is little room above it."]
        elif not because and case.window:
            limits = self._limits_on_best() if self.best == self.present else []
            because = limits or ["No other dose is clearly more likely to reach the window."]
        # To stay is to resume after a pause, and to drop any steps that were planned.
        steps = [Step(start=case.now, regimen=case.current.regimen)] if case.paused or case.planned else []
        return self._answer(Kind.WAIT if needs_level else Kind.STAY, steps, because)

    def _answer(self, kind: Kind, steps: list[Step], because: list[str]) -> Choice:
        final = steps[-1].regimen if steps else self.options[self.present]
        (chances,) = chances_of(self.case, self.posterior, [final])
        return Choice(
            kind=kind,
            steps=tuple(steps),
            chances=chances,
            because=tuple(filter(None, because)),
            expires=self.case.now + STANDS_FOR,
        )
