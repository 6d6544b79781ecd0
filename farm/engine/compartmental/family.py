"""The compartmental family, behind the engine's interface."""

from functools import cache

import numpy as np

from farm.engine.compartmental.diagnostics import predict
from farm.engine.compartmental.fit import fit
from farm.engine.compartmental.model import Compartmental
from farm.engine.compartmental.posterior import PatientPosterior, can_dose
from farm.engine.compartmental.simulate import simulate
from farm.engine.dataset import Dataset
from farm.engine.interface import Family


@cache
def warm_up() -> None:
    """One small patient goes through every kernel: no model or table changes their types."""
    keys = {
        "parameters": {"CL": "1", "V": "10"},
        "residual": {"log": 0.2},
        "random": {"patient": {"variances": {"CL": 0.1}}},
    }
    model = Compartmental.model_validate(keys | {"method": "none"})
    columns = {"TIME": np.array([0.0, 1]), "AMT": np.array([10.0, 0]), "DV": np.array([np.nan, 1])}
    data = Dataset(["1"], np.zeros(2, dtype=np.int64), columns, np.arange(2))
    fit(model, data)
    PatientPosterior(model, data)


FAMILY = Family(
    layout="events",
    fit=fit,
    posterior=PatientPosterior,
    predict=predict,
    simulate=simulate,
    can_dose=can_dose,
    levels_needed=lambda model, low, high: None,
    warm_up=warm_up,
)
