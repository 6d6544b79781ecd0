"""A table as the engine takes it: NONMEM's conventions, with patients and sites coded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from farm.engine.errors import DataError
from farm.engine.values import Flags, Floats, Integers

if TYPE_CHECKING:
    import pandas as pd

LARGEST = 1e100


@dataclass(frozen=True)
class Dataset:
    """Rows stand in their source's order, so a patient's rows need not be together.

    `patient` and `site` index `ids` and `sites`, row by row. Column names are upper case, and an empty cell is NaN.
    `lines` holds the number by which a message names each row.
    """

    ids: Sequence[str]
    patient: Integers
    columns: Mapping[str, Floats]
    lines: Integers
    sites: Sequence[str] = ()
    site: Integers | None = None

    def __len__(self) -> int:
        return len(self.patient)

    def column(self, name: str) -> Floats:
        if name.upper() not in self.columns:
            raise DataError(f"the column {name} is missing")
        return self.columns[name.upper()]

    def take(self, rows: Flags | Integers) -> Self:
        """Some of the rows. `ids` and `sites` stay whole."""
        return replace(
            self,
            patient=self.patient[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            lines=self.lines[rows],
            site=None if self.site is None else self.site[rows],
        )

    @classmethod
    def from_frame(cls, frame: "pd.DataFrame") -> Self:
        """From a pandas table with an ID column. Other columns, but for SITE, are taken where they are numeric."""
        frame = frame.rename(columns=lambda name: str(name).upper())
        if "ID" not in frame:
            raise DataError("the column ID is missing")
        patient, ids = _coded(frame, "ID")
        site, sites = _coded(frame, "SITE") if "SITE" in frame else (None, [])
        numbers = frame.drop(columns=["ID", "SITE"], errors="ignore").select_dtypes(["number", "bool"])
        columns = {name: numbers[name].to_numpy(dtype=np.float64, na_value=np.nan) for name in numbers.columns}
        return cls(ids, patient, columns, np.arange(1, len(frame) + 1), sites, site)


def refuse(data: Dataset, wrong: Flags, column: str | None, cause: str, rows: Integers | None = None) -> None:
    """Name the first wrong row. `rows` says which row of the data each flag stands for."""
    if wrong.any():
        raise DataError(cause, row=int(data.lines[wrong if rows is None else rows[wrong]].min()), column=column)


def flag(data: Dataset, name: str) -> Flags:
    """An absent column, or an empty cell, is 0."""
    if name not in data.columns:
        return np.zeros(len(data), dtype=np.bool_)
    values = data.columns[name]
    raised: Flags = values == 1
    refuse(data, ~(raised | (values == 0) | np.isnan(values)), name, "must be 0 or 1")
    return raised


def _coded(frame: "pd.DataFrame", name: str) -> tuple[Integers, list[str]]:
    codes, labels = frame[name].factorize()
    if (codes < 0).any():
        raise DataError("the cell is empty", row=int(np.argmin(codes)) + 1, column=name)
    return codes.astype(np.int64), [str(label) for label in labels]
