"""The sigmoid, over the four slots that the kernel reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from farm.engine.expressions import parse
from farm.engine.response.model import Response
from farm.engine.values import Flags, Floats

# The first slot holds ln(EXPOSURE / C50).
SLOTS = {"EXPOSURE": 0, "C50": 0, "GAMMA": 1, "E0": 2, "LOGIT": 2, "EMAX": 3}
# Stands for an exposure of zero, whose logarithm no sum could hold.
NO_EXPOSURE = 1e-300


def parameter(model: Response, name: str, values: Mapping[str, Any]) -> Any:
    return parse(model.parameters[name])(values)


def term(model: Response, name: str, values: Mapping[str, Any]) -> Any:
    """What a parameter adds to its slot. It is not finite where the parameter is out of range."""
    value = parameter(model, name, values)
    if name == "EXPOSURE":
        return np.log(np.where(value == 0, NO_EXPOSURE, value))
    return -np.log(value) if name == "C50" else value


def typical(model: Response, values: Mapping[str, Any], count: int) -> Floats:
    """A row of slots for each of `count` rows. `values` holds their columns and the fixed effects."""
    table = np.zeros((count, 4))
    for name in model.parameters:
        table[:, SLOTS[name]] += term(model, name, values)
    return table


def multiplied(model: Response) -> Flags:
    """The slots that exp(effect) multiplies."""
    return np.array([False, True, not (model.binary or model.adds_effect("E0")), not model.adds_effect("EMAX")])


def placement(names: list[str]) -> Floats:
    """Takes the effects on these parameters to effects on the slots."""
    matrix = np.zeros((4, len(names)))
    for column, name in enumerate(names):
        matrix[SLOTS[name], column] = -1 if name == "C50" else 1
    return matrix


def shifted(model: Response, table: Floats, effects: Floats) -> Floats:
    return np.where(multiplied(model), table * np.exp(effects), table + effects)


def expit(logit: Floats) -> Floats:
    odds_against: Floats = np.exp(-np.maximum(logit, -700))
    return 1 / (1 + odds_against)


def predictor(model: Response, table: Floats, log_exposure: Any = 0.0) -> Floats:
    """The log odds of a yes, or the mean score. `log_exposure` is added to the first slot."""
    position: Floats = table[:, 1] * (table[:, 0] + log_exposure)
    return table[:, 2] + (position if model.binary else table[:, 3] * expit(position))


def expected(model: Response, table: Floats, log_exposure: Any = 0.0) -> Floats:
    """The chance of a yes, or the mean score."""
    found = predictor(model, table, log_exposure)
    return expit(found) if model.binary else found
