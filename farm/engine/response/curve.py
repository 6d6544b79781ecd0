"""The outcome against exposure for the population as a whole, fitted and observed. No single patient shows in it."""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from farm.engine.response import hill
from farm.engine.response.optimum import Optimum
from farm.engine.response.rows import Rows
from farm.engine.response.space import STEP, Population, around
from farm.engine.values import Floats

Z95 = 1.959964
GRID = 40
DRAWS = 1024
MOST_BINS = 8
LEAST_PATIENTS = 10


def curve(optimum: Optimum, exposure: Floats, *, band: bool) -> dict[str, list[Any]]:
    """Averaged over patient effects and the rows' covariates. The band is Wald's, for a chance on the log odds."""
    space, model, grid = optimum.space, optimum.space.model, _grid(exposure)
    population = space.population(around(optimum.point))
    rows, draws = _spread_rows(optimum, population), _draws(len(space.effects))
    log_grid = np.log(np.maximum(grid, hill.NO_EXPOSURE))[:, None]

    def average(index: int) -> Floats:
        table = _without_exposure(optimum, rows, population, index)
        table = hill.shifted(model, table, draws @ (space.placement @ population.root[index]).T)
        mean: Floats = hill.expected(model, table, log_grid).mean(axis=1)
        return np.log(np.maximum(mean, 1e-12) / np.maximum(1 - mean, 1e-12)) if model.binary else mean

    middle = average(0)
    found = {"estimate": middle}
    if band:
        error = optimum.error(np.array([average(1 + place) - middle for place in range(len(space.axes))]) / STEP)
        reach = error * (Z95 if model.binary else stdtrit(_freedom(optimum), 0.975))
        found |= {"low": middle - reach, "high": middle + reach}
    lists = {key: (hill.expit(values) if model.binary else values).tolist() for key, values in found.items()}
    return {"exposure": grid.tolist(), "low": [None] * len(grid), "high": [None] * len(grid), **lists}


def bins(rows: Rows, exposure: Floats) -> dict[str, list[Any]]:
    """As many of about equal size as leave enough patients in each. Equal exposures share a bin."""
    for count in range(MOST_BINS, 0, -1):
        edges = np.quantile(exposure, np.arange(1, count) / count)
        _, place = np.unique(np.searchsorted(edges, exposure), return_inverse=True)
        members = [place == index for index in range(place.max() + 1)]
        patients = [int(np.count_nonzero(np.diff(rows.patient[own], prepend=-1))) for own in members]
        if min(patients) >= LEAST_PATIENTS:
            return {
                "exposure": [_rounded(exposure[own].mean(), 3) for own in members],
                "mean": [float(rows.outcome[own].mean()) for own in members],
                "patients": patients,
            }
    return {"exposure": [], "mean": [], "patients": []}


def _freedom(optimum: Optimum) -> int:
    """A score's variances are estimated, so its band takes Student's t."""
    space, rows = optimum.space, optimum.likelihood.rows
    return max((rows.patients if space.effects else len(rows)) - len(space.fixed_axes), 2)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _grid(exposure: Floats) -> Floats:
    ends = np.quantile(exposure, [0.02, 0.98])
    low, high = (_rounded(end, 2) for end in ends)
    if low == high:
        low, high = 0.95 * low, 1.05 * high
    return np.unique([_rounded(value, 4) for value in np.linspace(low, high, GRID)])


def _without_exposure(optimum: Optimum, rows: Rows, population: Population, index: int) -> Floats:
    model, values = optimum.space.model, {**rows.covariates, **population.fixed_at(index)}
    table = hill.typical(model, values, len(rows))
    table[:, 0] = hill.term(model, "C50", values)
    return table


def _spread_rows(optimum: Optimum, population: Population) -> Rows:
    """A row for each draw, evenly through the rows in order of their typical values."""
    rows = optimum.likelihood.rows
    order = np.lexsort(_without_exposure(optimum, rows, population, 0).T)
    return rows.take(order[(2 * np.arange(DRAWS) + 1) * len(rows) // (2 * DRAWS)])


@cache
def _draws(size: int) -> Floats:
    """A rank-1 lattice of standard normal points, which lies evenly beside the rows' order too."""
    quantiles = ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
    return quantiles[np.outer(np.arange(DRAWS), np.array([275, 421, 231])[:size]) % DRAWS]
