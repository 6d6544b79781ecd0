"""Typical levels for every row of a table, and tables drawn from the model."""

from dataclasses import replace

import numpy as np

from farm.engine.dataset import Dataset, flag
from farm.engine.interface import Predictions
from farm.engine.loglinear import rows
from farm.engine.loglinear.filtering import Beliefs
from farm.engine.loglinear.histories import Histories, with_column
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.population import Population
from farm.engine.loglinear.structure import root
from farm.engine.values import Floats


def predict(model: LogLinear, data: Dataset) -> Predictions:
    """`patient` is given all of that patient's levels. Rows after the last level allow for a change, as dosing does.

    A row without a level that lacks a covariate gets NaN.
    """
    population = Population.of(model)
    histories = Histories(population, with_column(data, "DV"), certain=True)
    terms, patient = _terms(model, histories.data), histories.patient
    levels_so_far = np.cumsum(histories.used)
    ahead = ~histories.used & (levels_so_far == levels_so_far[histories.last][patient])
    states = _mean_states(histories, changes=False)[patient]
    if model.safeguards and ahead.any():
        states[ahead] = _mean_states(histories, changes=True)[patient[ahead]]
    with np.errstate(invalid="ignore"):
        typical, state_rows = histories.design(terms, patient)
        anyone = np.einsum("j,jn->n", population.values[: len(terms)], terms)
        own = typical + np.einsum("nd,nd->n", state_rows, states)
    at_site = anyone + histories.site_effects[histories.site[patient]]
    return Predictions(*(_in_source_order(histories, np.exp(values)) for values in (anyone, at_site, own)))


def simulate(model: LogLinear, design: Dataset, rng: np.random.Generator) -> Dataset:
    """New sites, patients and levels. Doses are missed as often as a fit learned. A censored row keeps its limit."""
    population = Population.of(model)
    design = with_column(design, "DV")
    histories = Histories(population, design, certain=True)
    data, patient, terms = histories.data, histories.patient, _terms(model, histories.data)
    sites = rng.normal(0, np.sqrt(model.site_variance), len(histories.site_effects))
    level = np.einsum("j,jn->n", population.values[: len(terms)], terms) + sites[histories.site[patient]]
    level += np.einsum("na,an->n", _draw_effects(histories, rng)[patient], terms[histories.varying])
    level += rng.normal(0, np.sqrt(population.residual), len(data))
    if model.safeguards and model.fitted and (missed := model.fitted.missed):
        lowered = (rng.random(len(data)) < missed.chance) & ~flag(data, "CONFIRMED")
        level -= lowered * rng.normal(missed.drop, missed.sd, len(data))
    drawn, limit = _in_source_order(histories, np.exp(level)), design.columns["DV"]
    censored = flag(design, "CENS") & (drawn < limit)
    columns = {**design.columns, "DV": np.where(censored, limit, drawn)}
    return replace(design, columns=columns | ({"CENS": censored.astype(np.float64)} if "CENS" in columns else {}))


def _draw_effects(histories: Histories, rng: np.random.Generator) -> Floats:
    """For who arrived on a dose, given that dose."""
    population, arrived = histories.population, histories.population.patient.copy()
    if population.arrival:
        arrived[0, 0] -= (population.arrival.coefficient * population.arrival.sd) ** 2
    standard = rng.standard_normal((len(histories.last), len(arrived)))
    effects = np.where(histories.arrived[:, None], standard @ root(arrived).T, standard @ root(population.patient).T)
    effects[:, 0] += population.values[-1] * histories.excess
    return effects


def _terms(model: LogLinear, data: Dataset) -> Floats:
    formulas = ["1", *model.terms.values()]
    return np.array([rows.evaluate(formula, data.columns) + np.zeros(len(data)) for formula in formulas])


def _mean_states(histories: Histories, changes: bool) -> Floats:
    def mean(batch: slice, beliefs: Beliefs) -> Floats:
        means: Floats = np.einsum("pk,pkd->pd", beliefs.weights, beliefs.means)
        return means

    return np.concatenate([histories.seen.rows[:0], *histories.in_batches(mean, changes)])


def _in_source_order(histories: Histories, values: Floats) -> Floats:
    restored = np.empty_like(values)
    restored[histories.order] = values
    return restored
