"""The log-linear family, behind the engine's interface."""

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.interface import Family
from farm.engine.loglinear.fit import fit, load_kernels
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.optimum import levels_needed
from farm.engine.loglinear.population import can_dose
from farm.engine.loglinear.posterior import PatientPosterior
from farm.engine.loglinear.predictions import predict, simulate


def warm_up() -> None:
    load_kernels(hidden_levels=True)
    model = LogLinear.model_validate({"fixed": {"intercept": 0}, "residual": {"log": 1}})
    data = Dataset(["a"], np.zeros(2, dtype=np.int64), {"DV": np.array([1.0, np.nan])}, np.arange(2))
    _ = PatientPosterior(model, data).readings


FAMILY = Family(
    layout="levels",
    fit=fit,
    posterior=PatientPosterior,
    predict=predict,
    simulate=simulate,
    can_dose=can_dose,
    levels_needed=levels_needed,
    warm_up=warm_up,
)
