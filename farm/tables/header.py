"""Finds the row that names the columns, and reads each name."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from farm.tables.arrays import SPACES
from farm.tables.units import is_unit

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Heading:
    """`text` is as in the file. `name` is upper case with underscores. `unit` is what stood in brackets after it."""

    text: str
    name: str
    unit: str = ""

    @classmethod
    def of(cls, text: str) -> "Heading":
        text = text.strip(SPACES)
        name, *rest = re.split(r"[(\[]", unicodedata.normalize("NFKC", text[:200]), maxsplit=1)
        unit = "".join(rest).strip("()[] ")
        if not rest and (found := re.fullmatch(r"(\w+)(?:, *| in | +(?=\w+/))(.+)", name)) and is_unit(found[2]):
            name, unit = found.groups()
        return cls(text, re.sub(r"[\s.-]+", "_", name.strip(SPACES + "#:*'\"")).upper(), unit)


@dataclass(frozen=True)
class Header:
    """`row` counts from 0. `known` is how many of the expected names it holds."""

    separator: str
    row: int
    cells: Sequence[str]
    known: int


def find_header(readings: Mapping[str, Rows], expected: Collection[str]) -> Header | None:
    """The first row with two of the expected names; failing that, the first with the most cells of text.

    `readings` holds the first rows of the file as each separator would split them.
    """
    best: tuple[tuple[int, ...], Header] | None = None
    for separator, rows in readings.items():
        for index, cells in enumerate(rows):
            words = [cell for cell in cells if re.match(r"\W*[^\W\d]", cell)]
            if not words or cells[0].lower().startswith("sep="):
                continue
            known = len({Heading.of(word).name for word in words}.intersection(expected))
            # Spaces also part the words of a title, and tabs may only align columns: equal widths must bear them out.
            firm = len(cells) > 1 and (not separator.isspace() or _is_regular(rows[index:]))
            rank = (min(known, 2), firm, separator != " ", -index if known > 1 else 0, known, len(words), -index)
            if best is None or rank > best[0]:
                best = rank, Header(separator, index, cells, known)
    return best[1] if best else None


def _is_regular(rows: Rows) -> bool:
    header, *below = rows
    widths = [len(row) for row in islice((row for row in below if any(row) and not row[0].startswith("#")), 20)]
    return set(widths) <= {len(header)}


def units_in(cells: Sequence[str]) -> list[str] | None:
    """The units that the row under the header gives, if it is such a row."""
    first, *others = [cell.strip(SPACES + "()[]-–#") for cell in cells]
    if first.lower() not in ("", "unit", "units") or any(re.match(r"[<\d]|\.\d", cell) for cell in others):
        return None
    words = [cell for cell in others if cell]
    return ["", *others] if 2 * sum(map(is_unit, words)) >= len(words) else None
