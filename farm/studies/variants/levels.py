"""Reduces the genotyped patients' levels to Diaz's random-intercept model, with the safeguards applied once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from farm.engine.families import family_of
from farm.engine.loglinear.missed import UNTAKEN_IN_A_FIT, components
from farm.engine.loglinear.model import DOSE
from farm.engine.values import Flags, Floats, Integers
from farm.studies.baseline import Baseline, flat
from farm.studies.ratio import titrated
from farm.studies.terms import is_held, terms_of


@dataclass(frozen=True)
class Levels:
    """`patients` are codes in the data set, and every other array by patient is in their order.

    `means` has a column for each free term, then the dose's term, then the outcome; `within` is their scatter about
    those means. `dose_error` is the standard error of the dose's coefficient where that is held, and else 0.
    """

    patients: Integers
    counts: Floats
    site: Integers
    means: Floats
    within: Floats
    site_ratio: float
    dose_error: float
    missed: int


def reduce_levels(base: Baseline) -> Levels:
    """Under titration the dose follows from the patient, so its terms are held and no effect can hide in them."""
    fitted: Any = base.fit.model
    cohort, (outcome, kept) = base.cohort, _true_levels(base)
    columns = {name: cohort.values(formula) for name, formula in terms_of(fitted).items()}
    held = [name for name in columns if is_held(fitted, name) or (titrated(base.fit) and "DOSE" in fitted.reads(name))]
    outcome = outcome - sum(fitted.value(name) * columns[name] for name in held)
    free = _orthonormal(
        np.array([values[kept] for name, values in columns.items() if name not in held]), int(kept.sum())
    )
    rows = np.column_stack([free, columns.get(DOSE, 0 * outcome)[kept], outcome[kept]])
    rows[:, -2:] -= free @ (free.T @ rows[:, -2:])
    patients, first, patient, counts = np.unique(cohort.patient[kept], True, True, True)
    means = np.column_stack([np.bincount(patient, column) / counts for column in rows.T])
    centred, site = rows - means[patient], cohort.data.site
    return Levels(
        patients=patients,
        counts=counts.astype(np.float64),
        site=0 * patients if site is None or not fitted.site_variance else site[cohort.observed][kept][first],
        means=means,
        within=centred.T @ centred,
        site_ratio=fitted.site_variance / fitted.residual.log**2,
        dose_error=(flat(base.fit)[f"fixed.{DOSE}"].se or 0.0) if DOSE in held else 0.0,
        missed=int((~kept).sum()),
    )


def _orthonormal(columns: Floats, rows: int) -> Floats:
    """Of the same span, which is all that a variant's test depends on."""
    matrix = columns.reshape(len(columns), rows).T
    axes, lengths, _ = np.linalg.svd(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), full_matrices=False)
    return np.asarray(axes[:, lengths > 1e-8])


def _true_levels(base: Baseline) -> tuple[Floats, Flags]:
    """ln DV, with a censored level at its expectation; and which were more likely than not drawn with doses taken."""
    fitted: Any = base.fit.model
    cohort, missed, sd = base.cohort, fitted.fitted.missed, fitted.residual.log
    outcome, kept = np.log(cohort.outcome), np.ones(len(cohort.outcome), dtype=np.bool_)
    if not missed and not cohort.censored.any():
        return outcome, kept
    expected = np.log(family_of(fitted).predict(fitted, cohort.data).patient[cohort.observed])
    if missed:
        chance, drop, variance = components(missed, sd**2, UNTAKEN_IN_A_FIT).T[..., None]
        z = (outcome - expected + drop) / np.sqrt(variance)
        weights = np.log(chance) + np.where(cohort.censored, log_ndtr(z), -(z**2 + np.log(variance)) / 2)
        confirmed = cohort.data.columns.get("CONFIRMED", np.zeros(len(cohort.data)))[cohort.observed] == 1
        kept = confirmed | (outcome > expected) | (weights[0] > np.logaddexp.reduce(weights[1:]))
    z = (outcome - expected) / sd
    below = expected - sd * np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    return np.where(cohort.censored, below, outcome), kept
