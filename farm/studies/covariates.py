"""The stepwise search for covariates: forward, then backward, by likelihood ratio."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.errors import Refusal
from farm.engine.interface import Progress, silent
from farm.engine.model import Model
from farm.engine.results import Fit
from farm.studies.baseline import FAILED, Baseline, baseline
from farm.studies.candidates import as_terms, places
from farm.studies.cohort import Cohort, complete, too_thin
from farm.studies.effects import Size, dose_factor, measured, size_of
from farm.studies.parallel import in_parallel
from farm.studies.proposal import PROPOSAL, propose
from farm.studies.ratio import TITRATED, Ratio, ratio, titrated
from farm.studies.report import Branch, Cell, Forest, Report, Table
from farm.studies.terms import Term, in_own_units, parameters_of, redundant, with_terms

COLLINEAR = "the model has it already, or has terms that add up to it"


def search_covariates(
    model: Model,
    data: Dataset,
    candidates: Sequence[str],
    *,
    forward: float = 0.05,
    backward: float = 0.01,
    progress: Progress = silent,
) -> Report:
    """A candidate enters at a p below `forward`, and stays at one below `backward`."""
    if not 0 < backward <= forward < 1:
        raise Refusal("the levels must lie between 0 and 1, and the backward one cannot be above the forward one")
    found = places(model, candidates)
    progress(0.0, "fitting the base model")
    cohort, reasons, notes = complete(Cohort(data), [formula for _, formula in found])
    base = baseline(model, cohort)
    terms = as_terms(model, base.cohort, [place for place in found if place[1] not in reasons])
    search = Search(base, base.fit, progress, reasons)
    search.forward(terms, forward)
    search.backward(backward)
    progress(1.0, "done")
    return _report(search, notes, len(found), forward, backward)


@dataclass(frozen=True)
class Trial:
    term: Term
    fit: Fit
    ratio: Ratio


@dataclass
class Search:
    """`fit` is always that of the base model with the `chosen` terms."""

    base: Baseline
    fit: Fit
    progress: Progress
    aside: dict[str, str]
    chosen: list[Term] = field(default_factory=list)
    steps: list[tuple[Cell, ...]] = field(default_factory=list)
    final: dict[Term, Ratio] = field(default_factory=dict)
    first: list[Trial] = field(default_factory=list)
    rounds: int = 0

    def forward(self, terms: list[Term], level: float) -> None:
        while terms:
            outcomes = in_parallel(self._added, terms, self._gauge("adding"))
            self.aside |= {term.label: why for term, why in zip(terms, outcomes, strict=True) if isinstance(why, str)}
            trials = sorted((one for one in outcomes if isinstance(one, Trial)), key=lambda one: -one.ratio.statistic)
            self.first = self.first or trials
            best = trials[0] if trials and trials[0].ratio.p < level else None
            self.steps += [self._row("Forward", one.term, one.ratio, "added" if one is best else "") for one in trials]
            if best is None:
                return
            self.chosen, self.fit, terms = [*self.chosen, best.term], best.fit, [one.term for one in trials[1:]]

    def backward(self, level: float) -> None:
        while self.chosen:
            test = partial(ratio, self.base, with_terms(self.base.model, self.chosen), self.fit)
            ratios = in_parallel(test, [[term.name] for term in self.chosen], self._gauge("removing"))
            self.final = {term: found or Ratio(0.0, 1) for term, found in zip(self.chosen, ratios, strict=True)}
            self.aside |= {term.label: FAILED for term, found in zip(self.chosen, ratios, strict=True) if not found}
            weakest = min(self.chosen, key=lambda term: self.final[term].statistic)
            gone = weakest if self.final[weakest].p >= level else None
            for term, found in self.final.items():
                self.steps.append(self._row("Backward", term, found, "removed" if term == gone else "kept"))
            if gone is None:
                return
            self.chosen.remove(gone)
            fit = self.base.refit(with_terms(self.base.model, self.chosen), start=self.fit)
            if fit is None:
                raise Refusal(f"the model did not converge once {gone.label} was removed: search without it")
            self.fit = fit

    def _added(self, term: Term) -> Trial | str:
        cohort, model = self.base.cohort, with_terms(self.base.model, [*self.chosen, term])
        values = cohort.values(term.formula)
        if why := too_thin(cohort, values):
            return why
        if term.name in redundant(model, cohort, [term.name]):
            return COLLINEAR
        if isinstance(fit := self.base.attempt(model, self.fit), str):
            return fit
        if isinstance(size := measured(fit, term, float(np.ptp(values))), str):
            return size
        found = ratio(self.base, model, fit, [term.name], self.fit)
        return Trial(term, fit, found) if found else FAILED

    def _gauge(self, doing: str) -> "partial[None]":
        """The number of steps is not known, so each takes a third of what is left."""
        self.rounds += 1
        return partial(self._advance, (2 / 3) ** (self.rounds - 1), f"step {self.rounds}: {doing} covariates")

    def _advance(self, left: float, stage: str, share: float) -> None:
        self.progress(1 - left + left * share / 3, stage)

    def _row(self, direction: str, term: Term, found: Ratio, decision: str) -> tuple[Cell, ...]:
        return (self.rounds, direction, term.label, found.statistic, found.p, decision)


def _report(search: Search, notes: list[str], candidates: int, forward: float, backward: float) -> Report:
    base, labels = search.base, ", ".join(term.label for term in search.chosen)
    sizes = {term: size for term in search.chosen if (size := size_of(search.fit, term))}
    return Report(
        study="covariates",
        title="Covariate search",
        summary=f"The search adds {labels}." if labels else "No candidate improves the model enough to be added.",
        method=(
            f"Each forward step fitted every remaining candidate and added the best if its p was below {forward:g}."
            f" Each backward step then removed the weakest of those added unless its p was below {backward:g}. The test"
            " is the likelihood ratio, against chi-squared with one degree of freedom, and all fits used the same rows."
            " The p-values are not corrected for the search, and the effects of those chosen tend to be overestimated.",
            base.method,
            *([TITRATED] if titrated(base.fit) else []),
            *([PROPOSAL] if labels else []),
        ),
        counts=(*base.counts, ("Candidates", candidates), ("Set aside", len(search.aside)), ("Added", len(sizes))),
        tables=(*([_chosen_table(search)] if sizes else []), _steps_table(search)),
        plots=tuple(plot for ratios in (True, False) if (plot := _forest(search, ratios)).branches),
        notes=(*notes, *base.notes, *(f"{name} was set aside: {why}." for name, why in search.aside.items())),
        proposed_model=propose(base.given, {term: size.estimate for term, size in sizes.items()}),
    )


def _chosen_table(search: Search) -> Table:
    def row(term: Term, size: Size) -> tuple[Cell, ...]:
        change = None if in_own_units(search.fit.model, term) else size.percent()
        return (term.label, size.interval, change, dose_factor(search.fit, term, size), search.final[term].p)

    return Table(
        title="Covariates added",
        caption="In the final model, for one unit of each term. The change is in the level, or in the named parameter.",
        columns=(
            ("Term", "text"),
            ("Coefficient", "interval"),
            ("Change", "percent interval"),
            ("Dose factor", "interval"),
            ("p", "p"),
        ),
        rows=tuple(row(term, size) for term in search.chosen if (size := size_of(search.fit, term))),
    )


def _steps_table(search: Search) -> Table:
    return Table(
        title="Steps",
        caption="The statistic is the fall in -2 log-likelihood that the term brings.",
        columns=(
            ("Step", "count"),
            ("Direction", "text"),
            ("Term", "text"),
            ("Statistic", "deviance"),
            ("p", "p"),
            ("Decision", "text"),
        ),
        rows=tuple(search.steps),
    )


def _forest(search: Search, ratios: bool) -> Forest:
    branches = []
    for trial in (one for one in search.first if in_own_units(one.fit.model, one.term) != ratios):
        values = search.base.cohort.values(trial.term.formula)
        span = 1.0 if np.isin(values, (0, 1)).all() else 2 * float(values.std())
        kept = trial.term in search.chosen
        if size := size_of(search.fit if kept else trial.fit, trial.term):
            value = size.factor(span) if ratios else Size(span * size.estimate, span * size.se).interval
            branches.append(Branch(label=trial.term.label, value=value, filled=kept))
    subject = (
        "named parameter (for LOGIT, on the odds)" if "LOGIT" in parameters_of(search.fit.model) else "named parameter"
    )
    return Forest(
        title="Effect of each candidate",
        caption="With 95% intervals, for having a flag or for two standard deviations of a quantity. Filled points are"
        " from the final model; hollow ones were not added, and are from the base model with that candidate alone.",
        axis=f"Factor on the {subject if parameters_of(search.fit.model) else 'level'}"
        if ratios
        else "Points of the score",
        reference=float(ratios),
        ratios=ratios,
        branches=tuple(branches),
    )
