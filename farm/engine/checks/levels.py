"""Each level as it would have been forecast before it was known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from farm.engine.checks.probes import probes_of
from farm.engine.checks.samples import exact, measured, sample
from farm.engine.dataset import Dataset
from farm.engine.model import Model
from farm.engine.values import Flags, Floats, Integers


@dataclass(frozen=True)
class Forecasts:
    """An entry for each level, in the order of the rows. These are patients' data: store only what is made of them.

    `patient` and `site` are the data's codes. `earlier` counts the patient's levels before this one. `day` is DAY, and
    `usual` the last level times the ratio of the doses; either is NaN where there is none. `centre` is the
    forecast's geometric mean, and `below` its chance of a lower level than was found. `site_sd` is the model's
    doubt in the site's ln level.
    """

    line: Integers
    patient: Integers
    site: Integers
    earlier: Integers
    day: Floats
    observed: Floats
    median: Floats
    low90: Floats
    high90: Floats
    centre: Floats
    below: Floats
    usual: Floats
    site_sd: Floats
    sites: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.line)

    def take(self, entries: Flags | Integers) -> Self:
        return replace(self, **{name: values[entries] for name, values in vars(self).items() if name != "sites"})


def forecast_levels(model: Model, data: Dataset, wanted: Flags | None = None, *, limit: int | None = None) -> Forecasts:
    """`wanted` flags rows. `limit` is about the most levels, of a sample of patients that no model changes.

    A censored level informs later forecasts, but has none of its own.
    """
    if wanted is not None or limit is not None:
        wanted = exact(data) if wanted is None else wanted & exact(data)
        rows = sample(data, wanted, len(data) if limit is None else limit)[data.patient]
        data, wanted = data.take(rows), wanted[rows]
    probes, wanted = probes_of(model), exact(data) if wanted is None else wanted
    seen = probes.forecast(model, data, wanted)
    kept = np.flatnonzero(wanted[seen.rows] & (seen.median > 0))
    kept = kept[np.argsort(seen.rows[kept])]
    levels, (earlier, usual) = data.take(seen.rows[kept]), _pasts(data)
    site = np.zeros_like(levels.patient) if levels.site is None else levels.site
    return Forecasts(
        line=levels.lines,
        patient=levels.patient,
        site=site,
        earlier=earlier[seen.rows[kept]],
        day=levels.columns.get("DAY", np.full(len(levels), np.nan)),
        observed=levels.column("DV"),
        median=seen.median[kept],
        low90=seen.low90[kept],
        high90=seen.high90[kept],
        centre=np.exp(seen.centre[kept]),
        below=seen.below[kept],
        usual=usual[seen.rows[kept]],
        site_sd=np.array([probes.site_sd(model, name) for name in data.sites or [""]])[site],
        sites=data.sites,
    )


def _pasts(data: Dataset) -> tuple[Integers, Floats]:
    """For each row: the number of earlier levels, and the usual rule's forecast."""
    rows = np.flatnonzero(measured(data))
    rows = rows[np.lexsort((data.columns.get("TIME", data.lines)[rows], data.patient[rows]))]
    first, places = np.diff(data.patient[rows], prepend=-1) != 0, np.arange(len(rows))
    earlier, usual = np.zeros(len(data), dtype=np.int64), np.full(len(data), np.nan)
    earlier[rows] = places - np.maximum.accumulate(places * first)
    if "DOSE" in data.columns:
        dose = np.where(data.columns["DOSE"] > 0, data.columns["DOSE"], np.nan)[rows]
        per_dose = np.where(exact(data), data.columns["DV"], np.nan)[rows] / dose
        usual[rows] = np.where(first, np.nan, np.roll(per_dose, 1) * dose)
    return earlier, usual
