"""How well a fit describes its data, in bins of 10 patients or more."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from farm.engine.checks.probes import probes_of
from farm.engine.checks.samples import LEAST_PATIENTS, SEED, exact, measured, of_patients, sample
from farm.engine.dataset import Dataset
from farm.engine.families import family_of
from farm.engine.model import in_class
from farm.engine.results import Fit
from farm.engine.values import Floats, Integers

SAMPLE_LEVELS, SAMPLE_ROWS, CHECK_ROWS, SIMULATIONS = 6000, 12_000, 3000, 40
MOST_BINS, BIN_LEVELS = 12, 25
PERCENTILES = (0.1, 0.5, 0.9)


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
    model, rows = fit.model, exact(data)
    if fit.suspect_sites and data.site is not None:
        rows &= ~np.isin(data.sites, fit.suspect_sites)[data.site]
    most = min(SAMPLE_LEVELS, SAMPLE_ROWS * int(rows.sum()) // max(len(data), 1))
    data = of_patients(data, sample(data, rows, most, least_patients=10 * LEAST_PATIENTS))
    if len(data.ids) < LEAST_PATIENTS:
        return Diagnostics(len(data.ids), int(exact(data).sum()))
    predictions = family_of(model).predict(model, data)
    rows = exact(data) & (predictions.population > 0) & (predictions.patient > 0)
    observed, own, patient = data.column("DV")[rows], predictions.patient[rows], data.patient[rows]
    residuals = np.log(observed / own)
    return Diagnostics(
        patients=len(data.ids),
        levels=len(observed),
        observed_by_population=_binned(predictions.population[rows], observed, patient),
        observed_by_patient=_binned(own, observed, patient),
        residual_by_prediction=_binned(own, residuals, patient),
        residual_by_time=_binned(_hours(data)[rows], residuals, patient) if "TIME" in data.columns else [],
        effects=[_spread(fit, name) for name in fit.individuals.names if name in model.random.patient.names],
        predictive_check=_predictive_check(fit, data, predictions.population),
        variation=_variation(probes_of(model).variances(model, data)),
    )


def _hours(data: Dataset) -> Floats:
    first = np.full(len(data.ids), np.inf)
    np.fmin.at(first, data.patient, data.columns["TIME"])
    hours: Floats = data.columns["TIME"] - first[data.patient]
    return hours


def _bins(x: Floats, patient: Integers) -> list[Integers]:
    """The entries of each bin. Bins are about equally full, part no equal values, and have 10 patients or more."""
    if not len(x):
        return []
    count = min(max(len(x) // BIN_LEVELS, 1), MOST_BINS)
    order = np.argsort(x, kind="stable")
    edges = np.quantile(x, np.arange(1, count) / count)
    cuts = np.unique([np.searchsorted(x[order], edges, side) for side in ("left", "right")]).astype(np.int64)
    return _merged(np.split(order, cuts), patient, len(x) // count // 2)


def _merged(parts: list[Integers], patient: Integers, least_entries: int) -> list[Integers]:
    """Each part joins the next until they are large enough. What is left at the end joins the last."""
    bins: list[Integers] = []
    held = parts[0][:0]
    for part in parts:
        held = np.concatenate([held, part])
        if len(held) >= least_entries and len(np.unique(patient[held])) >= LEAST_PATIENTS:
            bins, held = [*bins, held], held[:0]
    return [*bins[:-1], np.concatenate([bins[-1], held])] if bins else []


def _binned(x: Floats, y: Floats, patient: Integers) -> list[Bin]:
    return [_bin(x[entries], y[entries], patient[entries]) for entries in _bins(x, patient)]


def _bin(x: Floats, y: Floats, patient: Integers) -> Bin:
    """To three figures: a percentile may be one patient's value."""
    at, low, median, high = (float(f"{value:.3g}") for value in (np.median(x), *np.quantile(y, PERCENTILES)))
    return Bin(at, low, median, high, len(np.unique(patient)))


def _spread(fit: Fit, name: str) -> Spread:
    """Bars are half an SD of the estimates wide, or wider where patients are few. The outer ones hold the tails too."""
    effects, modes = fit.model.random.patient, fit.individuals.modes[:, list(fit.individuals.names).index(name)]
    shares = getattr(fit.model, "mixture", (1.0,))
    sd = float(np.sqrt(sum(share * in_class(effects.variances[name], index) for index, share in enumerate(shares))))
    modes = modes[np.isfinite(modes)]
    if not sd or len(modes) < LEAST_PATIENTS or not modes.std():
        return Spread(name, sd, None, [])
    normal = NormalDist(float(modes.mean()), float(modes.std(ddof=1)))
    edges = normal.mean + normal.stdev * np.arange(-3, 3.5, 0.5)
    counts = np.bincount(np.digitize(modes, edges[1:-1]), minlength=len(edges) - 1)
    below, cuts = np.append(0, np.cumsum(counts)), [0]
    for place in range(1, len(counts)):
        if min(below[place] - below[cuts[-1]], len(modes) - below[place]) >= LEAST_PATIENTS:
            cuts.append(place)
    chances, bars = [0.0, *map(normal.cdf, edges[1:-1].tolist()), 1.0], []
    for low, high in pairwise([*cuts, len(counts)]):
        patients = int(below[high] - below[low])
        bars.append(
            Bar(float(edges[low]), float(edges[high]), patients / len(modes), chances[high] - chances[low], patients)
        )
    return Spread(name, sd, 1 - normal.stdev / sd, bars)


def _predictive_check(fit: Fit, data: Dataset, predicted: Floats) -> list[CheckBin]:
    """A censored level counts as its limit. Doses stay as they were given, though they followed the real levels."""
    chosen = sample(data, np.ones(len(data), dtype=np.bool_), CHECK_ROWS, least_patients=10 * LEAST_PATIENTS)
    data, predicted = of_patients(data, chosen), predicted[chosen[data.patient]]
    rows, rng = np.flatnonzero(measured(data) & (predicted > 0)), np.random.default_rng(SEED)
    drawn = np.array([family_of(fit.model).simulate(fit.model, data, rng).column("DV") for _ in range(SIMULATIONS)])
    found = []
    for entries in _bins(predicted[rows], data.patient[rows]):
        own = rows[entries]
        percentiles = np.quantile(drawn[:, own], PERCENTILES, axis=1)
        low, median, high = map(tuple, np.quantile(percentiles, [0.025, 0.975], axis=1, method="weibull").T.tolist())
        found.append(CheckBin(_bin(predicted[own], data.column("DV")[own], data.patient[own]), low, median, high))
    return found


def _variation(variances: Floats) -> Variation:
    patient, site, occasion, residual = (variances / variances.sum()).tolist()
    return Variation(patient, site, occasion, residual, float(variances.sum()))
