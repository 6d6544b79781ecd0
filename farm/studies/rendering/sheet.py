"""A report's tables as CSV, unrounded."""

import csv
import io
from collections.abc import Sequence

from farm.studies.report import Cell, Interval, Kind, Report, Table
from farm.tables.writer import as_text


def as_csv(report: Report) -> str:
    """One header for all, so that any program reads it: `Table` says to which a row belongs."""
    records = [record for table in report.tables for record in _records(table)]
    sink = io.StringIO()
    writer = csv.DictWriter(sink, list(dict.fromkeys(["Table", *(key for record in records for key in record)])))
    writer.writeheader()
    writer.writerows(records)
    return sink.getvalue()


def _records(table: Table) -> list[dict[str, Cell]]:
    headings = ["Table", *(name for heading, kind in table.columns for name in _headings(as_text(heading), kind))]
    rows = [
        [value for cell, (_, kind) in zip(row, table.columns, strict=True) for value in _values(cell, kind)]
        for row in table.rows
    ]
    return [dict(zip(headings, [table.title, *row], strict=True)) for row in rows]


def _headings(heading: str, kind: Kind) -> list[str]:
    heading += " (%)" if kind.startswith("percent") else ""
    return [heading, f"{heading} low", f"{heading} high"] if kind.endswith("interval") else [heading]


def _values(cell: Cell, kind: Kind) -> Sequence[Cell]:
    if isinstance(cell, Interval):
        return [cell.estimate, cell.low, cell.high]
    return [as_text(cell) if isinstance(cell, str) else cell, *[None, None] * kind.endswith("interval")]
