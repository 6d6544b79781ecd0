"""How large a file may be. Past these it is refused before it is parsed."""

from farm.engine.errors import DataError

FILE_BYTES = 2_000_000_000
UNPACKED_BYTES = 500_000_000
ROWS = 20_000_000
COLUMNS = 16_384
TEXT_CELLS = 500_000_000
SHEET_CELLS = 30_000_000
ROW_BYTES = 4_000_000
HEADER_ROWS = 200


def check(found: int, most: int, what: str) -> None:
    if found > most:
        raise DataError(f"it has more than the {most:,} {what} that can be read")
