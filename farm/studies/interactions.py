"""The effect of each co-medication on the level, and how smoking or another factor modifies it (Diaz)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from statsmodels.stats.multitest import multipletests

from farm.engine.dataset import Dataset
from farm.engine.errors import NotIdentifiable, Refusal
from farm.engine.interface import Progress, silent
from farm.engine.model import Model
from farm.engine.results import Fit
from farm.studies.baseline import Baseline, baseline, without_priors
from farm.studies.cohort import Cohort, complete, too_thin
from farm.studies.effects import Size, dose_factor, measured, size_of
from farm.studies.parallel import in_parallel
from farm.studies.proposal import PROPOSAL, propose
from farm.studies.report import SMALLEST_COUNT, Branch, Cell, Forest, Interval, Kind, Report, Table
from farm.studies.terms import Term, main_parameter, new_name, parameters_of, redundant, with_terms

MAX_COLUMNS = 80
# The study reads a copy of each co-medication's column, and the model's own terms read 0.
COPY = "TAKES__"


@dataclass(frozen=True)
class Finding:
    """`power` takes the coefficient to the change that is reported: the level falls as clearance rises."""

    patients: int
    observations: int
    size: Size
    dose_factor: Interval | None
    power: float

    @property
    def cells(self) -> tuple[Cell, ...]:
        return (self.patients, self.observations, self.size.percent(self.power), self.dose_factor)


@dataclass(frozen=True)
class Modified:
    comedication: str
    modifier: str
    strata: tuple[Finding, Finding]
    difference: Size


def study_interactions(
    model: Model,
    data: Dataset,
    comedications: Sequence[str],
    *,
    modifiers: Sequence[str] = (),
    least_patients: int = SMALLEST_COUNT,
    alpha: float = 0.05,
    progress: Progress = silent,
) -> Report:
    """`comedications` and `modifiers` name columns of 0 and 1."""
    drugs, factors = (list(dict.fromkeys(name.upper() for name in names)) for names in (comedications, modifiers))
    _check(drugs, factors, least_patients, alpha)
    progress(0.0, "fitting the co-medications together")
    cohort, aside, notes = complete(Cohort(data), {*drugs, *factors})
    for name in (name for name in [*drugs, *factors] if name not in aside):
        if not np.isin(cohort.column(name), (0, 1)).all():
            aside[name] = "it has values other than 0 and 1"
    study = Study(model, cohort, [name for name in drugs if name not in aside], least_patients, aside)
    study.fit_together([name for name in factors if name not in aside])
    pairs = [(drug, factor) for drug in study.findings for factor in factors if factor not in aside and factor != drug]
    outcomes = in_parallel(study.modified, pairs, lambda share: progress(0.3 + 0.7 * share, "testing modification"))
    aside |= {" by ".join(pair): why for pair, why in zip(pairs, outcomes, strict=True) if isinstance(why, str)}
    progress(1.0, "done")
    return _report(study, [one for one in outcomes if isinstance(one, Modified)], alpha, notes)


def _check(drugs: list[str], factors: list[str], least_patients: int, alpha: float) -> None:
    if not drugs or len(drugs) + len(factors) > MAX_COLUMNS:
        raise Refusal(f"name at least one co-medication, and {MAX_COLUMNS} columns at most")
    if odd := [name for name in [*drugs, *factors] if not name.isidentifier() or name == "DV"]:
        raise Refusal(f"“{odd[0]}” cannot name a covariate: use letters, digits and _, and begin with a letter")
    if least_patients < SMALLEST_COUNT or not 0 < alpha < 1:
        raise Refusal(f"the least number of patients must be {SMALLEST_COUNT} or more, and the level between 0 and 1")


class Study:
    base: Baseline

    def __init__(self, model: Model, cohort: Cohort, drugs: list[str], least: int, aside: dict[str, str]) -> None:
        self.model, self.given, self.least, self.aside = model, cohort, least, aside
        thin = {name: why for name in drugs if (why := too_thin(cohort, cohort.column(name), least))}
        self.aside |= thin
        self.drugs = [name for name in drugs if name not in thin]
        # A rare co-medication is still adjusted for, where one more coefficient costs the fit nothing.
        self.rare = [] if parameters_of(model) else [name for name in thin if name not in model.columns]
        columns = dict(cohort.data.columns)
        for name in self.drugs:
            columns[COPY + name], columns[name] = columns[name], np.zeros(len(cohort.data))
        self.cohort = Cohort(replace(cohort.data, columns=columns))
        self.terms: dict[str, Term] = {}
        self.findings: dict[str, Finding] = {}

    def fit_together(self, factors: list[str]) -> None:
        for name in dict.fromkeys([*self.drugs, *self.rare, *factors]):
            self.terms[name] = self._term(self._column(name))
        plain, names = without_priors(with_terms(self.model, list(self.terms.values()))), self._names(self.terms)
        idle = redundant(plain, self.cohort, names)
        for name in [name for name, term in self.terms.items() if term.name in idle]:
            del self.terms[name]
            if name in self.drugs:
                self.aside[name] = "it cannot be told from the other co-medications and the model's terms"
        replaced = set(idle) - set(redundant(without_priors(self.model), self.given))
        fitted = partial(baseline, cohort=self.cohort, restricted=True, expected_idle=replaced)
        try:
            self.base = fitted(with_terms(self.model, list(self.terms.values())), studied=self._names(self.terms))
        except NotIdentifiable:
            self.base = fitted(self.model)
            self._add_singly()
        for name in (name for name in self.drugs if name in self.terms):
            found = self._finding(self.base.fit, self.terms[name])
            if isinstance(found, str):
                self.aside[name] = found
            else:
                self.findings[name] = found

    def _add_singly(self) -> None:
        """Finds the terms that spoil the fit of all together, and sets them aside."""
        for name, term in list(self.terms.items()):
            model = with_terms(self.base.model, [term])
            if isinstance(fit := self.base.attempt(model), str):
                self.aside.setdefault(name, fit)
                del self.terms[name]
            else:
                self.base = replace(self.base, model=model, fit=fit)

    def modified(self, pair: tuple[str, str]) -> Modified | str:
        """Two fits: with each stratum as the reference, the co-medication's own term is its effect there."""
        (drug, factor), cohort = pair, self.base.cohort
        takes, has = self._column(drug), self._column(factor)
        groups = [
            (cohort.column(takes) == taking) & (cohort.column(has) == having) for taking in (1, 0) for having in (0, 1)
        ]
        if min(map(cohort.patients, groups)) < self.least:
            return f"one of its four groups has fewer than {self.least} patients"
        strata, differences = [], []
        for group, other in zip(groups, (has, f"(1 - {has})"), strict=False):
            product = self._term(f"{takes} * {other}")
            if isinstance(fit := self.base.attempt(with_terms(self.base.model, [product])), str):
                return fit
            found, difference = self._finding(fit, self.terms[drug]), measured(fit, product)
            if isinstance(found, str) or isinstance(difference, str):
                return found if isinstance(found, str) else str(difference)
            strata.append(replace(found, patients=cohort.patients(group), observations=int(group.sum())))
            differences.append(difference)
        return Modified(drug, factor, (strata[0], strata[1]), differences[0])

    def _finding(self, fit: Fit, term: Term) -> Finding | str:
        cohort = self.base.cohort
        values = cohort.values(term.formula)
        if isinstance(size := too_thin(cohort, values, self.least) or measured(fit, term), str):
            return size
        power = -1.0 if term.parameter == "CL" else 1.0
        return Finding(cohort.patients(values == 1), int(values.sum()), size, dose_factor(fit, term, size), power)

    def _column(self, name: str) -> str:
        return COPY + name if name in self.drugs else name

    def _term(self, formula: str) -> Term:
        return Term(new_name(formula, self.model, self.terms.values()), formula, main_parameter(self.model))

    @staticmethod
    def _names(terms: dict[str, Term]) -> list[str]:
        return [term.name for term in terms.values()]


def _holm(sizes: Sequence[Size]) -> list[float]:
    return [float(p) for p in multipletests([size.p for size in sizes], method="holm")[1]] if sizes else []


def _report(study: Study, modified: list[Modified], alpha: float, notes: list[str]) -> Report:
    base, findings = study.base, study.findings
    adjusted = dict(zip(findings, _holm([found.size for found in findings.values()]), strict=True))
    tested = list(zip(modified, _holm([one.difference for one in modified]), strict=True))
    acting, differing = [name for name in findings if adjusted[name] < alpha], [one for one, p in tested if p < alpha]
    measure = {"C50": "C50", "LOGIT": "odds"}.get(main_parameter(study.model), "level")
    if known := [name for name in study.drugs if name in study.model.columns]:
        notes.append(f"The model's own terms for {', '.join(known)} were replaced by the study's.")
    proposed = _proposal(study, acting, differing)
    tables = [_effects_table(findings, adjusted, measure), *([_modification_table(tested, measure)] if tested else [])]
    return Report(
        study="interactions",
        title="Interactions with co-medications",
        summary=_summary(findings, acting, differing, measure),
        method=(_method(study, alpha), base.method, *([PROPOSAL] if proposed else [])),
        counts=(*base.counts, ("Co-medications tested", len(findings)), ("Modifications tested", len(modified))),
        tables=tuple(tables),
        plots=(_forest(findings, acting, differing, measure),) if findings else (),
        notes=(*notes, *base.notes, *(f"{name} was set aside: {why}." for name, why in sorted(study.aside.items()))),
        proposed_model=proposed,
    )


def _summary(findings: dict[str, Finding], acting: list[str], differing: list[Modified], measure: str) -> str:
    if not findings:
        return "No co-medication could be studied: the notes say why."
    changes = ", ".join(
        f"{name} ({findings[name].size.percent(findings[name].power).estimate:+.0f}%)" for name in acting
    )
    overall = (
        f"Significant changes in the {measure}: {changes}."
        if acting
        else "No co-medication has a significant overall effect."
    )
    return " ".join([overall, *(f"The effect of {one.comedication} depends on {one.modifier}." for one in differing)])


def _method(study: Study, alpha: float) -> str:
    size = {
        "": "With the coefficient b and the dose's exponent d, the effect is 100 (exp(b) - 1)% and the dose factor,"
        " which keeps the level as it was, is exp(-b/d).",
        "CL": "Each multiplies clearance by exp(b). That is also the dose factor, and the mean level at steady state"
        " changes by 100 (exp(-b) - 1)%.",
        "LOGIT": "Each multiplies the odds by exp(b). Flexible dosing confounds outcomes, so no dose factor is given.",
        "C50": "Each multiplies C50 by exp(b). Flexible dosing confounds outcomes, so no dose factor is given.",
    }[main_parameter(study.model)]
    return (
        f"The co-medications were fitted together, so each is adjusted for the others and for the model's terms. {size}"
        f" One is reported if at least {study.least} patients took it and as many did not. Modification was tested by"
        " adding one product of a co-medication and a factor at a time. Tests and 95% intervals are Wald's. Holm's"
        f" method holds the chance of any false finding to {alpha:g} among the co-medications, and again among the"
        " modifications; the intervals are not widened for it. These are associations in observed care."
    )


def _columns(measure: str) -> tuple[tuple[str, Kind], ...]:
    counts: tuple[tuple[str, Kind], ...] = (("Patients", "count"), ("Observations", "count"))
    return (
        *counts,
        (f"Change in {measure}", "percent interval"),
        ("Dose factor", "interval"),
        ("p", "p"),
        ("Holm p", "p"),
    )


def _effects_table(findings: dict[str, Finding], adjusted: dict[str, float], measure: str) -> Table:
    order = sorted(findings, key=lambda name: findings[name].size.p)
    return Table(
        title="Effects",
        caption="With 95% intervals. The counts are of those on the co-medication.",
        columns=(("Co-medication", "text"), *_columns(measure)),
        rows=tuple((name, *findings[name].cells, findings[name].size.p, adjusted[name]) for name in order),
    )


def _modification_table(tested: list[tuple[Modified, float]], measure: str) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for one, adjusted in sorted(tested, key=lambda pair: pair[0].difference.p):
        rows.append((one.comedication, f"{one.modifier} = 0", *one.strata[0].cells, None, None))
        rows.append((one.comedication, f"{one.modifier} = 1", *one.strata[1].cells, one.difference.p, adjusted))
    return Table(
        title="Modification",
        caption="The effect in each group. The p-values are for the difference between the two.",
        columns=(("Co-medication", "text"), ("Group", "text"), *_columns(measure)),
        rows=tuple(rows),
    )


def _forest(findings: dict[str, Finding], acting: list[str], differing: list[Modified], measure: str) -> Forest:
    def branch(label: str, found: Finding, filled: bool) -> Branch:
        return Branch(label=label, value=found.size.factor(found.power), filled=filled)

    branches = []
    for name in sorted(findings, key=lambda name: -findings[name].size.estimate * findings[name].power):
        branches.append(branch(name, findings[name], name in acting))
        for one in (one for one in differing if one.comedication == name):
            branches += map(
                partial(branch, filled=True), [f"{name}, {one.modifier} = {at}" for at in (0, 1)], one.strata
            )
    return Forest(
        title="Effect of each co-medication",
        caption="With 95% intervals. A filled point is significant after correction, or one of two differing groups.",
        axis=f"Factor on the {measure}",
        reference=1.0,
        branches=tuple(branches),
    )


def _proposal(study: Study, acting: list[str], differing: list[Modified]) -> str | None:
    """What was found, but for the co-medications that the model reads already."""
    model, estimates = study.model, {name: study.findings[name].size.estimate for name in acting}
    for one in differing:
        estimates[one.comedication] = one.strata[0].size.estimate
        estimates[f"{one.comedication} * {one.modifier}"] = one.difference.estimate
        if one.modifier in study.terms and (own := size_of(study.base.fit, study.terms[one.modifier])):
            estimates.setdefault(one.modifier, own.estimate)
    terms: dict[Term, float] = {}
    for formula, estimate in estimates.items():
        if formula.partition(" ")[0] not in model.columns:
            terms[Term(new_name(formula, model, terms), formula, main_parameter(model))] = estimate
    return propose(model, terms)
