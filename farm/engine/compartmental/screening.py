"""The safeguards that keep bad records out of a fit: single levels, and whole sites."""

from dataclasses import replace

import numpy as np

from farm.engine.compartmental.integrator import Integrator
from farm.engine.compartmental.population import populations, site_shifts
from farm.engine.compartmental.table import starts
from farm.engine.values import Flags, Floats

# In standard deviations of the forecast from the patient's other levels.
OUTLYING = 4.0
MISSED = -3.0
# A site is suspect when its levels are off by this factor, and by this many of its standard errors.
SITE_FACTOR = 1.8
SITE_ERRORS = 4.0
SITE_PATIENTS = 5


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


def suspect_sites(integrator: Integrator) -> list[int]:
    """Those whose patients' levels, over the published model's, stand far from the median site's.

    The published model casts a vote of its own where the sites are even in number, and judges a lone pair.
    """
    events, cohort = integrator.events, integrator.cohort
    if len(events.data.sites) < 2:
        return []
    shifts, modes = 0 * site_shifts(events.model, events)[None], integrator.no_modes()[0]
    predicted = sum(one.share * integrator.levels(one, shifts, modes) for one in populations(events.model))
    ratios = np.log(cohort.levels["value"] / predicted)
    valid = np.isfinite(ratios) & ~cohort.levels["censored"]
    first = cohort.patients["level"]
    means = np.add.reduceat(np.where(valid, ratios, 0), first) / np.add.reduceat(valid, first)
    site, means = cohort.patients["site"][np.isfinite(means)], means[np.isfinite(means)]
    order = np.argsort(site, kind="stable")
    sites, openers, counts = np.unique(site[order], return_index=True, return_counts=True)
    if len(sites) < 2 or not (counts >= SITE_PATIENTS).any():
        return []
    centres = np.array([np.median(group) for group in np.split(means[order], openers[1:])])
    scatter = max(1.4826 * float(np.median(np.abs(means[order] - centres.repeat(counts)))), 0.2)
    voters = centres[counts >= SITE_PATIENTS]
    usual = np.median(np.append(voters, 0) if len(voters) % 2 == 0 else voters)
    # The median of n values has a standard error of about 1.25 SD / sqrt(n).
    limit = np.maximum(np.log(SITE_FACTOR), SITE_ERRORS * 1.25 * scatter / np.sqrt(counts))
    return sites[np.abs(centres - usual) > limit].tolist()  # type: ignore[no-any-return]
