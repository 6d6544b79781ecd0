"""How well a fit describes its data, in bins of 10 patients or more."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farm.engine.checks.samples import exact, of_patients, sample
from farm.engine.dataset import Dataset
from farm.engine.families import family_of
from farm.engine.results import Fit


@dataclass(frozen=True)
class Bin:
    """At the median `x` of its levels: their 10th, 50th and 90th percentiles."""

    x: float
    low: float
    median: float
    high: float
    patients: int


@dataclass(frozen=True)
class CheckBin:
    """For each of the three percentiles, the range in which 95% of the simulated tables have it."""

    observed: Bin
    low: tuple[float, float]
    median: tuple[float, float]
    high: tuple[float, float]


@dataclass(frozen=True)
class Bar:
    """The share of patients from `low` to `high`, and the share that a normal distribution of their SD has there."""

    low: float
    high: float
    share: float
    expected: float
    patients: int


@dataclass(frozen=True)
class Spread:
    """Of one patient effect. `sd` is the model's; `shrinkage` is 1 less the SD of the estimates over it."""

    name: str
    sd: float
    shrinkage: float | None
    bars: Sequence[Bar]


@dataclass(frozen=True)
class Variation:
    """Shares, which add up to 1, of `variance`: that of ln level at a given dose and given covariates."""

    patient: float
    site: float
    occasion: float
    residual: float
    variance: float


@dataclass(frozen=True)
class Diagnostics:
    """`patients` and `levels` are those looked at. Residuals are ln(level / the patient's prediction).

    Time is in hours since the patient's first row. The predictive check is against the population's prediction.
    A series is empty where there are too few patients.
    """

    patients: int
    levels: int
    observed_by_population: Sequence[Bin] = ()
    observed_by_patient: Sequence[Bin] = ()
    residual_by_prediction: Sequence[Bin] = ()
    residual_by_time: Sequence[Bin] = ()
    effects: Sequence[Spread] = ()
    predictive_check: Sequence[CheckBin] = ()
    variation: Variation | None = None


def diagnose(fit: Fit, data: Dataset) -> Diagnostics:
    """`data` may still hold the sites that the fit left out."""
    data = of_patients(data, sample(data, exact(data), 5000))
    rows, predicted = exact(data), family_of(fit.model).predict(fit.model, data).population
    low, median, high = np.quantile(data.column("DV")[rows], [0.1, 0.5, 0.9]).tolist()
    whole = Bin(float(np.median(predicted[rows])), low, median, high, len(data.ids))
    return Diagnostics(len(data.ids), int(rows.sum()), [whole] if whole.patients >= 10 else [])
