"""Finds the sites whose levels cannot be pooled with the others'."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from farm.engine.checks.samples import exact
from farm.engine.dataset import Dataset
from farm.engine.model import Model
from farm.engine.results import Suspect


@dataclass(frozen=True)
class Screening:
    """`notes` say what could not be told."""

    suspects: Sequence[Suspect] = ()
    notes: Sequence[str] = ()


def screen_sites(model: Model, data: Dataset) -> Sequence[Suspect]:
    return screen(model, data).suspects


def screen(model: Model, data: Dataset) -> Screening:
    """Finds nothing without the safeguards."""
    if not model.safeguards or model.family != "loglinear" or data.site is None or "DOSE" not in data.columns:
        return Screening()
    rows = exact(data) & (data.columns["DOSE"] > 0)
    ratios, site = data.columns["DV"][rows] / data.columns["DOSE"][rows], data.site[rows]
    medians = {data.sites[code]: np.median(ratios[site == code]) for code in np.flatnonzero(np.bincount(site) >= 30)}
    factors = {name: float(own / np.median(list(medians.values()))) for name, own in medians.items()}
    far = {name: factor for name, factor in factors.items() if len(factors) > 2 and not 0.5 < factor < 2}
    return Screening(
        [Suspect(name, f, "unknown", f"Its levels are {f:.3g} times the others'.") for name, f in far.items()]
    )


def without_sites(data: Dataset, names: Collection[str]) -> Dataset:
    if data.site is None or not names:
        return data
    return data.take(np.flatnonzero(np.array([name not in names for name in data.sites])[data.site]))
