"""What the checks ask of this family."""

import numpy as np

from farm.engine.checks.probes import Probes
from farm.engine.dataset import Dataset
from farm.engine.errors import ModelError
from farm.engine.loglinear import rows
from farm.engine.loglinear.filtering import Beliefs
from farm.engine.loglinear.forecasts import forecast
from farm.engine.loglinear.gaps import gaps
from farm.engine.loglinear.histories import Histories
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.population import Population, why_no_dose
from farm.engine.values import Floats


def log_doses(model: LogLinear, data: Dataset, level: float) -> Floats:
    """Without their levels, the patients begin afresh. NaN for one whose level does not follow the dose."""
    if fault := why_no_dose(model):
        raise ModelError(f"no dose can be advised: {fault}")
    histories = Histories(Population.of(model), data)
    lines, state_rows = histories.dose_lines(histories.levels.take(histories.seen.starts[1:] - 1))

    def own(batch: slice, beliefs: Beliefs) -> Floats:
        found: Floats = np.einsum("pad,pd->pa", state_rows[batch], np.einsum("pk,pkd->pd", *beliefs[:2]))
        return found

    fresh = lines - np.outer(histories.excess, [histories.population.values[-1], 0])
    at_one, slope = np.moveaxis(np.array([[fresh], [lines + np.concatenate(histories.in_batches(own))]]), -1, 0)
    doses: Floats = (np.log(level) - at_one) / np.where(slope * lines[:, 1] > 0, slope, np.nan)
    return doses


def variances(model: LogLinear, data: Dataset) -> Floats:
    """With one level an occasion, that variation is part of the residual. Missed doses are not."""
    population, data = Population.of(model), rows.carried(model, data)[0]
    terms = rows.term_values(model, data.take(rows.levels_in(data)), model.effects)
    patient = np.einsum("an,ab,bn->n", terms, population.patient, terms).mean()
    return np.array([patient, model.site_variance, 0.0, population.residual])


def site_sd(model: LogLinear, site: str) -> float:
    """A fitted site's level is known from its own patients. Any other rests on the intercept too."""
    population = Population.of(model)
    published = 0.0 if model.fitted else population.covariance[0, 0]
    return float(np.sqrt(population.site(site).variance + published))


PROBES = Probes(gaps, forecast, log_doses, variances, site_sd)
