"""The compartmental family, behind the engine's interface."""

from functools import cache

import numpy as np

from farm.engine.compartmental.diagnostics import predict
from farm.engine.compartmental.fit import fit
from farm.engine.compartmental.model import Compartmental
from farm.engine.compartmental.posterior import PatientPosterior, can_dose
from farm.engine.compartmental.simulate import simulate
from farm.engine.dataset import Dataset
from farm.engine.interface import Family, Progress, silent
from farm.engine.results import Fit


def _trial_patient() -> tuple[Compartmental, Dataset]:
    """Any one will load the kernels: no model or table changes their types."""
    keys = {"method": "none", "parameters": {"CL": "1", "V": "10"}, "residual": {"log": 0.2}}
    columns = {"TIME": np.array([0.0, 1]), "AMT": np.array([10.0, 0]), "DV": np.array([np.nan, 1])}
    return Compartmental.model_validate(keys), Dataset(["1"], np.zeros(2, dtype=np.int64), columns, np.arange(2))


@cache
def _load_fitting_kernels() -> None:
    fit(*_trial_patient())


def _fit(model: Compartmental, data: Dataset, progress: Progress = silent, start: Compartmental | None = None) -> Fit:
    progress(0.0, "loading the kernels")
    _load_fitting_kernels()
    return fit(model, data, progress, start)


@cache
def warm_up() -> None:
    _load_fitting_kernels()
    PatientPosterior(*_trial_patient())


FAMILY = Family(
    layout="events",
    fit=_fit,
    posterior=PatientPosterior,
    predict=predict,
    simulate=simulate,
    can_dose=can_dose,
    levels_needed=lambda model, low, high: None,
    warm_up=warm_up,
)
