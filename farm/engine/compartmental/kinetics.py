"""The closed-form kinetics, advanced event by event. Fitting, dosing and simulating all call `solve`.

Between two rows the earlier row's parameters hold. A lagged dose or an infusion waits in `pending`, and each step adds
what it delivered in that step, so that lanes with different lags need no common order of events.
"""

from typing import Any, NamedTuple

import numpy as np

from farm.engine.compartmental.lanes import (
    WIDTH,
    Lanes,
    exp_and_expm1,
    if_less,
    kernel_inline,
    kernel_inner,
    largest,
    load,
    spread,
    sqrt,
    store,
)
from farm.engine.values import Floats

PARAMETERS = 7
TWO_COMPARTMENTS, RATE_CONSTANTS, DEPOT, SOFT_LAG = 1, 2, 4, 8
# Under SOFT_LAG a dose goes in evenly from 0.9 to 1.1 of its lag, so that a level's slope in the lag has no jump.
SOFTNESS = 0.1
MAX_PENDING = 256

# `steady`: the dose has been given every `interval` for ever. `direct`: it bypasses the depot, its lag and F.
ROW = np.dtype(
    [
        *((name, np.float64) for name in ("time", "amount", "rate", "interval")),
        ("segment", np.int32),
        *((name, np.bool_) for name in ("reset", "steady", "direct", "observed")),
    ],
    align=True,
)


class Body(NamedTuple):
    """`fast` and `slow` are the rates of the two phases; one compartment has only `slow`."""

    shape: int
    volume: Lanes
    k12: Lanes
    k21: Lanes
    fast: Lanes
    slow: Lanes
    ka: Lanes


class Amounts(NamedTuple):
    depot: Lanes
    central: Lanes
    peripheral: Lanes


class Dose(NamedTuple):
    """`size` is the rate of an infusion, or else the amount."""

    start: Lanes
    end: Lanes
    size: Lanes
    infused: bool
    oral: bool


def pending_doses() -> Floats:
    return np.empty((MAX_PENDING, 4, WIDTH))


@kernel_inline
def _body(parameters: Floats, segment: int, shape: int) -> Body:
    volume = load(parameters, (segment, 1, 0))
    k10 = load(parameters, (segment, 0, 0)) / volume
    k12, k21, ka = (
        load(parameters, (segment, 2, 0)),
        load(parameters, (segment, 3, 0)),
        load(parameters, (segment, 4, 0)),
    )
    if not shape & TWO_COMPARTMENTS:
        return Body(shape, volume, k12, k21, k10, k10, ka)
    if not shape & RATE_CONSTANTS:
        k12, k21 = k12 / volume, k12 / k21
    gap = k10 + k12 - k21
    fast = (k10 + k12 + k21 + sqrt(gap * gap + 4.0 * k12 * k21)) * 0.5
    return Body(shape, volume, k12, k21, fast, k10 * k21 / fast, ka)


@kernel_inline
def _empty() -> Amounts:
    return Amounts(spread(0.0), spread(0.0), spread(0.0))


@kernel_inline
def _sum(first: Amounts, second: Amounts) -> Amounts:
    return Amounts(first.depot + second.depot, first.central + second.central, first.peripheral + second.peripheral)


@kernel_inline
def _fast_part(body: Body, central: Lanes, peripheral: Lanes) -> tuple[Lanes, Lanes]:
    """The projection on the fast phase. For the rate matrix K, g(K) x = g(slow) x + (g(fast) - g(slow)) times this."""
    share = 1.0 / (body.fast - body.slow + 1e-300)
    return (
        ((body.fast - body.k21) * central - body.k21 * peripheral) * share,
        ((body.k21 - body.slow) * peripheral - body.k12 * central) * share,
    )


@kernel_inline
def _phase(body: Body, k: Lanes, hours: Lanes, rate: Lanes, depot: Lanes, unabsorbed: Lanes) -> tuple[Lanes, Lanes]:
    """The share that a phase of rate k keeps, and what it gains from the infusion and the depot."""
    kept, change = exp_and_expm1(0.0 - k * hours)
    gained = 0.0 - rate * change / k
    if body.shape & DEPOT:
        x = (body.ka - k) * hours
        limit = kept * (1.0 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720))))))
        gained = gained + depot * body.ka * hours * if_less(x * x, 1e-4, limit, (kept - unabsorbed) / x)
    return kept, gained


@kernel_inner
def _flow(body: Body, amounts: Amounts, hours: Lanes, rate: Lanes, oral: bool) -> Amounts:
    """The amounts some hours later, under a constant input to the depot (`oral`) or the central compartment."""
    depot, unabsorbed, standing = amounts.depot, spread(0.0), spread(0.0)
    if body.shape & DEPOT:
        standing = rate / body.ka if oral else standing
        depot = depot - standing
        unabsorbed = exp_and_expm1(0.0 - body.ka * hours)[0]
    kept, gained = _phase(body, body.slow, hours, rate, depot, unabsorbed)
    central, peripheral = kept * amounts.central + gained, kept * amounts.peripheral
    if body.shape & TWO_COMPARTMENTS:
        kept_fast, gained_fast = _phase(body, body.fast, hours, rate, depot, unabsorbed)
        more = kept_fast - kept
        extra = _fast_part(body, more * amounts.central + (gained_fast - gained), more * amounts.peripheral)
        central, peripheral = central + extra[0], peripheral + extra[1]
    return Amounts(standing + depot * unabsorbed, central, peripheral)


@kernel_inline
def _bolus(amount: Lanes, oral: bool) -> Amounts:
    nothing = spread(0.0)
    return Amounts(amount, nothing, nothing) if oral else Amounts(nothing, amount, nothing)


@kernel_inner
def _delivered(body: Body, dose: Dose, since: float, until: float) -> Amounts:
    """What is left at `until` of that part of a dose which went in from `since` on."""
    end = if_less(dose.end, until, dose.end, until)
    if dose.infused:
        hours = end - if_less(dose.start, since, since, dose.start)
        given = _flow(body, _empty(), if_less(hours, 0.0, 0.0, hours), dose.size, dose.oral)
    else:
        given = _bolus(if_less(dose.start, since, 0.0, if_less(dose.start, until, dose.size, 0.0)), dose.oral)
    return _flow(body, given, until - end, spread(0.0), False)


@kernel_inline
def _accumulated(body: Body, once: Amounts, interval: float) -> Amounts:
    """The sum of `once` and of what is left of it after 1, 2, ... intervals."""
    nothing = spread(0.0)
    depot, central, peripheral = once
    if body.shape & DEPOT:
        depot = depot / (0.0 - exp_and_expm1(body.ka * -interval)[1])
        absorbed = _flow(body, _bolus(depot, True), spread(interval), nothing, False)
        central, peripheral = central + absorbed.central, peripheral + absorbed.peripheral
    slow = -1.0 / exp_and_expm1(body.slow * -interval)[1]
    if not body.shape & TWO_COMPARTMENTS:
        return Amounts(depot, slow * central, nothing)
    more = -1.0 / exp_and_expm1(body.fast * -interval)[1] - slow
    extra = _fast_part(body, more * central, more * peripheral)
    return Amounts(depot, slow * central + extra[0], slow * peripheral + extra[1])


@kernel_inline
def _dose(row: Any, parameters: Floats, shape: int) -> Dose:
    """As in NONMEM, F shortens an infusion and leaves its rate."""
    start, amount = spread(row.time), spread(row.amount)
    if not row.direct:
        start, amount = start + load(parameters, (row.segment, 5, 0)), amount * load(parameters, (row.segment, 6, 0))
    oral = shape & DEPOT != 0 and not row.direct
    if row.rate > 0:
        return Dose(start, start + amount / row.rate, spread(row.rate), True, oral)
    if shape & SOFT_LAG and largest(start) > row.time:
        half = (start - row.time) * SOFTNESS
        return Dose(start - half, start + half, amount / (2.0 * half), True, oral)
    return Dose(start, start, amount, False, oral)


@kernel_inline
def _earlier(dose: Dose, hours: float) -> Dose:
    return Dose(dose.start - hours, dose.end - hours, dose.size, dose.infused, dose.oral)


@kernel_inline
def _put(pending: Floats, slot: int, dose: Dose) -> None:
    store(pending, (slot, 0, 0), dose.start)
    store(pending, (slot, 1, 0), dose.end)
    store(pending, (slot, 2, 0), dose.size)
    pending[slot, 3, 0], pending[slot, 3, 1] = dose.infused, dose.oral


@kernel_inline
def _get(pending: Floats, slot: int) -> Dose:
    start, end, size = load(pending, (slot, 0, 0)), load(pending, (slot, 1, 0)), load(pending, (slot, 2, 0))
    return Dose(start, end, size, pending[slot, 3, 0] != 0, pending[slot, 3, 1] != 0)


@kernel_inner
def _steady_state(body: Body, row: Any, dose: Dose, pending: Floats, waiting: int) -> tuple[Amounts, int]:
    """What all the earlier doses have left. Those still in their lag or their infusion join `pending`."""
    if row.interval == 0:
        return _flow(body, _empty(), spread(1e12), spread(row.rate), dose.oral), waiting
    unfinished = (largest(dose.end) - row.time) / row.interval
    if not unfinished < MAX_PENDING - waiting - 1:
        return _bolus(spread(np.nan), False), waiting
    finished = _earlier(dose, (int(unfinished) + 1) * row.interval)
    amounts = _accumulated(body, _delivered(body, finished, -np.inf, row.time), row.interval)
    for back in range(int(unfinished)):
        earlier = _earlier(dose, (back + 1) * row.interval)
        amounts = _sum(amounts, _delivered(body, earlier, -np.inf, row.time))
        _put(pending, waiting + back, earlier)
    return amounts, waiting + int(unfinished)


@kernel_inline
def _advance(body: Body, amounts: Amounts, pending: Floats, waiting: int, since: float, until: float) -> Any:
    amounts = _flow(body, amounts, spread(until - since), spread(0.0), False)
    kept = 0
    for slot in range(waiting):
        dose = _get(pending, slot)
        amounts = _sum(amounts, _delivered(body, dose, since, until))
        if largest(dose.end) >= until:
            _put(pending, kept, dose)
            kept += 1
    return amounts, kept


@kernel_inner
def solve(rows: Any, parameters: Floats, shape: int, pending: Floats, levels: Floats, column: int) -> None:
    """Write the level at each observed row, before that row's dose, to eight columns of `levels`.

    `parameters[segment]` holds CL, V, Q or K12, V2 or K21, KA, LAG and F, each in eight lanes.
    """
    amounts, waiting, level = _empty(), int(np.int64(0)), 0
    now, segment = rows[0].time, rows[0].segment
    body = _body(parameters, segment, shape)
    for index in range(len(rows)):
        row = rows[index]
        if row.reset:
            amounts, waiting = _empty(), 0
        elif row.time > now:
            amounts, waiting = _advance(body, amounts, pending, waiting, now, row.time)
        now = row.time
        if row.segment != segment:
            segment = row.segment
            body = _body(parameters, segment, shape)
        if row.amount > 0 or row.steady:
            dose = _dose(row, parameters, shape)
            if row.steady:
                earlier, waiting = _steady_state(body, row, dose, pending, waiting)
                amounts = _sum(amounts, earlier)
        if row.observed:
            store(levels, (level, column), amounts.central / body.volume)
            level += 1
        if row.amount > 0:
            if not dose.infused and largest(dose.start) <= now:
                amounts = _sum(amounts, _bolus(dose.size, dose.oral))
            elif waiting < MAX_PENDING:
                _put(pending, waiting, dose)
                waiting += 1
            else:
                amounts = _bolus(spread(np.nan), False)
