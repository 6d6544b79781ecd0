"""How far a new model would move doses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from farm.engine.checks.samples import exact, of_patients, rounded, sample
from farm.engine.dataset import Dataset
from farm.engine.families import family_of
from farm.engine.model import Model


@dataclass(frozen=True)
class Group:
    """New dose over old, as geometric means: for a patient with no level yet, and for the pool's own given theirs.

    `name` is the site or the column, and `label` says who they are. `patients` is rounded to tens, None for 1 to 9.
    `own_patients` is None with fewer than 10. `change` is the larger move: 0.25 for a ratio of 1.25 or of 1/1.25.
    """

    kind: Literal["all", "site", "column", "history"]
    name: str
    label: str
    patients: int | None
    new_patients: float | None
    own_patients: float | None
    change: float


@dataclass(frozen=True)
class Band:
    """The pool's patients whose dose would change by `low` to `high` (-0.1 is 10% less; None is no limit)."""

    low: float | None
    high: float | None
    patients: int | None


@dataclass(frozen=True)
class Shift:
    """`worst` is the group, `overall` included, with the largest `change`: the one to hold against a limit."""

    overall: Group
    groups: Sequence[Group]
    worst: Group
    bands: Sequence[Band]


def dose_shift(old: Model, new: Model, data: Dataset, *, level: float | None = None) -> Shift:
    """Of the dose that gives `level`, such as the window's centre. By default that is the pool's median level."""
    patients = len(np.unique(data.patient))
    data = of_patients(data, sample(data, exact(data), 5000))
    before, after = (family_of(model).predict(model, data) for model in (old, new))
    fresh, own = (
        np.log(a / b)[exact(data)].mean() for a, b in ((before.site, after.site), (before.patient, after.patient))
    )
    change = float(np.expm1(max(abs(fresh), abs(own))))
    overall = Group("all", "", "All patients", rounded(patients), float(np.exp(fresh)), float(np.exp(own)), change)
    return Shift(overall, [], overall, [])
