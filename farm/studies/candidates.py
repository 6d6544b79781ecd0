"""Reads the covariates to try: `WT`, an expression such as `AGE > 65`, or either on one parameter, as `CL:WT`."""

from collections.abc import Sequence

import numpy as np

from farm.engine.errors import ModelError
from farm.engine.expressions import parse
from farm.engine.model import Model
from farm.studies.cohort import Cohort
from farm.studies.terms import Term, main_parameter, new_name, parameters_of

MAX_CANDIDATES = 200


def split(candidate: str) -> tuple[str, str]:
    """The parameter, which may be empty, and the formula."""
    parameter, _, formula = (part.strip() for part in candidate.rpartition(":"))
    names = {name.upper() for name in parse(formula).names}
    if "DV" in names or not names:
        raise ModelError(f"the candidate “{candidate}” must read a column, and cannot read DV")
    return parameter.upper(), formula.upper() if formula.isidentifier() else " ".join(formula.split())


def columns_in(candidates: Sequence[str]) -> list[str]:
    return sorted({name.upper() for candidate in candidates for name in parse(split(candidate)[1]).names})


def places(model: Model, candidates: Sequence[str]) -> list[tuple[str, str]]:
    """A candidate that names no parameter is tried on each that varies by patient."""
    if not 0 < len(candidates) <= MAX_CANDIDATES:
        raise ModelError(f"a search takes from 1 to {MAX_CANDIDATES} candidates")
    known = parameters_of(model)
    usual = [name for name in model.random.patient.names if name in known] or [main_parameter(model)]
    found = []
    for parameter, formula in map(split, candidates):
        if parameter and parameter not in known:
            raise ModelError(f"the candidate {parameter}:{formula} names no parameter of this model")
        if shadowed := sorted(parse(formula).names & set(model.fixed) if known else ()):
            raise ModelError(f"the candidate {formula} reads {shadowed[0]}, a fixed effect: write a column in capitals")
        found += [(name, formula) for name in ([parameter] if parameter else usual)]
    return list(dict.fromkeys(found))


def as_terms(model: Model, cohort: Cohort, found: Sequence[tuple[str, str]]) -> list[Term]:
    terms: list[Term] = []
    for parameter, formula in found:
        shaped = _shaped(cohort, formula) if formula.isidentifier() else formula
        terms.append(Term(new_name(f"{parameter} {formula}", model, terms), shaped, parameter))
    return terms


def _shaped(cohort: Cohort, column: str) -> str:
    """A flag as it is, a positive quantity as a power, and any other as a line; about the median, rounded."""
    values = cohort.column(column)
    if np.isin(values, (0, 1)).all():
        return column
    centre = float(f"{np.median(values):.2g}")
    if values.min() > 0:
        return f"log({column} / {centre:g})"
    return f"{column} {'-' if centre > 0 else '+'} {abs(centre):g}" if centre else column
