"""A report for a terminal. The plots' figures are in its tables, or in the JSON."""

import textwrap

from farm.studies.rendering.cells import cell_text, written
from farm.studies.rendering.layout import aligned, printable
from farm.studies.report import Report, Table


def as_text(report: Report) -> str:
    counts = aligned([[name, cell_text(count, "count")] for name, count in report.counts])
    blocks = [_wrapped(report.title), _wrapped(report.summary), counts, *map(_table, report.tables)]
    if report.notes:
        blocks.append("\n".join(["Notes", *(_wrapped(note, "  - ") for note in report.notes)]))
    blocks.append("\n".join(["Method", *(_wrapped(paragraph, "  - ") for paragraph in report.method)]))
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    left = [index for index, (_, kind) in enumerate(table.columns) if kind == "text"]
    body = aligned([[heading for heading, _ in table.columns], *written(table)], left)
    return f"{_wrapped(f'{table.title}. {table.caption}')}\n{textwrap.indent(body, '  ')}"


def _wrapped(text: str, opening: str = "") -> str:
    return textwrap.fill(printable(text), 100, initial_indent=opening, subsequent_indent=" " * len(opening))
