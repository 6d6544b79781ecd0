"""A table of genotypes, read a chunk of variants at a time. No message quotes a cell or an id."""

import csv
import gzip
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from farm.engine.errors import DataError
from farm.tables import limits
from farm.tables.calls import Codes, Vocabulary

Rows = Literal["variants", "patients"]
Row = tuple[int, list[str]]

CHUNK_CELLS = 2_000_000
LINE_CHARACTERS = 50_000_000
NAME_CHARACTERS = 200
SEPARATORS = "\t;, "
# The rows whose first cells are looked at, to tell which way the table lies.
SAMPLE_ROWS = 3


@dataclass(frozen=True)
class Variants:
    """`dosages` has a row for each name and a column for each patient: copies of an allele, from 0 to 2, or NaN for no
    call. A variant with any other value is set aside. `counted` may say which allele that is, for each."""

    names: Sequence[str]
    dosages: NDArray[Any]
    counted: Sequence[str] = ()


@dataclass(frozen=True)
class Genotypes:
    """`ids` names the columns of each chunk. The chunks can be read once."""

    ids: Sequence[str]
    chunks: Iterator[Variants]


@contextmanager
def open_genotypes(path: Path | str, patients: Collection[str], rows: Rows | None = None) -> Iterator[Genotypes]:
    """Of those patients alone: other rows or columns, such as CHROM, are passed over. A name in .gz is unpacked."""
    opener: Any = gzip.open if Path(path).suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file, TemporaryFile() as scratch:
        lines, known = numbered_rows(file), set(patients)
        _, header = next(lines)
        sample = list(islice(lines, SAMPLE_ROWS))
        if not sample:
            raise DataError("there are no rows of data under the header")
        # R writes no heading over its row names.
        header = [cell.strip() for cell in [""] * (len(sample[0][1]) == len(header) + 1) + header]
        body = _even(chain(sample, lines), len(header))
        if (rows or _orientation(header, sample, known)) == "variants":
            yield _by_variant(header, body, known)
        else:
            yield _by_patient(header, body, known, scratch)


def numbered_rows(file: IO[str]) -> Iterator[Row]:
    lines = _lines(file)
    try:
        skipped, first = next(((at, line) for at, line in enumerate(lines) if line.strip()), (0, ""))
        if not first:
            raise DataError("the file is empty")
        separator = next((mark for mark in SEPARATORS if mark in first), ",")
        reader = csv.reader(chain([first], lines), delimiter=separator, skipinitialspace=True, strict=True)
        yield from ((skipped + reader.line_num, row) for row in reader if any(row))
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError("this is no whole text table: save it as CSV in UTF-8, plain or with gzip") from None
    except csv.Error:
        raise DataError(
            "a quotation mark is out of place, or a cell is too long", row=skipped + reader.line_num
        ) from None


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(LINE_CHARACTERS + 1):
        limits.check(len(line), LINE_CHARACTERS, "characters in a line")
        yield line


def _even(rows: Iterator[Row], width: int) -> Iterator[Row]:
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise DataError(f"it has {len(row)} cells, but the header has {width}", row=line)
        yield line, row


def _orientation(header: list[str], sample: list[Row], known: set[str]) -> Rows:
    across = not known.isdisjoint(header[1:])
    if across and any(row[0].strip() in known for _, row in sample):
        raise DataError("patients' ids stand in both the header and the first column: say which the rows are")
    return "variants" if across else "patients"


def _by_variant(header: list[str], body: Iterator[Row], known: set[str]) -> Genotypes:
    places = [place for place, label in enumerate(header) if place and label in known]
    ids = _checked([header[place] for place in places])
    columns = np.array(places) - 1

    def chunks() -> Iterator[Variants]:
        vocabulary = Vocabulary()
        rows = ((_name(row[0], line), _coded(row, len(header), vocabulary)[columns]) for line, row in body)
        while some := list(islice(rows, max(1, CHUNK_CELLS // len(ids)))):
            yield _chunk([name for name, _ in some], np.array([codes for _, codes in some]), vocabulary)

    return Genotypes(ids, chunks())


def _by_patient(header: list[str], body: Iterator[Row], known: set[str], scratch: IO[bytes]) -> Genotypes:
    """The codes wait in a file without a name, to be read back by column."""
    vocabulary, ids, count = Vocabulary(), [], len(header) - 1
    names = [_name(cell, None) for cell in header[1:]]
    for _, row in body:
        if row[0].strip() in known:
            ids.append(row[0].strip())
            scratch.write(_coded(row, len(header), vocabulary).data)

    def piece(patient: int, start: int, size: int) -> Codes:
        scratch.seek(4 * (patient * count + start))
        return np.frombuffer(scratch.read(4 * size), np.float32)

    def chunks() -> Iterator[Variants]:
        size = max(1, CHUNK_CELLS // len(ids))
        for start in range(0, count, size):
            some = names[start : start + size]
            yield _chunk(some, np.array([piece(at, start, len(some)) for at in range(len(ids))]).T.copy(), vocabulary)

    return Genotypes(_checked(ids), chunks())


def _checked(ids: list[str]) -> list[str]:
    if not ids:
        raise DataError(
            "no id in the header or the first column is one of the data's: ids match as text, so 007 is not 7"
        )
    if len(set(ids)) < len(ids):
        raise DataError("a patient stands in it twice")
    return ids


def _name(cell: str, line: int | None) -> str:
    if not 0 < len(cell.strip()) <= NAME_CHARACTERS:
        raise DataError(f"a variant needs a name, of {NAME_CHARACTERS} characters at most", row=line)
    return cell.strip()


def _coded(row: list[str], width: int, vocabulary: Vocabulary) -> Codes:
    return np.fromiter(map(vocabulary.__getitem__, islice(row, 1, width)), np.float32, width - 1)


def _chunk(names: list[str], codes: Codes, vocabulary: Vocabulary) -> Variants:
    return Variants(names, codes, [vocabulary.count_alleles(row) for row in codes] if vocabulary.alleles else ())
