"""Tests each variant by Diaz's three criteria, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.errors import ModelError, NotIdentifiable, Refusal
from farm.engine.interface import Progress, silent
from farm.engine.loglinear.exponent import dose_scale
from farm.engine.loglinear.model import DOSE, INTERCEPT
from farm.engine.model import Model
from farm.engine.values import Flags, Floats
from farm.studies.baseline import baseline, without_priors
from farm.studies.candidates import split
from farm.studies.cohort import Cohort, complete
from farm.studies.ratio import titrated
from farm.studies.report import SMALLEST_COUNT, Report, shown
from farm.studies.terms import Term, new_name, redundant, terms_of, with_terms
from farm.studies.variants.findings import combine_variants
from farm.studies.variants.levels import reduce_levels
from farm.studies.variants.scan import Results, Scan
from farm.studies.variants.tally import BIN, BINS, MOST_KEPT, MOST_NAMED, Aside, Part, Tally, Tested
from farm.tables.genotypes import Variants

MOST_UNCALLED = 0.2
# Few enough that a block's temporaries stay in the processor's cache.
BLOCK_CELLS = 250_000


def screen_variants(
    model: Model,
    data: Dataset,
    ids: Sequence[str],
    chunks: Iterable[Variants],
    *,
    adjust: Sequence[str] = (),
    alpha: float = 0.05,
    total: int | None = None,
    progress: Progress = silent,
) -> Report:
    """`ids` names the columns of every chunk, and `adjust` further covariates, such as ancestry.

    `total`, the number of variants, serves only the progress.
    """
    part = variants_part(model, data, ids, chunks, 0, 1, adjust=adjust, total=total, progress=progress)
    return combine_variants([part], alpha=alpha)


def variants_part(
    model: Model,
    data: Dataset,
    ids: Sequence[str],
    chunks: Iterable[Variants],
    part: int,
    parts: int,
    *,
    adjust: Sequence[str] = (),
    total: int | None = None,
    progress: Progress = silent,
) -> Part:
    """`chunks` holds this part's variants alone, so that no worker reads another's. `part` counts from 0."""
    progress(0.0, "fitting the model without a variant")
    return Screen(model, data, ids, adjust).run(chunks, part, parts, total=total, progress=progress)


class Screen:
    def __init__(self, model: Model, data: Dataset, ids: Sequence[str], adjust: Sequence[str] = ()) -> None:
        if not terms_of(model) or INTERCEPT not in model.random.patient.variances:
            raise ModelError(
                "the screen needs a log-linear model whose intercept varies by patient; in another model, try a"
                " variant as a candidate in the search for covariates"
            )
        places = {label: place for place, label in enumerate(ids)}
        if len(places) < len(ids):
            raise Refusal("a patient has more than one set of genotypes")
        cohort, notes = _genotyped(Cohort(data), np.array([label in places for label in data.ids]))
        model, cohort, more = _adjusted(model, cohort, adjust)
        self.base, self.width = baseline(model, cohort), len(ids)
        levels = reduce_levels(self.base)
        if np.count_nonzero(levels.counts > 1) < SMALLEST_COUNT:
            raise NotIdentifiable(f"the two variances need {SMALLEST_COUNT} genotyped patients with a second level")
        self.scan, self.columns = Scan(levels), np.array([places[data.ids[code]] for code in levels.patients])
        missed = [f"Levels left out as probably after missed doses: {shown(levels.missed)}."] if levels.missed else []
        slopes = ["Only the intercept varied by patient in the screen."] if model.random.patient.names[1:] else []
        self.notes = (*notes, *more, *self.base.notes, *missed, *slopes)

    def run(
        self,
        chunks: Iterable[Variants],
        part: int = 0,
        parts: int = 1,
        *,
        total: int | None = None,
        progress: Progress = silent,
    ) -> Part:
        tally = Tally()
        for chunk in chunks:
            tally += self.tally(chunk)
            progress(min(tally.seen / (total or tally.seen + 100_000), 1.0), f"{tally.seen:,} variants")
        progress(1.0, "done")
        fitted: Any = self.base.fit.model
        scale = dose_scale(fitted)
        return Part(
            part=part,
            parts=parts,
            tally=tally,
            patient_variance=self.scan.patient_variance,
            residual_variance=self.scan.residual_variance,
            dose_exponent=scale * fitted.value(DOSE) if scale else None,
            counts=(("Patients", len(self.columns)), ("Observations", int(self.scan.count)), *self.base.counts[2:]),
            method=self.method,
            notes=self.notes,
        )

    @property
    def method(self) -> tuple[str, ...]:
        model = self.base.model
        terms = ", ".join(formula for name, formula in terms_of(model).items() if name != INTERCEPT) or "no covariate"
        sentences = [
            f"Every fit was adjusted for {terms}. The model's priors were removed.",
            "Sites had a random effect, whose variance was held at its estimate without a variant, relative to the"
            " residual's." * bool(model.random.site.variances),
            "Levels that were more likely than not drawn after missed doses, by the fit without a variant, were left"
            " out." * model.safeguards,
            "Since titration would hide an effect in the dose, the dose's coefficient was held at its estimate under"
            " the safeguards, and its error was added to each variant's." * titrated(self.base.fit),
            "A censored level stood at its expectation without a variant." * bool(self.base.cohort.censored.any()),
        ]
        return (" ".join(filter(None, sentences)),)

    def tally(self, chunk: Variants) -> Tally:
        names, counted = np.array(chunk.names, dtype=object), chunk.counted or [""] * len(chunk.names)
        histogram, aside = np.zeros(BINS, dtype=np.int64), dict[str, Aside]()
        strongest: list[tuple[float, str, dict[str, Any]]] = []
        for rows, reasons, columns in self.blocks(chunk):
            for why, flags in reasons.items():
                if flags.any():
                    more = Aside(count=int(flags.sum()), names=tuple(sorted(names[rows][flags])[:MOST_NAMED]))
                    aside[why] = aside.get(why, Aside()) + more
            tested = ~np.logical_or.reduce(list(reasons.values()))
            bins = np.minimum(np.sqrt(columns["statistic"][tested]) / BIN, BINS - 1).astype(np.int64)
            histogram += np.bincount(bins, minlength=BINS)
            for at in np.flatnonzero(tested):
                own = {"counted": counted[rows.start + at], **{key: values[at] for key, values in columns.items()}}
                strongest.append((-round(own["statistic"], 6), names[rows][at], own))
            strongest = sorted(strongest, key=lambda one: one[:2])[:MOST_KEPT]
        kept = tuple(Tested(name=name, **own) for _, name, own in strongest)
        return Tally(histogram=histogram.tolist(), strongest=kept, aside=aside)

    def blocks(self, chunk: Variants) -> Iterator[tuple[slice, dict[str, Flags], dict[str, Any]]]:
        """Every variant's results, and for each reason those that are set aside, whose results mean nothing."""
        if np.shape(chunk.dosages) != (len(chunk.names), self.width):
            raise Refusal("a chunk needs a row for each of its variants, and a column for each id")
        size = max(16, BLOCK_CELLS // len(self.columns))
        for rows in (slice(start, start + size) for start in range(0, len(chunk.names), size)):
            dosages = np.asarray(chunk.dosages[rows]).take(self.columns, axis=1).astype(np.float64)
            reasons, frequency = _fill(dosages)
            results = self.scan.test(dosages)
            usable = ~np.logical_or.reduce(list(reasons.values()))
            reasons["the model's terms tell already"] = usable & ~results.testable
            yield rows, reasons, _columns(results, frequency=frequency)


def _columns(results: Results, **more: Any) -> dict[str, Any]:
    return {key: values for key, values in vars(results).items() if key != "testable"} | {"p": results.p} | more


def _fill(dosages: Floats) -> tuple[dict[str, Flags], Floats]:
    """Puts the variant's mean where a call is missing. Gives why some are unusable, and the frequency."""
    gaps = np.isnan(dosages)
    called = dosages.shape[1] - np.count_nonzero(gaps, axis=1)
    np.copyto(dosages, 0.0, where=gaps)
    unreadable = (dosages.min(axis=1) < 0) | (dosages.max(axis=1) > 2)
    dosages[unreadable] = 0.0
    carriers, both = (np.count_nonzero(dosages >= least, axis=1) for least in (0.5, 1.5))
    minority = called - np.max([called - carriers, carriers - both, both], axis=0)
    means = dosages.sum(axis=1) / np.maximum(called, 1)
    np.copyto(dosages, means[:, None], where=gaps)
    faults = {
        "have a cell that is no genotype": unreadable,
        f"are missing for over {MOST_UNCALLED:.0%} of the patients": called < (1 - MOST_UNCALLED) * dosages.shape[1],
        "no one carries, or that are the same in everyone": minority == 0,
        f"set fewer than {SMALLEST_COUNT} patients apart": minority < SMALLEST_COUNT,
    }
    first = np.argmax([*faults.values(), np.ones(len(dosages), dtype=np.bool_)], axis=0)
    return {why: first == at for at, why in enumerate(faults)}, means / 2


def _genotyped(cohort: Cohort, typed: Flags) -> tuple[Cohort, list[str]]:
    kept = cohort.without(~typed)
    if kept.size < SMALLEST_COUNT:
        raise NotIdentifiable(f"fewer than {SMALLEST_COUNT} patients have both levels and genotypes: ids match as text")
    return kept, [f"Patients left out for having no genotypes: {shown(cohort.size - kept.size)}."] * (
        kept.size < cohort.size
    )


def _adjusted(model: Model, cohort: Cohort, adjust: Sequence[str]) -> tuple[Model, Cohort, list[str]]:
    formulas = list(dict.fromkeys(split(text)[1] for text in adjust))
    cohort, reasons, notes = complete(cohort, formulas)
    terms: list[Term] = []
    for formula in (formula for formula in formulas if formula not in reasons):
        terms.append(Term(new_name(formula, model, terms), formula))
    idle = redundant(without_priors(with_terms(model, terms)), cohort, [term.name for term in terms])
    reasons |= {term.formula: "it never varies, or the model has it already" for term in terms if term.name in idle}
    notes += [f"The adjustment for {formula} was set aside: {why}." for formula, why in reasons.items()]
    return with_terms(model, [term for term in terms if term.name not in idle]), cohort, notes
