"""Between Arrow, NumPy and Python. `pa.array`, `pa.scalar` and `to_numpy` import pandas, which takes longer than
reading a million rows: so these go by the buffers of Arrow's columnar format."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from farm.engine.values import Flags

Texts: TypeAlias = Any
SPACES = " \t\n\r\0\x1a\u00a0\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"


def to_numpy(array: Any) -> NDArray[Any]:
    """Of numbers or booleans with no nulls. The result may be read-only."""
    if isinstance(array, pa.ChunkedArray):
        array = pa.concat_arrays([pa.nulls(0, array.type), *array.chunks])
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(array)


def to_arrow(values: NDArray[Any]) -> Any:
    if values.dtype == np.bool_:
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_texts(strings: Sequence[str]) -> Texts:
    encoded = [string.encode() for string in strings]
    return _from_offsets(np.cumsum([0, *map(len, encoded)]), pa.py_buffer(b"".join(encoded)))


def empty_texts(count: int) -> Texts:
    return _from_offsets(np.zeros(count + 1, np.int32), pa.py_buffer(b""))


def coded(cells: Texts) -> tuple[Texts, NDArray[Any]]:
    """The distinct texts, in the order in which they first appear, and the place of each cell among them."""
    encoded = pc.dictionary_encode(cells)
    parts = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    codes = to_numpy(pa.chunked_array([part.indices for part in parts], pa.int32()))
    # The chunks share one dictionary.
    return parts[-1].dictionary if parts else empty_texts(0), codes


def matching(texts: Texts, pattern: str) -> Flags:
    """Which texts hold a match of an RE2 pattern."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def chosen(texts: Texts, flags: Flags) -> Texts:
    return texts if flags.all() else texts.filter(to_arrow(flags))


def trimmed(texts: Texts) -> Texts:
    return pc.utf8_trim(texts, SPACES)


def filled(texts: Texts) -> Flags:
    return to_numpy(pc.binary_length(trimmed(texts))) > 0


def cut_before(texts: Texts, pattern: str) -> tuple[Texts, Texts]:
    """Each text up to the first match, and from there on. Without a match, the second is empty."""
    found = to_numpy(pc.find_substring_regex(texts, pattern))
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    cuts = np.repeat(bounds, 2)[:-1]
    cuts[1::2] = np.where(found < 0, bounds[1:], bounds[:-1] + found)
    halves = _from_offsets(cuts, data)
    return halves.take(to_arrow(np.arange(0, len(halves), 2))), halves.take(to_arrow(np.arange(1, len(halves), 2)))


def _from_offsets(offsets: NDArray[Any], data: Any) -> Texts:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), data)
