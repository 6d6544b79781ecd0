"""What the checks ask of this family."""

from dataclasses import replace

import numpy as np

from farm.engine.checks.probes import Probes
from farm.engine.compartmental.diagnostics import predict, usable
from farm.engine.compartmental.events import Events, read_events
from farm.engine.compartmental.forecasts import forecast
from farm.engine.compartmental.gaps import STEP, gaps, typical_logs
from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.model import Compartmental
from farm.engine.compartmental.population import populations, site_shifts
from farm.engine.compartmental.residual import deviation
from farm.engine.dataset import Dataset
from farm.engine.values import Floats, Integers

# The mean level is taken at the steady state of this many doses a day, at the last level's covariates.
DOSES_A_DAY = 96


@np.errstate(all="ignore")
def log_doses(model: Compartmental, data: Dataset, level: float) -> Floats:
    """For the level as it was last drawn, and for the mean level or AUC. Levels are in step with the dose."""
    events = read_events(model, data)
    last = np.zeros(len(data.ids), dtype=np.int64)
    last[data.patient[events.table.source[events.measured]]] = np.flatnonzero(events.measured)
    predictions = predict(model, _with_steady_state(events, last))
    rows = np.array([events.table.source[last], len(data) + len(last) + np.arange(len(last))])
    return np.log(level / np.array([predictions.site[rows], predictions.patient[rows]]))


def _with_steady_state(events: Events, last: Integers) -> Dataset:
    """Two more rows for each patient: a reset to a steady state, and a look at it."""
    data, count, hours = events.data, len(last), 24 / DOSES_A_DAY
    rows = np.concatenate([np.arange(len(data)), np.tile(events.table.source[last], 2)])
    more = data.take(rows)
    columns = dict(more.columns) | {name: values[rows] for name, values in events.table.cells.items()}
    end = np.full(count, events.table.time.max() + 1)
    added: dict[str, tuple[Floats | float, Floats | float]] = {"TIME": (end, end + hours / 2), "EVID": (1, 2)}
    added |= {"AMT": (1, 0), "SS": (1, 0), "II": (hours, 0), "DV": (np.nan, np.nan), "CENS": (0, 0), "CMT": (0, 0)}
    added |= {"RATE": (0, 0), "ADDL": (0, 0)}
    added |= {name: (values[events.segment[last]],) * 2 for name, values in events.covariates.items() if name != "TIME"}
    for name, (dose, look) in added.items():
        columns[name][-2 * count : -count], columns[name][-count:] = dose, look
    return replace(more, columns=columns)


@np.errstate(all="ignore")
def variances(model: Compartmental, data: Dataset) -> Floats:
    """Linearised about the typical patient. The widest twentieth is left out: levels near 0 would swamp the mean."""
    events, classes = read_events(model, data), populations(model)
    integrator = Integrator(events, events.fitted_cohort(usable(events)), "focei")
    shared, shifts, shares = (
        integrator.setup.shared,
        site_shifts(model, events)[None],
        [one.share[0] for one in classes],
    )
    parts, logs = np.zeros((4, len(integrator.cohort.levels))), []
    for one, share in zip(classes, shares, strict=True):
        terms = integrator.linearised(one, shifts, integrator.no_modes()[0])
        squares = (terms[:, 2:] / terms[:, :1]) ** 2
        parts[0] += share * squares[:, :shared].sum(axis=1)
        parts[2] += share * squares[:, shared:].sum(axis=1)
        parts[3] += share * (deviation(one.error, terms[:, 0]) / (1 if one.error.log else terms[:, 0])) ** 2
        logs.append(np.log(terms[:, 0]))
    parts[0] += np.average((logs - np.average(logs, 0, shares)) ** 2, 0, shares)
    if names := model.random.site.names:
        slopes = (np.array([typical_logs(integrator, name) for name in names]) - typical_logs(integrator)) / STEP
        parts[1] = np.einsum("an,ab,bn->n", slopes, model.random.site.matrix(), slopes)
    totals = parts.sum(axis=0)
    found: Floats = parts[:, totals <= np.nanquantile(totals, 0.95, method="higher")].mean(axis=1)
    return found


def site_sd(model: Compartmental, site: str) -> float:
    """Taken as that of the ln parameters together."""
    if model.fitted and site in model.fitted.sites:
        return float(np.linalg.norm([effect.sd for effect in model.fitted.sites[site].values()]))
    stated = [
        one.prior_sd / np.max(np.abs(one.value)) for one in model.fixed.values() if one.prior_sd and one.lower == 0
    ]
    published = 0.0 if model.fitted else max(stated, default=0.0)
    return float(np.sqrt(np.trace(model.random.site.matrix()) + published**2))


PROBES = Probes(gaps, forecast, log_doses, variances, site_sd)
