"""How the terms depend on the dose. Dosing needs each to be a straight line in ln DOSE."""

from functools import lru_cache

import numpy as np

from farm.engine.expressions import parse
from farm.engine.loglinear.model import DOSE, LogLinear
from farm.engine.loglinear.rows import evaluate

LOG_DOSES = np.log([1e-3, 1.0, 7.0, 300.0, 1e5])
COVARIATES = np.array([0.0, 0.6, 1.0, 2.0, 45.0, 130.0, 3000.0])


@lru_cache(maxsize=1024)
def slopes_in_log_dose(formula: str) -> tuple[float, ...] | None:
    """The term's slope at several values of the other columns, or None if it bends."""
    names = sorted(name.upper() for name in parse(formula).names)
    columns = {name: COVARIATES[:, None] * (1 + place / 7) for place, name in enumerate(names)}
    values = evaluate(formula, columns | {"DOSE": np.exp(LOG_DOSES)}) + np.zeros((len(COVARIATES), len(LOG_DOSES)))
    slopes = np.diff(values[np.isfinite(values).all(axis=1)]) / np.diff(LOG_DOSES)
    if not len(slopes) or not np.allclose(slopes, slopes[:, :1], rtol=1e-8, atol=1e-10):
        return None
    return tuple(slopes[:, 0].tolist())


def dose_scale(model: LogLinear) -> float | None:
    """The dose term's rise for each unit of ln DOSE: 1 for log(DOSE). None if it has no one such number."""
    if DOSE not in model.terms:
        return None
    if "DOSE" not in model.reads(DOSE):
        # Another column holds the dose, or its logarithm. The term is then taken as ln dose.
        return 1.0
    slopes = slopes_in_log_dose(model.terms[DOSE])
    return slopes[0] if slopes and slopes[0] and np.allclose(slopes, slopes[0]) else None
