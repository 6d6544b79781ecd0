"""The safeguard that keeps single bad levels out of a fit."""

from dataclasses import replace

import numpy as np

from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.population import populations, site_shifts
from farm.engine.compartmental.table import starts
from farm.engine.values import Flags, Floats

# In standard deviations of the forecast from the patient's other levels.
OUTLYING = 4.0
MISSED = -3.0


def unreachable(integrator: Integrator) -> Flags:
    """Levels 20 times above any curve that the patient could have, as when doses went unrecorded.

    Without an additive error one of them would outweigh the whole pool, so they are sought first, under a log error.
    """
    events, cohort = integrator.events, integrator.cohort
    flags = np.zeros(len(events.rows), np.bool_)
    if np.any(events.model.residual.additive or 0):
        return flags
    levels, gaps = cohort.levels.copy(), []
    levels["value"] = np.where(levels["value"] > 0, levels["value"], np.abs(levels["value"]).mean())
    lenient = replace(integrator, cohort=cohort._replace(levels=levels), method="focei")
    shifts = site_shifts(events.model, events)[None]
    for population, modes in zip(populations(events.model), integrator.no_modes(), strict=True):
        lenient.marginals(replace(population, residual={"log": np.array([0.5])}), shifts, modes)
        gaps.append(np.log(levels["value"] / lenient.levels(population, shifts, modes)))
    least, exact = np.min(gaps, axis=0), (cohort.levels["value"] > 0) & ~levels["censored"]
    flags[cohort.rows["observed"]] = exact & (least > np.log(20) + max(np.median(least), 0))
    return flags


def outlying(integrator: Integrator, left_out: Floats) -> Flags:
    """Each patient's worst level, if it is far from the others, or if it is low and its doses were not confirmed."""
    observed = integrator.cohort.rows["observed"]
    table, rows = integrator.events.table, np.flatnonzero(observed)
    lowest = np.where(table.column("CONFIRMED")[rows] == 1, -OUTLYING, MISSED)
    far = np.flatnonzero((left_out > OUTLYING) | (left_out < lowest))
    far = rows[far[np.lexsort((-np.abs(left_out[far]), table.patient[rows[far]]))]]
    flags = np.zeros_like(observed)
    flags[far[starts(table.patient[far])]] = True
    return flags  # type: ignore[no-any-return]
