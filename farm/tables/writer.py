"""A data set as CSV that the reader takes back unchanged."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from farm.engine.dataset import Dataset
from farm.engine.values import Floats, Integers
from farm.tables.arrays import to_arrow, to_texts


def write_csv(data: Dataset) -> bytes:
    columns = {"ID": _labels(data.ids, data.patient)}
    if data.site is not None:
        columns["SITE"] = _labels(data.sites, data.site)
    columns |= {name: _numbers(values) for name, values in data.columns.items() if name not in columns}
    quoting = "needed" if re.search(r'[,"\n\r]', "".join([*data.ids, *data.sites])) else "none"
    sink = pa.BufferOutputStream()
    sink.write(f"{','.join(columns)}\n".encode())
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    arrow_csv.write_csv(table, sink, arrow_csv.WriteOptions(include_header=False, quoting_style=quoting))
    return bytes(sink.getvalue())


def as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else cell


def as_typed(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def _labels(labels: Sequence[str], codes: Integers) -> Any:
    return to_texts([as_text(label) for label in labels]).take(to_arrow(codes))


def _numbers(values: Floats) -> Any:
    return pc.if_else(to_arrow(np.isnan(values)), pa.nulls(len(values), pa.float64()), to_arrow(values))
