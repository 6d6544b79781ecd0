"""Tests each variant by Diaz's three criteria, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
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
from farm.studies.effects import dose_factor, size_of
from farm.studies.ratio import titrated
from farm.studies.report import SMALLEST_COUNT, Report, shown
from farm.studies.terms import Term, new_name, redundant, terms_of, with_terms
from farm.studies.variants.findings import combine_variants
from farm.studies.variants.levels import reduce_levels
from farm.studies.variants.scan import Scan
from farm.studies.variants.tally import BIN, BINS, MOST_REFITTED, STRONG, Aside, Part, Refit, Tally, Tested
from farm.tables.genotypes import Variants

MOST_UNCALLED = 0.2
# Few enough that a block's temporaries stay in the processor's cache.
BLOCK_CELLS = 400_000
COLUMN = "COPIES__"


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
        self.places = np.array([places.get(label, 0) for label in data.ids])
        self.scan, self.columns = Scan(levels), self.places[levels.patients]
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
        tally, leaders = Tally(), dict[Tested, Floats]()
        for block in self._blocks(chunks):
            more, strong = self._test(block, tally.floor)
            tally, leaders = tally + more, leaders | strong
            leaders = {one: leaders[one] for one in tally.strongest[:MOST_REFITTED] if one in leaders}
            progress(0.9 * min(tally.seen / (total or tally.seen + 100_000), 1.0), f"{tally.seen:,} variants")
        progress(0.9, "refitting the strongest")
        strongest = tuple(self._refitted(one, leaders[one]) if one in leaders else one for one in tally.strongest)
        progress(1.0, "done")
        fitted: Any = self.base.fit.model
        scale = dose_scale(fitted)
        return Part(
            part=part,
            parts=parts,
            tally=tally.model_copy(update={"strongest": strongest}),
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

    def _blocks(self, chunks: Iterable[Variants]) -> Iterator[Variants]:
        size = max(16, BLOCK_CELLS // len(self.columns))
        for chunk in chunks:
            if np.shape(chunk.dosages) != (len(chunk.names), self.width):
                raise Refusal("a chunk needs a row for each of its variants, and a column for each id")
            for rows in (slice(start, start + size) for start in range(0, len(chunk.names), size)):
                yield Variants(chunk.names[rows], np.asarray(chunk.dosages[rows]), chunk.counted[rows])

    def _test(self, block: Variants, floor: float) -> tuple[Tally, dict[Tested, Floats]]:
        """The tally, without the variants whose statistic is below `floor`; and the genotypes of the strong ones."""
        dosages = block.dosages.take(self.columns, axis=1).astype(np.float64)
        reasons, frequency = _fill(dosages)
        results = self.scan.test(dosages)
        usable = ~np.logical_or.reduce(list(reasons.values()))
        reasons["the model's terms tell already"], tested = usable & ~results.testable, usable & results.testable
        figures = {key: values for key, values in vars(results).items() if key != "testable"}
        figures |= {"p": results.p, "frequency": frequency, "counted": block.counted or [""] * len(dosages)}
        kept = {
            at: Tested(name=block.names[at], **{key: values[at] for key, values in figures.items()})
            for at in np.flatnonzero(tested & (results.statistic >= floor)).tolist()
        }
        bins = np.minimum(np.sqrt(results.statistic[tested]) / BIN, BINS - 1).astype(np.int64)
        tally = Tally(
            histogram=np.bincount(bins, minlength=BINS).tolist(),
            strongest=tuple(kept.values()),
            aside={why: Aside.of(list(compress(block.names, flags))) for why, flags in reasons.items() if flags.any()},
        )
        return tally, {one: block.dosages[at].astype(np.float64) for at, one in kept.items() if one.statistic > STRONG}

    def _refitted(self, variant: Tested, genotypes: Floats) -> Tested:
        """By the whole model, which does not take a strong variant's low levels for missed doses."""
        base, data = self.base, self.base.cohort.data
        copies = np.nan_to_num(genotypes, nan=2 * variant.frequency)[self.places[data.patient]]
        term = Term(new_name(COLUMN, base.model, []), COLUMN)
        fit = base.refit(with_terms(base.model, [term]), replace(data, columns={**data.columns, COLUMN: copies}))
        if not fit or not (size := size_of(fit, term)):
            return variant
        whole = Refit(effect=size.estimate, se=size.se, dose_factor=dose_factor(fit, term, size))
        return variant.model_copy(update={"refit": whole})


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
