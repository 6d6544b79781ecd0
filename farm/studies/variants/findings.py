"""Joins the parts of a screen, corrects for the number of variants, and writes the report."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from farm.engine.errors import Refusal
from farm.studies.effects import Size
from farm.studies.report import Branch, Cell, Forest, Report, Scatter, Table
from farm.studies.variants.tally import BIN, BINS, MOST_KEPT, MOST_REFITTED, STRONG, Part, Refit, Tally, Tested

# Strict, since a true variant fails the third criterion this often by chance.
RESIDUAL_LEVEL = 0.01
LEAST_LISTED, MOST_DRAWN = 10, 30
# With fewer variants than this, the median statistic says little.
LEAST_FOR_INFLATION, MOST_INFLATION = 1000, 1.1
# By chance the factor has this SD, over the root of the number of variants.
INFLATION_SD = 2.33
MEETS = "meets all three"


@dataclass(frozen=True)
class Judged:
    variant: Tested
    adjusted: float
    verdict: str
    refit: Refit | None

    @property
    def size(self) -> Size:
        found = self.refit or self.variant
        return Size(found.effect, found.se)


def combine_variants(parts: Iterable[Part], *, alpha: float = 0.05) -> Report:
    """In any order. A part that was delivered twice counts once."""
    if not 0 < alpha < 1:
        raise Refusal("the level must lie between 0 and 1")
    first, tally = _joined(parts)
    judged = judge(tally, alpha)
    significant, passing = [one for one in judged if one.adjusted < alpha], [o for o in judged if o.verdict == MEETS]
    listed, inflation = judged[: max(len(significant), LEAST_LISTED)], _inflation(tally)
    names = ", ".join(one.variant.name for one in passing[:10]) + (", and more" if passing[10:] else "")
    notes = [*first.notes, *_set_aside(tally)]
    if len(significant) == MOST_KEPT:
        notes.append(f"Only the strongest {MOST_KEPT:,} variants were judged, and more may be significant.")
    if inflation and inflation > max(MOST_INFLATION, 1 + 3 * INFLATION_SD / tally.tested**0.5):
        notes.append(
            "The statistics run high across all variants, as with mixed ancestry: adjust for it, and run again."
        )
    return Report(
        study="variants",
        title="Pharmacogenomic screen",
        summary=f"Of {tally.tested:,} variants tested, "
        + (f"all three criteria are met by {names}." if passing else "none meets all three criteria."),
        method=(*_method(alpha), *first.method),
        counts=(
            *first.counts,
            ("Variants tested", tally.tested),
            ("Set aside", tally.seen - tally.tested),
            ("Significant", len(significant)),
            ("Meet all three criteria", len(passing)),
            *([("Inflation factor", f"{inflation:.2f}")] if inflation else []),
        ),
        tables=(_criteria(listed, first), _effects(listed, first)) if listed else (),
        plots=(_forest(listed), _quantiles(tally, alpha)) if listed else (),
        notes=tuple(notes),
    )


def _joined(parts: Iterable[Part]) -> tuple[Part, Tally]:
    first, seen, tally = None, set(), Tally()
    for part in parts:
        first = first or part
        if (part.parts, part.counts, part.method) != (first.parts, first.counts, first.method):
            raise Refusal("the parts are not those of one screen")
        if part.part not in seen:
            seen.add(part.part)
            tally += part.tally
    if first is None or seen != set(range(first.parts)):
        raise Refusal("a part of the screen is missing")
    return first, tally


def judge(tally: Tally, alpha: float) -> list[Judged]:
    """Holm's adjustment of a p-value needs only the smaller ones and the count, so the strongest variants suffice."""
    raw = np.array([one.p for one in tally.strongest])
    adjusted = np.minimum(np.maximum.accumulate(raw * (tally.tested - np.arange(len(raw)))), 1.0)
    # A part may have refitted a variant that the whole would not have.
    return [
        Judged(one, p, _verdict(one, p, alpha), one.refit if rank < MOST_REFITTED else None)
        for rank, (one, p) in enumerate(zip(tally.strongest, adjusted.tolist(), strict=True))
    ]


def _verdict(one: Tested, adjusted: float, alpha: float) -> str:
    if adjusted >= alpha:
        return "fails 1"
    if one.p_patient >= alpha:
        return "fails 2"
    return "fails 3" if one.p_residual < RESIDUAL_LEVEL else MEETS


def _method(alpha: float) -> tuple[str, ...]:
    return (
        "Each variant was added alone, as the number of copies of an allele, to the random-intercept model of ln level,"
        " which was refitted by maximum likelihood. A missing call stood at the variant's mean. Diaz's three criteria"
        f" were: (1) the coefficient is significant by likelihood ratio, at {alpha:g} after Holm's correction for all"
        f" variants tested; (2) the variance between patients falls, one-sided at {alpha:g}; and (3) the residual"
        f" variance does not fall, one-sided at {RESIDUAL_LEVEL:g}.",
        "A fall in a variance is, to first order, a weighted sum of the falls in each patient's squared mean residual."
        " It was tested as a paired difference over patients, with its empirical standard error, so a few extreme"
        " patients cannot carry it. Intervals are not corrected, and the strongest effects tend to be overestimated.",
    )


def _set_aside(tally: Tally) -> list[str]:
    notes = []
    for why, aside in tally.aside.items():
        more = f" and {aside.count - len(aside.names):,} more" if aside.count > len(aside.names) else ""
        notes.append(f"Set aside, the variants that {why}: {', '.join(aside.names)}{more}.")
    return notes


def _criteria(listed: list[Judged], part: Part) -> Table:
    def change(after: float, before: float) -> Cell:
        return 100 * (after / before - 1) if before > 0 else None

    def row(judged: Judged) -> tuple[Cell, ...]:
        one = judged.variant
        patient = (change(one.patient_variance, part.patient_variance), one.p_patient)
        residual = (change(one.residual_variance, part.residual_variance), one.p_residual)
        return (one.name, one.p, judged.adjusted, *patient, *residual, judged.verdict)

    return Table(
        title="Criteria",
        caption=f"Every significant variant, and at least the strongest {LEAST_LISTED}. Without a variant, the"
        f" variance between patients is {part.patient_variance:.3g}, and the residual's {part.residual_variance:.3g}.",
        columns=(
            ("Variant", "text"),
            ("p", "p"),
            ("Holm p (1)", "p"),
            ("Patient variance", "percent"),
            ("p (2)", "p"),
            ("Residual variance", "percent"),
            ("p (3)", "p"),
            ("Verdict", "text"),
        ),
        rows=tuple(map(row, listed)),
    )


def _effects(listed: list[Judged], part: Part) -> Table:
    def row(judged: Judged) -> tuple[Cell, ...]:
        one, size = judged.variant, judged.size
        factor = size.factor(-1 / part.dose_exponent) if part.dose_exponent else None
        return (
            one.name,
            one.counted or "as coded",
            one.frequency,
            size.percent(),
            judged.refit.dose_factor if judged.refit else factor,
        )

    return Table(
        title="Effects",
        caption=f"Of one copy, with 95% intervals. Up to {MOST_REFITTED} variants with a statistic above {STRONG:g}"
        " were refitted with the whole model. For the others, the dose factor takes the dose's exponent as known.",
        columns=(
            ("Variant", "text"),
            ("Allele", "text"),
            ("Frequency", "number"),
            ("Change in level", "percent interval"),
            ("Dose factor", "interval"),
        ),
        rows=tuple(map(row, listed)),
    )


def _forest(listed: list[Judged]) -> Forest:
    return Forest(
        title="The strongest variants",
        caption="The effect of one copy, with its 95% interval. A filled point meets all three criteria.",
        axis="Factor on the level",
        reference=1.0,
        branches=tuple(
            Branch(
                label=one.variant.name,
                value=one.size.factor(),
                filled=one.verdict == MEETS,
            )
            for one in listed[:MOST_DRAWN]
        ),
    )


def _inflation(tally: Tally) -> float | None:
    """The median statistic over chi-squared's."""
    if tally.tested < LEAST_FOR_INFLATION:
        return None
    median = np.interp(tally.tested / 2, np.cumsum(tally.histogram), BIN * np.arange(1, BINS + 1))
    return float(median / ndtri(0.75)) ** 2


def _quantiles(tally: Tally, alpha: float) -> Scatter:
    ranks = np.unique(np.geomspace(1, tally.tested, 150).round().astype(np.int64))
    roots = BIN * (BINS - 0.5 - np.searchsorted(np.cumsum(tally.histogram[::-1]), ranks))
    exact = np.sqrt([tally.strongest[rank - 1].statistic for rank in ranks[ranks <= len(tally.strongest)]])
    roots[: len(exact)] = exact
    observed, expected = -(log_ndtr(-roots) + np.log(2)) / np.log(10), -np.log10((ranks - 0.5) / tally.tested)
    return Scatter(
        title="All p-values against chance",
        caption="Variants without an effect lie on the diagonal. If the whole cloud lies above it, suspect ancestry."
        " The red line is significance after correction.",
        x_axis="Expected -log10 p",
        y_axis="Observed -log10 p",
        points=tuple(zip(expected.round(3).tolist(), observed.round(3).tolist(), strict=True)),
        limit=float(-np.log10(alpha / tally.tested)),
    )
