"""How large an import may be, and how long what it leaves is kept."""

from collections.abc import Iterator
from datetime import timedelta

FILE_BYTES = 200_000_000
ROWS = 2_000_000
COLUMNS = 500
CELLS = 30_000_000
WORKBOOK_CELLS = 10_000_000
# Entries of every kind. SQLite saves them under its one write lock, for which a page waits at most 30 seconds.
ENTRIES = 4_000_000
# Under SQLite's limit on the parameters of a query.
MOST_LISTED = 900
OPEN_IMPORTS = 10
OPEN_FOR = timedelta(days=1)
REJECTED_KEPT = timedelta(days=30)


def in_parts(ids: list[int]) -> Iterator[list[int]]:
    return (ids[start : start + MOST_LISTED] for start in range(0, len(ids), MOST_LISTED))
