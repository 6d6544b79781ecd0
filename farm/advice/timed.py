"""Chooses dose, interval and infusion time for a drug that is dosed from levels drawn at any time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import inf, log

import numpy as np

from farm.advice import rules, steady
from farm.advice.answer import Chances, Choice, Kind, withheld
from farm.advice.case import Case, Step
from farm.advice.onset import first_dose, in_time, infusion_times, loading_dose, moment, ordered_load, skips_a_dose
from farm.advice.words import MEASURES, SPACE, a_day, percent, sentence, unit_of
from farm.charts.figures import figure
from farm.drugs.products import single_doses
from farm.engine.interface import Measure, Posterior
from farm.engine.regimen import Regimen
from farm.engine.values import Floats

STANDS_FOR = timedelta(hours=3)
# Of regimens whose chances differ by less, the most familiar is chosen.
AS_GOOD = 0.03
AMOUNTS_TRIED = 60


@dataclass(frozen=True)
class Outlook:
    """At steady state, for each regimen: the draws of each measure, the chance of every target, and of the alert."""

    draws: dict[Measure, Floats]
    score: Floats
    risk: Floats


def outlook(
    case: Case, posterior: Posterior, regimens: Sequence[Regimen], changes: Mapping[str, float] | None
) -> Outlook:
    measures: list[Measure] = [*case.targets, "trough"]
    draws = {
        measure: in_time(posterior).forecast(regimens, measure, changes).values for measure in dict.fromkeys(measures)
    }
    met = [(draws[measure] >= low) & (draws[measure] <= high) for measure, (low, high) in case.targets.items()]
    return Outlook(draws, np.all(met, axis=0).mean(axis=1), (draws["trough"] >= case.indication.alert).mean(axis=1))


def chances_of(
    case: Case, posterior: Posterior, regimens: Sequence[Regimen], changes: Mapping[str, float] | None = None
) -> list[Chances]:
    seen = outlook(case, posterior, regimens, changes)
    return [_chances(case, seen, index) for index in range(len(regimens))]


def _chances(case: Case, seen: Outlook, index: int) -> Chances:
    draws, (low, high) = seen.draws[case.measure][index], case.targets[case.measure]
    below, above = float(np.mean(draws < low)), float(np.mean(draws > high))
    others = []
    for measure in (each for each in seen.draws if each != case.measure):
        median, lowest, highest = map(figure, np.quantile(seen.draws[measure][index], [0.5, 0.05, 0.95]).tolist())
        unit = unit_of(case.definition, measure)
        others.append(f"Expected {MEASURES[measure]}: {median}{SPACE}{unit} ({lowest} to {highest}).")
    if len(case.targets) > 1:
        others.append(f"Chance of meeting every target at once: {percent(seen.score[index])}.")
    median, low90, high90 = np.quantile(draws, [0.5, 0.05, 0.95]).tolist()
    return Chances(
        below=below,
        within=1 - below - above,
        above=above,
        alert=seen.risk[index],
        median=median,
        low90=low90,
        high90=high90,
        others=tuple(others),
    )


def regimens_at(case: Case, interval_h: float, up_to_mg: float) -> dict[float, Regimen]:
    """Each dose that can be made, infused as quickly as is allowed."""
    doses = {dose: infusion_times(case, dose, interval_h) for dose in single_doses(case.formulation, up_to_mg)[1:]}
    return {dose: Regimen((dose,), (0.0,), interval_h, times[0]) for dose, times in doses.items() if times}


def candidates(case: Case) -> list[Regimen]:
    dosing = case.definition.dosing
    if not case.definition.by_interval:
        return [regimen for daily, regimen in steady.options_for(case).items() if daily <= case.ceiling_mg]
    found = []
    for interval_h in dosing.intervals_h:
        largest = min(
            case.evaluate(dosing.max_dose_mg) if dosing.max_dose_mg else inf, case.ceiling_mg * interval_h / 24
        )
        doses = single_doses(case.formulation, largest)[1:]
        for dose in doses[:: 1 + len(doses) // AMOUNTS_TRIED]:
            found += [
                Regimen((dose,), (0.0,), interval_h, hours) for hours in infusion_times(case, dose, interval_h)[:2]
            ]
    return found


class Search:
    def __init__(self, case: Case, posterior: Posterior) -> None:
        self.case, self.posterior = case, posterior
        self.prescribed = case.planned[-1].regimen if case.planned else case.current.regimen if case.current else None
        if self.prescribed and not self.prescribed.daily_mg:
            self.prescribed = None
        self.regimens = list(dict.fromkeys([*candidates(case), *filter(None, [self.prescribed])]))
        self.seen = outlook(case, posterior, self.regimens, None) if self.regimens else None
        self.bars = list(rules.bars_to_increase(case, posterior))
        self.between_increases = timedelta(days=case.definition.dosing.step_days)
        self.too_much = rules.too_much_mg(case) or inf

    def limit_on(self, index: int) -> str:
        """The rule that forbids the regimen, if one does."""
        assert self.seen is not None
        case, daily, limit = self.case, self.regimens[index].daily_mg, self.case.definition.dosing.alert_risk
        if daily > case.ceiling_mg:
            return f"The ceiling is {a_day(case.ceiling_mg)}."
        if case.current and self.bars and daily > case.daily_mg:
            return self.bars[0]
        if daily >= self.too_much:
            return f"{a_day(self.too_much)} has given too high a level."
        if case.current and daily > case.daily_mg and case.now < case.current.start + self.between_increases:
            return f"The dose changed under {self.between_increases.days} days ago, so it does not rise yet."
        if case.current and daily > case.daily_mg + case.step_mg:
            return f"One step is {a_day(case.step_mg)} at most."
        if self.seen.risk[index] > limit:
            return f"More would put the chance of the alert level above {limit:.0%}."
        return ""

    def allowed(self) -> list[int]:
        return [index for index in range(len(self.regimens)) if not self.limit_on(index)]

    def best_of(self, indices: Sequence[int]) -> int:
        """Where the targets are out of reach, the one that comes nearest."""
        seen, case = self.seen, self.case
        assert seen is not None
        top = max(seen.score[index] for index in indices)
        near = [index for index in indices if seen.score[index] >= top - min(AS_GOOD, 0.1 * top)]
        low, high = case.targets[case.measure]
        usual_h = self.prescribed.cycle_h if self.prescribed else 24 / len(case.definition.dosing.times)

        def strangeness(index: int) -> tuple[float, ...]:
            regimen = self.regimens[index]
            off_the_day = bool(24 % regimen.cycle_h and regimen.cycle_h % 24)
            miss = abs(log(max(float(np.median(seen.draws[case.measure][index])), 1e-9) / (low * high) ** 0.5))
            return (
                0.0 if top < 0.05 else abs(log(regimen.cycle_h / usual_h)) + off_the_day,
                round(miss, 1),
                regimen.infusion_h,
                miss,
            )

        return min(near, key=strangeness)

    def choose(self) -> Choice:
        case, seen, allowed = self.case, self.seen, self.allowed()
        if not case.titrating and case.current is None:
            return withheld("The dose that the patient arrived on is not recorded.", "Record the regimen.")
        if not allowed or seen is None:
            text = "Every regular regimen risks the alert level, or breaks a limit."
            return withheld(text, "Hold the dose, and give single doses by level, with a specialist's advice.")
        chosen = self.best_of(allowed)
        own = self.regimens.index(self.prescribed) if self.prescribed else None
        if own is not None and own in allowed and seen.score[own] >= steady.GOOD_ENOUGH * seen.score[chosen] > 0:
            chosen = own
        ideal = int(np.argmax(seen.score))
        because = [self.limit_on(ideal)] if seen.score[ideal] > seen.score[chosen] + AS_GOOD else []
        if own is not None and own != chosen:
            chance, risk = percent(seen.score[own]), percent(seen.risk[own])
            because.insert(0, f"The present regimen's chance of the target is {chance}, and of the alert level {risk}.")
        return self._with_onset(self.regimens[chosen], _chances(case, seen, chosen), because)

    def _with_onset(self, regimen: Regimen, chances: Chances, because: list[str]) -> Choice:
        case, unchanged = self.case, regimen == self.prescribed
        start, hold = first_dose(case, self.posterior, regimen)
        load, gain = (None, "") if hold or self.bars else loading_dose(case, self.posterior, regimen, start)
        kind, steps = Kind.START if case.current is None else Kind.ADJUST, [Step(start=start, regimen=regimen)]
        if unchanged and case.planned and (not hold or case.planned[-1].start >= start - timedelta(hours=2)):
            kind, steps, load, hold = Kind.CONTINUE, list(case.planned), ordered_load(case), False
        elif unchanged and not (load or hold or case.paused):
            kind, steps = Kind.WAIT if case.is_high(case.latest) or self.bars else Kind.STAY, []
        elif load:
            steps = [Step(start=moment(case, start.timestamp() + 3600 * regimen.cycle_h), regimen=regimen)]
            because.append(gain)
        elif hold:
            because.append("The level has to fall first, so give no dose before then.")
        elif skips_a_dose(case, start.timestamp()) and not regimen.on_the_clock:
            because.append("Leave out the doses that are due before then.")
        # Once the old regimen has given another dose, the times here are wrong.
        due = [each.seconds for each in case.coming if each.taken and kind != Kind.CONTINUE and steps]
        expires = moment(case, min([(case.now + STANDS_FOR).timestamp(), *(seconds + 1800 for seconds in due[:1])]))
        reasons = tuple(sentence(text) for text in because if text)
        return Choice(
            kind=kind, steps=tuple(steps), load=load, hold=hold, chances=chances, because=reasons, expires=expires
        )


def choose(case: Case, posterior: Posterior) -> Choice:
    return Search(case, posterior).choose()


def alternatives(case: Case, posterior: Posterior, advised: Regimen) -> list[tuple[Regimen, Chances, float]]:
    """The advised regimen, the present one, and the best allowed at each interval, with the chance of every target."""
    search = Search(case, posterior)
    allowed, regimens, seen = search.allowed(), search.regimens, search.seen
    assert seen is not None
    shown = [regimens.index(each) for each in (advised, search.prescribed) if each in regimens]
    for interval_h in case.definition.dosing.intervals_h if case.definition.by_interval else ():
        if at_it := [index for index in allowed if regimens[index].cycle_h == interval_h]:
            shown += [best] if seen.score[best := search.best_of(at_it)] >= 0.5 * seen.score[shown[0]] else []
    if not case.definition.by_interval:
        shown += [index for index in (shown[0] - 1, shown[0] + 1) if index in allowed]
    return [(regimens[index], _chances(case, seen, index), seen.score[index]) for index in dict.fromkeys(shown)]
