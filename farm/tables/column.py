"""A column of text, held as its texts and a code for each row, so that a text that repeats is interpreted once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from farm.engine.errors import DataError
from farm.engine.values import Flags, Integers
from farm.tables.arrays import Texts, chosen, coded, matching, to_arrow, to_texts, trimmed
from farm.tables.header import Heading

SAMPLE_ROWS = 20_000
MISSING = r"(?i)^(|\.|-+|–|—|\?|na|n/a|n\.a\.?|#n/a|#nv|<na>|nan|nat|null|\\n|missing|unknown)$"


class Ambiguous(DataError):
    """The file leaves something open that its owner can settle. `examples` are the cells, or sheets, in question."""

    def __init__(self, error: DataError, examples: Sequence[str]) -> None:
        super().__init__(error.cause, row=error.row, column=error.column)
        self.examples = examples


@dataclass(frozen=True)
class Column:
    """Row i holds `texts[codes[i]]`, with no spaces around it. Each text is in some row, and with `distinct`
    no two are equal. With `on_fault`, bad rows are reported to it by their lines, and reading goes on."""

    heading: Heading
    texts: Texts
    codes: NDArray[Any]
    lines: Integers
    distinct: bool = False
    on_fault: Callable[[Integers, str], None] | None = None

    @classmethod
    def of(cls, heading: Heading, cells: Texts, lines: Integers) -> Self:
        """Cells that seldom repeat, such as unrounded levels, are not worth coding."""
        if len(cells) > SAMPLE_ROWS and len(pc.unique(cells[:SAMPLE_ROWS])) > 0.95 * SAMPLE_ROWS:
            return cls(heading, trimmed(pa.concat_arrays(cells.chunks)), np.arange(len(cells)), lines)
        texts, codes = coded(cells)
        tidy = trimmed(texts)
        return cls(heading, tidy, codes, lines, distinct=tidy.equals(texts))

    def recoded(self, texts: Texts) -> Self:
        """With each text replaced by the one in its place, and with one code for those that are equal."""
        if self.distinct and texts is self.texts:
            return self
        texts, codes = coded(texts)
        return replace(self, texts=texts, codes=codes[self.codes], distinct=True)

    def rewritten(self, pattern: str, rewrite: Callable[[str], str]) -> Self:
        """With the texts that match, which should be few, passed through a function."""
        found = matching(self.texts, pattern)
        if not found.any():
            return self
        new = to_texts([rewrite(text) for text in chosen(self.texts, found).to_pylist()])
        return replace(self, texts=pc.replace_with_mask(self.texts, to_arrow(found), new), distinct=False)

    def take(self, rows: Flags) -> Self:
        if rows.all():
            return self
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.texts)) > 0
        return replace(self, texts=chosen(self.texts, used), codes=(used.cumsum() - 1)[codes], lines=self.lines[rows])

    def rows_matching(self, pattern: str) -> Flags:
        found = matching(self.texts, pattern)
        return found.take(self.codes) if found.any() else np.zeros(len(self.codes), np.bool_)

    def cell(self, row: int) -> str:
        return str(self.texts[int(self.codes[row])].as_py())

    def fault(self, row: int, cause: str) -> DataError:
        """In `cause`, {cell} stands for the row's text."""
        return DataError(
            cause.replace("{cell}", quoted(self.cell(row))), row=int(self.lines[row]), column=self.heading.name
        )

    def refuse(self, bad_texts: Flags, cause: str) -> None:
        """Raise for the first row that holds one of the flagged texts, if there is any."""
        if bad_texts.any():
            self.refuse_rows(bad_texts[self.codes], cause)

    def refuse_rows(self, rows: Flags, cause: str) -> None:
        if self.on_fault:
            self.on_fault(self.lines[rows], cause)
        elif rows.any():
            raise self.fault(int(rows.argmax()), cause)


def quoted(text: str) -> str:
    return f"“{text[:60]}…”" if len(text) > 60 else f"“{text}”"
