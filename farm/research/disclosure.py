"""A study's words for someone who sees no record: no cell of one, and no exact count of patients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from farm.engine.errors import DataError, Refusal
from farm.pool.disclosure import about, blurred, blurred_note
from farm.studies.report import Cell, Report, Table

COUNTED = ("Patients", "Observations")
ROUNDED = "Counts of patients and observations are rounded to ten, so that no small one follows by subtraction."


@contextmanager
def discreet() -> Iterator[None]:
    """A refusal leaves as a sentence that a curator may read."""
    try:
        yield
    except DataError as error:
        place = f"the column {error.column}" if error.column else "some column"
        raise Refusal(f"The model cannot be evaluated on {place} of a pooled record. Check its expressions.") from None
    except Refusal as refusal:
        words = str(refusal).rstrip(".")
        raise Refusal(blurred_note(f"{words[0].upper()}{words[1:]}.")) from None


def blurred_report(report: Report, notes: Sequence[str]) -> Report:
    counts = [
        (name, about(count) if name.startswith(COUNTED) and isinstance(count, int) else count)
        for name, count in report.counts
    ]
    return report.model_copy(
        update={
            "counts": tuple(counts),
            "tables": tuple(map(_blurred_table, report.tables)),
            "notes": (*notes, *map(blurred_note, report.notes), ROUNDED),
        }
    )


def _blurred_table(table: Table) -> Table:
    def shown(cell: Cell, heading: str) -> Cell:
        return (blurred(cell) or about(cell)) if heading in COUNTED and isinstance(cell, int) else cell

    rows = [tuple(shown(cell, heading) for heading, cell in record.items()) for record in table.records()]
    counted = any(heading in COUNTED for heading, _ in table.columns)
    return table.model_copy(update={"rows": tuple(rows)}) if counted else table
