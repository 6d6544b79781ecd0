"""Expected and simulated outcomes, at a model's own values."""

from dataclasses import replace

import numpy as np

from farm.engine.dataset import Dataset, refuse
from farm.engine.interface import Predictions
from farm.engine.response import hill
from farm.engine.response.likelihood import Likelihood
from farm.engine.response.model import Response
from farm.engine.response.rows import Rows, check_parameters, every_row, fixed_values, outcomes
from farm.engine.response.space import Space
from farm.engine.values import Floats, Integers


@np.errstate(all="ignore")
def predict(model: Response, data: Dataset) -> Predictions:
    """The chance of a yes or the mean score: with no patient effect, and with each patient's mode."""
    rows, order = every_row(model, data)
    none, modes = np.zeros((len(data.ids), 4)), np.zeros((len(data.ids), 4))
    if "DV" in data.columns and len(known := outcomes(model, data)):
        space = Space(model.model_copy(update={"method": "none"}), known)
        likelihood, point = Likelihood(space, known), np.zeros(0)
        likelihood(point)
        loadings = space.placement @ space.population(point[None]).root[0]
        modes[known.patient[known.starts[:-1]]] = likelihood.modes @ loadings.T
    population = _expected(model, rows, order, none)
    return Predictions(population, population, _expected(model, rows, order, modes))


@np.errstate(all="ignore")
def simulate(model: Response, design: Dataset, rng: np.random.Generator) -> Dataset:
    """New patients, and an outcome on every row."""
    rows, order = every_row(model, design)
    source, effects = design.take(order), model.random.patient
    for name, values in rows.covariates.items():
        refuse(source, np.isnan(values), name.upper(), "the cell is empty, and no earlier row of the patient fills it")
    check_parameters(model, rows, source)
    variances, directions = np.linalg.eigh(effects.matrix().reshape(len(effects.names), len(effects.names)))
    loadings = hill.placement(effects.names) @ (directions * np.sqrt(np.maximum(variances, 0)))
    mean = _expected(model, rows, order, rng.standard_normal((len(design.ids), len(variances))) @ loadings.T)
    drawn = rng.normal(mean, model.residual.additive) if model.residual else rng.random(len(mean)) < mean
    return replace(design, columns={**design.columns, "DV": np.asarray(drawn, dtype=np.float64)})


def _expected(model: Response, rows: Rows, order: Integers, effects: Floats) -> Floats:
    """In the table's order. `effects` has each patient's, by slot."""
    table = hill.typical(model, {**rows.covariates, **fixed_values(model)}, len(rows))
    found = np.empty(len(rows))
    found[order] = hill.expected(model, hill.shifted(model, table, effects[rows.patient]))
    return found
