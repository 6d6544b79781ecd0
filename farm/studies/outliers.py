"""The levels that a compartmental fit's safeguards leave out, which its result does not name."""

from dataclasses import replace
from typing import Any

import numpy as np

from farm.engine.compartmental.diagnostics import residuals
from farm.engine.compartmental.fit import SCREENINGS
from farm.engine.compartmental.screening import MISSED, OUTLYING
from farm.engine.dataset import Dataset
from farm.engine.values import Flags


def outlying_rows(fitted: Any, data: Dataset) -> Flags:
    """Each patient's worst level goes first, since it makes the others look far too."""
    far = np.zeros(len(data), dtype=np.bool_)
    lowest = np.where(data.columns.get("CONFIRMED", 0.0) == 1, -OUTLYING, MISSED)
    for _ in range(SCREENINGS):
        distance = residuals(fitted, excluding(data, far)).left_out
        rows = np.flatnonzero((distance > OUTLYING) | (distance < lowest))
        if not len(rows):
            break
        rows = rows[np.argsort(-np.abs(distance[rows]), kind="stable")]
        far[rows[np.unique(data.patient[rows], return_index=True)[1]]] = True
    return far


def excluding(data: Dataset, rows: Flags) -> Dataset:
    return replace(data, columns={**data.columns, "MDV": np.where(rows, 1.0, data.columns.get("MDV", 0.0))})
