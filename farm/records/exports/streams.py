"""CSV in pieces, in which no text is a spreadsheet's formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from farm.tables.writer import as_text

PIECE_CHARACTERS = 500_000


def csv_stream(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, for_excel: bool = True) -> Iterator[bytes]:
    """Excel takes a file for UTF-8 only if it has a byte-order mark."""
    text = io.StringIO()
    text.write("\ufeff" * for_excel)
    writer = csv.writer(text)
    writer.writerow(map(as_text, headings))
    for row in rows:
        writer.writerow([_WRITERS[type(cell)](cell) if type(cell) in _WRITERS else cell for cell in row])
        if text.tell() > PIECE_CHARACTERS:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _moment(at: datetime) -> str:
    return at.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


_WRITERS: dict[type, Any] = {str: as_text, bool: int, datetime: _moment}
