"""How large a file may be. Past these it is refused before it is parsed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from farm.engine.errors import DataError

FILE_BYTES = 2_000_000_000
UNPACKED_BYTES = 500_000_000
ROWS = 20_000_000
COLUMNS = 16_384
TEXT_CELLS = 500_000_000
SHEET_CELLS = 30_000_000
ROW_BYTES = 4_000_000
HEADER_ROWS = 200

_lower: ContextVar[Mapping[str, int]] = ContextVar("lower")


@contextmanager
def lowered(most: Mapping[str, int]) -> Iterator[None]:
    """For a reader that has less memory. Each limit is named by the first word of what it counts."""
    token = _lower.set(most)
    try:
        yield
    finally:
        _lower.reset(token)


def check(found: int, most: int, what: str) -> None:
    most = min(most, _lower.get({}).get(what.split()[0], most))
    if found > most:
        raise DataError(f"it has more than the {most:,} {what} that can be read")
