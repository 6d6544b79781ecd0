"""The safeguards that keep bad records out of a fit: single levels, and whole sites."""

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


def outlying(integrator: Integrator, observed: Flags, left_out: Floats) -> Flags:
    """Each patient's worst level, if it is far from the others, or if it is low and its doses were not confirmed."""
    table, rows = integrator.events.table, np.flatnonzero(observed)
    lowest = np.where(table.column("CONFIRMED")[rows] == 1, -OUTLYING, MISSED)
    far = np.flatnonzero((left_out > OUTLYING) | (left_out < lowest))
    far = rows[far[np.lexsort((-np.abs(left_out[far]), table.patient[rows[far]]))]]
    flags = np.zeros_like(observed)
    flags[far[starts(table.patient[far])]] = True
    return flags


@np.errstate(all="ignore")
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
