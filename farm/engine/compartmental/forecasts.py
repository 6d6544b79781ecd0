"""Forecasts of measured levels, each from the patient's posterior before it."""

import numpy as np

from farm.engine.checks.probes import Foreseen
from farm.engine.compartmental.model import Compartmental
from farm.engine.compartmental.posterior import PatientPosterior
from farm.engine.dataset import Dataset
from farm.engine.values import Flags


def forecast(model: Compartmental, data: Dataset, wanted: Flags) -> Foreseen:
    found = []
    for patient in np.unique(data.patient[wanted]):
        rows = np.flatnonzero(data.patient == patient)
        row_of = dict(zip(data.lines[rows].tolist(), rows.tolist(), strict=True))
        for one in PatientPosterior(model, data.take(rows)).readings:
            found.append([row_of[one.line], one.low90, one.expected, one.high90, np.log(one.expected), one.p_lower])
    places, *columns = np.reshape(found, (-1, 6)).T
    return Foreseen(places.astype(np.int64), *columns)
