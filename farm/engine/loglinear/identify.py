"""Refuses a model that the data cannot identify, with the term and the reason."""

from collections.abc import Sequence

import numpy as np

from farm.engine.errors import NotIdentifiable
from farm.engine.loglinear.likelihood import Variances, by_site
from farm.engine.loglinear.model import DOSE, INTERCEPT
from farm.engine.loglinear.pool import Pool
from farm.engine.loglinear.problem import Problem
from farm.engine.values import Floats

# The share of a column's sum of squares that the earlier columns must leave unexplained.
INDEPENDENT = 1e-10
REMEDY = "Remove it, hold its value, or give it a prior_sd"
NO_RESIDUAL = "the residual cannot be estimated: the model fits every level exactly"


def check(pool: Pool, problem: Problem) -> None:
    fixed, gram = problem.fixed, pool.sums.gram
    names = [name for name in fixed.free if name == INTERCEPT or name not in fixed.with_prior]
    unanchored = [name for name in fixed.free if name not in fixed.with_prior]
    basis = fixed.basis[:, [fixed.free.index(name) for name in names]]
    if pool.sums.count <= len(unanchored) - bool(problem.anchor.residual):
        raise NotIdentifiable(f"the levels are too few for the {len(unanchored)} coefficients and the residual")
    _check_terms(pool, gram, basis, names, "level")
    if pool.censored == pool.sums.count and (unanchored or not problem.anchor.residual):
        raise NotIdentifiable("every level is censored, so nothing says how far below their limits they lie")
    if pool.levels and 0 < pool.censored < pool.sums.count:
        exact = pool.levels.matrix[:, ~pool.levels.censored]
        _check_terms(pool, exact @ exact.T, basis, names, "level that is not censored")
    if not problem.anchor.residual:
        columns = np.column_stack([basis, fixed.offset])
        if _first_dependent(columns.T @ gram @ columns):
            raise NotIdentifiable(NO_RESIDUAL)
    basis = fixed.basis[:, [fixed.free.index(name) for name in unanchored]]
    _check_groups(pool, problem, basis)
    _check_variances(pool, problem)


def check_residual(variances: Variances) -> None:
    """After the search: a residual that vanishes beside the patient effects has no optimum."""
    if not variances.residual > 1e-14 or variances.patient(False)[0, 0] > 1e7:
        raise NotIdentifiable(NO_RESIDUAL + ", as when each patient's levels are copies of one")


def _first_dependent(gram: Floats) -> tuple[int, list[int]] | None:
    """The first column that follows from earlier ones, and those."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    unit = gram / np.outer(scale, scale)
    left = unit.copy()
    for column in range(len(gram)):
        if left[column, column] < INDEPENDENT:
            weights = np.linalg.solve(unit[:column, :column], unit[:column, column])
            return column, np.flatnonzero(np.abs(weights) > 1e-4).tolist()
        left -= np.outer(left[column], left[column]) / left[column, column]
    return None


def _check_terms(pool: Pool, gram: Floats, basis: Floats, names: Sequence[str], level: str) -> None:
    # A term that varies only by rounding counts as constant.
    varies = gram.diagonal() > 1e-26 * gram[0, 0] * pool.centres**2
    if not (found := _first_dependent(basis.T @ (gram * np.outer(varies, varies)) @ basis)):
        return
    name, others = names[found[0]], [names[at] for at in found[1] if names[at] != INTERCEPT]
    if others:
        reason = f"over every {level}, it is collinear with {', '.join(others)}"
    elif name == DOSE:
        reason = f"every {level} is at one and the same dose"
    else:
        reason = f"it has the same value for every {level}"
    raise NotIdentifiable(f"the term {name} cannot be estimated: {reason}. {REMEDY}")


def _check_groups(pool: Pool, problem: Problem, basis: Floats) -> None:
    """A variance needs more groups than the fixed effects can fit exactly."""
    sums, structure, anchor = pool.sums, problem.structure, problem.anchor

    def fitted_exactly(totals: Floats) -> bool:
        along = totals @ basis
        explained = np.trace(np.linalg.solve(basis.T @ sums.gram @ basis, along.T @ along))
        return bool(explained > (1 - 1e-9) * sums.count)

    has_intercept = (0, 0) in structure.places and 0 not in anchor.effects
    if has_intercept and pool.patients <= max(basis.shape[1], 1):
        totals = sums.by_patient[0].reshape(len(sums.gram), -1).T
        if pool.patients == 1 or fitted_exactly(totals):
            raise NotIdentifiable("the patient variance of intercept cannot be estimated: the patients are too few")
    if not structure.has_site or anchor.site:
        return
    totals = by_site(sums, sums.by_patient[0].sum(axis=2).T)
    sites, reason = np.count_nonzero(totals[:, 0]), None
    if sites == 1:
        reason = "every level is from one site"
    elif fitted_exactly(totals):
        reason = "terms that are constant within a site already tell the sites apart"
    elif sites == pool.patients and (has_intercept or sites == sums.count):
        reason = "each site has one patient"
    if reason:
        raise NotIdentifiable(f"the site variance cannot be estimated: {reason}. Remove [random.site], or give a prior")


def _check_variances(pool: Pool, problem: Problem) -> None:
    """Each variance and covariance must shape the covariance of the levels in a way of its own."""
    structure, anchor, sums = problem.structure, problem.anchor, pool.sums
    places = sorted((place for place in structure.places if not set(place) <= set(anchor.effects)), key=_plain_first)
    if not places:
        return
    size, axes = len(structure.effects), structure.basis.T
    shapes = np.array([np.outer(axes[a], axes[b]) + np.outer(axes[b], axes[a]) for a, b in places])
    own = [sums.by_patient[effect, column] for effect in range(size) for column in sums.varying]
    moments = np.reshape([np.einsum("ti,ti->", left, right) for left in own for right in own], (size,) * 4)
    gram = np.empty((len(places) + 1, len(places) + 1))
    gram[0, 0] = sums.count * (2 if anchor.residual else 1)
    gram[0, 1:] = gram[1:, 0] = np.einsum("kab,ab->k", shapes, sums.gram[np.ix_(sums.varying, sums.varying)])
    gram[1:, 1:] = np.einsum("kab,bcda,lcd->kl", shapes, moments, shapes)
    if not (found := _first_dependent(gram)):
        return
    first, second = (structure.effects[at] for at in sorted(places[found[0] - 1]))
    what = f"variance of {first}" if first == second else f"covariance of {first} and {second}"
    if sums.count == pool.patients:
        reason = "each patient has one level, so it cannot be told from the residual"
    else:
        reason = f"{second} varies too little within patients to tell it from the other variances"
    raise NotIdentifiable(f"the patient {what} cannot be estimated: {reason}. Remove it, or give a prior")


def _plain_first(place: tuple[int, int]) -> tuple[bool, int]:
    return place[0] != place[1], max(place)
