"""Regimens that can be made from a formulation's real strengths, and how to write them safely."""

from collections import Counter
from collections.abc import Sequence
from datetime import time
from functools import lru_cache
from itertools import combinations_with_replacement, pairwise

from farm.drugs.definition import Formulation
from farm.engine.regimen import Regimen

MAX_UNITS_AT_ONCE = 5
MAX_DOSES = 400
FINE_BELOW = 5


def hours_of(times: Sequence[time]) -> tuple[float, ...]:
    return tuple(sorted(moment.hour + moment.minute / 60 or 24.0 for moment in times))


def even_pattern(times: Sequence[time]) -> Regimen:
    return Regimen((1.0,) * len(times), hours_of(times))


@lru_cache(maxsize=256)
def _units(strengths_mg: tuple[float, ...]) -> dict[float, tuple[float, ...]]:
    """Each amount that whole tablets make, with the fewest that make it."""
    ways: dict[float, tuple[float, ...]] = {}
    for count in range(MAX_UNITS_AT_ONCE + 1):
        for tablets in combinations_with_replacement(sorted(strengths_mg, reverse=True), count):
            ways.setdefault(round(sum(tablets), 6), tablets)
    return ways


def single_doses(formulation: Formulation, up_to_mg: float) -> list[float]:
    """From nothing upwards."""
    if formulation.step_mg:
        count = int(up_to_mg / formulation.step_mg + 1e-9)
        return [round(steps * formulation.step_mg, 6) for steps in range(0, count + 1, 1 + count // MAX_DOSES)]
    return sorted(amount for amount in _units(formulation.strengths_mg) if amount <= up_to_mg)


@lru_cache(maxsize=1024)
def regimens_like(pattern: Regimen, formulation: Formulation, up_to_daily_mg: float) -> dict[float, Regimen]:
    """For each daily dose that can be made, the regimen on the pattern's times that is nearest to its split.

    A tablet more counts as much as a slightly uneven split, and where two are as good the later dose is the larger.
    """
    per_cycle = up_to_daily_mg * pattern.cycle_h / 24
    shares = [amount / sum(pattern.amounts_mg) for amount in pattern.amounts_mg]
    amounts = single_doses(formulation, per_cycle)
    splits: dict[float, tuple[float, tuple[float, ...]]] = {}
    for split in _near_splits(amounts, shares):
        total = round(sum(split), 6)
        if not 0 < total <= per_cycle + 1e-6:
            continue
        unevenness = sum(abs(amount / total - share) for amount, share in zip(split, shares, strict=True))
        unevenness += _longest_wait_h(split, pattern) / 2400
        cost = round(unevenness + 0.06 * sum(len(tablets_for(formulation, amount)) for amount in split), 6)
        splits[total] = min(splits.get(total, (cost, split)), (cost, split))
    made = (_without_empty_doses(split, pattern) for _, (_, split) in sorted(splits.items()))
    return {regimen.daily_mg: regimen for regimen in made}


def _near_splits(amounts: list[float], shares: list[float]) -> set[tuple[float, ...]]:
    """Walk up from nothing, each time raising the dose that lags most, and try each dose's neighbours on the way."""
    places, found = [0] * len(shares), set()
    while room := [index for index, place in enumerate(places) if place + 1 < len(amounts)]:
        lagging = min(reversed(room), key=lambda index: amounts[places[index] + 1] / shares[index])
        if amounts[places[lagging] + 1] / shares[lagging] > 1.25 * amounts[-1] / max(shares):
            break
        places[lagging] += 1
        for index, place in enumerate(places):
            for other in range(max(0, place - 2), min(len(amounts), place + 3)):
                found.add(tuple(amounts[other if each == index else at] for each, at in enumerate(places)))
    return found


def _longest_wait_h(split: tuple[float, ...], pattern: Regimen) -> float:
    hours = [offset for amount, offset in zip(split, pattern.offsets_h, strict=True) if amount]
    return max(later - earlier for earlier, later in pairwise([*hours, hours[0] + pattern.cycle_h]))


def _without_empty_doses(split: tuple[float, ...], pattern: Regimen) -> Regimen:
    amounts, offsets = zip(*(pair for pair in zip(split, pattern.offsets_h, strict=True) if pair[0]), strict=True)
    return Regimen(amounts, offsets, pattern.cycle_h, pattern.infusion_h)


def practical_regimens(pattern: Regimen, formulation: Formulation, up_to_daily_mg: float) -> dict[float, Regimen]:
    """Without the smallest strength, from the dose at which the next is step enough."""
    every, larger = regimens_like(pattern, formulation, up_to_daily_mg), sorted(formulation.strengths_mg)[1:]
    if not larger:
        return every
    coarse = regimens_like(pattern, formulation.model_copy(update={"strengths_mg": tuple(larger)}), up_to_daily_mg)
    fine = {daily: regimen for daily, regimen in every.items() if daily < FINE_BELOW * larger[0]}
    return fine | {daily: regimen for daily, regimen in coarse.items() if daily not in fine}


def scaled(pattern: Regimen, formulation: Formulation, daily_mg: float) -> Regimen:
    """The pattern at another daily dose: of real strengths where that can be, and else in proportion."""
    amounts = tuple(round(amount * daily_mg / pattern.daily_mg, 6) for amount in pattern.amounts_mg)
    in_proportion = Regimen(amounts, pattern.offsets_h, pattern.cycle_h, pattern.infusion_h)
    return regimens_like(pattern, formulation, daily_mg).get(daily_mg, in_proportion)


def tablets_for(formulation: Formulation, amount_mg: float) -> tuple[float, ...]:
    return _units(formulation.strengths_mg).get(amount_mg, ())


def milligrams(amount: float) -> str:
    """0.5 mg and 5 mg, never .5 or 5.0."""
    return f"{amount:,.3f}".rstrip("0").rstrip(".") + "\N{NO-BREAK SPACE}mg"


def duration(hours: float) -> str:
    return f"{hours:g}\N{NO-BREAK SPACE}h" if hours >= 1 else f"{60 * hours:.0f}\N{NO-BREAK SPACE}min"


def clock(hours: float) -> str:
    return "{:02}:{:02}".format(*divmod(round(hours * 60) % 1440, 60))


def describe(regimen: Regimen) -> str:
    if not regimen.amounts_mg:
        return "No doses"
    over = f" over {duration(regimen.infusion_h)}" if regimen.infusion_h else ""
    if not regimen.on_the_clock:
        return f"{milligrams(regimen.amounts_mg[0])}{over} every {regimen.cycle_h:g}\N{NO-BREAK SPACE}h"
    if len(set(regimen.amounts_mg)) == 1:
        doses = f"{milligrams(regimen.amounts_mg[0])} at {listed([clock(offset) for offset in regimen.offsets_h])}"
    else:
        pairs = zip(regimen.amounts_mg, regimen.offsets_h, strict=True)
        doses = listed([f"{milligrams(amount)} at {clock(offset)}" for amount, offset in pairs])
    return doses + over + ("" if regimen.cycle_h == 24 else " every other day")


def describe_units(regimen: Regimen, formulation: Formulation) -> str:
    """Which tablets make each dose that takes several."""
    parts = []
    for amount in dict.fromkeys(regimen.amounts_mg):
        if len(tablets := tablets_for(formulation, amount)) > 1:
            counts = " + ".join(f"{count} × {milligrams(each)}" for each, count in Counter(tablets).items())
            parts.append(f"{milligrams(amount)} is {counts}")
    return "; ".join(parts)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
