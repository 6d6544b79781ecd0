"""From all that is known to be ordered or reported of a drug, to the one regimen of each time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import combinations

from farm.api.fhir.items import unusable
from farm.engine.regimen import NOTHING
from farm.engine.regimen import Regimen as Pattern
from farm.engine.values import Value


class Span(Value):
    """`timed` if its source named the times of day. `part_of` names that source."""

    start: datetime
    end: datetime | None = None
    pattern: Pattern = NOTHING
    timed: bool = False
    once: bool = False
    reported: bool = False
    part_of: str = ""

    def covers(self, moment: datetime) -> bool:
        return self.start <= moment and (self.end is None or moment < self.end)

    def within(self, start: datetime | None, end: datetime | None) -> "Span":
        ends = [each for each in (self.end, end) if each]
        return self.model_copy(update={"start": max(self.start, start or self.start), "end": min(ends, default=None)})


def adds_to(one: Span, other: Span) -> bool:
    """As 100 mg in the morning does to 300 mg at night. Otherwise the later takes the place of the earlier."""
    first, second = one.pattern, other.pattern
    if one.reported != other.reported or (first.cycle_h, first.infusion_h) != (second.cycle_h, second.infusion_h):
        return False
    if one.part_of == other.part_of:
        return first.on_the_clock == second.on_the_clock
    apart = all(abs(hour - another) > 2 for hour in first.offsets_h for another in second.offsets_h)
    # A report with no end tells of one moment, and a later one tells the whole dose anew.
    return one.timed and other.timed and apart and (not one.reported or one.start == other.start)


def refuse_rivals(spans: Sequence[Span], moment: datetime | None = None) -> None:
    """Two that begin together, or that are both said to hold at the moment, may be meant as a sum or as a change."""
    for one, other in combinations(spans, 2):
        together = one.covers(moment) and other.covers(moment) if moment else one.start == other.start
        if one.part_of == other.part_of:
            together = one.covers(other.start) or other.covers(one.start)
        alike = one.pattern == other.pattern and one.part_of != other.part_of
        if together and one.reported == other.reported and not (alike or adds_to(one, other)):
            text = "two dosages of this drug hold at once, and it is not clear whether they add up."
            raise unusable(f"{text} Stop one, or give both in one resource.", "conflict")


def timeline(spans: Sequence[Span]) -> Iterator[Span]:
    """Each change, as a span that lasts until the next. Where two begin together, what was reported stands."""
    starting: dict[datetime, list[Span]] = {}
    for span in sorted(spans, key=lambda span: span.reported):
        starting.setdefault(span.start, []).append(span)
    running: list[Span] = []
    for at in sorted({*starting, *(span.end for span in spans if span.end)}):
        before = running
        refuse_rivals(starting.get(at, []))
        for span in starting.get(at, []):
            running = [*(other for other in running if adds_to(other, span)), span]
        running = [span for span in running if span.covers(at)]
        if at in starting or running != before:
            yield Span(start=at, pattern=_sum(running), reported=any(span.reported for span in running))


def _sum(spans: Sequence[Span]) -> Pattern:
    amounts: dict[float, float] = {}
    for span in spans:
        for offset, amount in zip(span.pattern.offsets_h, span.pattern.amounts_mg, strict=True):
            amounts[offset] = round(amounts.get(offset, 0.0) + amount, 6)
    if not amounts:
        return NOTHING
    offsets, like = tuple(sorted(amounts)), spans[0].pattern
    return Pattern(tuple(amounts[offset] for offset in offsets), offsets, like.cycle_h, like.infusion_h)
