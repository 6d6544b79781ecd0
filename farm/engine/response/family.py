"""The response family, behind the engine's interface."""

from functools import cache
from typing import NoReturn

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.errors import ModelError
from farm.engine.interface import Family, Progress, silent
from farm.engine.response.fit import fit
from farm.engine.response.model import Response
from farm.engine.response.predictions import predict, simulate
from farm.engine.results import Fit


@cache
def warm_up() -> None:
    """Any model will load the kernel: none changes its types."""
    model = Response.model_validate({"outcome": "binary", "parameters": {"EXPOSURE": "1", "C50": "1", "GAMMA": "1"}})
    predict(model, Dataset(["1"], np.zeros(1, dtype=np.int64), {"DV": np.ones(1)}, np.arange(1)))


def _fit(model: Response, data: Dataset, progress: Progress = silent, start: Response | None = None) -> Fit:
    progress(0.0, "loading the kernels")
    warm_up()
    return fit(model, data, progress, start)


def _posterior(model: Response, data: Dataset) -> NoReturn:
    raise ModelError("a response model shows an association, and never sets a dose")


FAMILY = Family(
    layout="levels",
    fit=_fit,
    posterior=_posterior,
    predict=predict,
    simulate=simulate,
    can_dose=lambda model: False,
    levels_needed=lambda model, low, high: None,
    warm_up=warm_up,
)
