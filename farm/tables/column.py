"""A column of text, held as its distinct texts and a code for each row, so that each text is interpreted once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from farm.engine.errors import DataError
from farm.engine.values import Flags, Integers
from farm.tables.arrays import Texts, chosen, matching, to_arrow, to_numpy, to_texts, trimmed
from farm.tables.header import Heading

MISSING = r"(?i)^(|\.|-+|–|—|\?|na|n/a|n\.a\.?|#n/a|#nv|<na>|nan|nat|null|\\n|missing|unknown)$"


@dataclass(frozen=True)
class Column:
    """Row i holds `texts[codes[i]]`, with no spaces around it. Each text is in some row."""

    heading: Heading
    texts: Texts
    codes: NDArray[Any]
    lines: Integers

    @classmethod
    def of(cls, heading: Heading, cells: Texts, lines: Integers) -> Self:
        coded = pc.dictionary_encode(cells)
        parts = coded.chunks if isinstance(coded, pa.ChunkedArray) else [coded]
        codes = to_numpy(pa.chunked_array([part.indices for part in parts], pa.int32()))
        # The chunks share one dictionary.
        return cls(heading, trimmed(parts[-1].dictionary) if parts else to_texts([]), codes, lines)

    def recoded(self, texts: Texts) -> Self:
        """With each text replaced by the one in its place. Those that are now equal share a code."""
        distinct = self.of(self.heading, texts, self.lines)
        return replace(distinct, codes=distinct.codes[self.codes])

    def rewritten(self, pattern: str, rewrite: Callable[[str], str]) -> Self:
        """With the texts that match, which should be few, passed through a function."""
        found = matching(self.texts, pattern)
        if not found.any():
            return self
        new = to_texts([rewrite(text) for text in chosen(self.texts, found).to_pylist()])
        return replace(self, texts=pc.replace_with_mask(self.texts, to_arrow(found), new))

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
            raise self.fault(int(bad_texts[self.codes].argmax()), cause)


def quoted(text: str) -> str:
    return f"“{text[:60]}…”" if len(text) > 60 else f"“{text}”"
