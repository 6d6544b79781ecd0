"""A sheet of an Excel or OpenDocument workbook to a grid."""

import re
import zipfile
import zlib
from collections.abc import Collection
from datetime import timedelta
from io import BytesIO
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from farm.engine.errors import DataError
from farm.tables import limits
from farm.tables.arrays import to_texts
from farm.tables.column import quoted
from farm.tables.grid import Grid
from farm.tables.header import Header, Heading, find_header


def read_workbook(content: bytes, expected: Collection[str], sheet_name: str | None) -> Grid:
    try:
        if content.startswith(b"PK"):
            _check_unpacked(content)
        with CalamineWorkbook.from_filelike(BytesIO(content)) as workbook:
            sheet, header = _choose(workbook, expected, sheet_name)
            return _grid(sheet, header)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError):
        raise DataError("this is not a workbook, or it is damaged or has a password: save it again as .xlsx") from None


def _check_unpacked(content: bytes) -> None:
    """zipfile stops at the size that a member declares, and then fails its checksum: so a false size is found too."""
    with zipfile.ZipFile(BytesIO(content)) as archive:
        limits.check(sum(member.file_size for member in archive.infolist()), limits.UNPACKED_BYTES, "unpacked bytes")
        for member in archive.infolist():
            _check_extent(archive.read(member))


def _check_extent(xml: bytes) -> None:
    """calamine allocates the whole rectangle that a sheet's cells span, however few they are."""
    rows = max(map(int, re.findall(rb'row r="(\d{1,9})"', xml)), default=0)
    letters = max(set(re.findall(rb' r="([A-Z]{2,3})\d+"[^>/]*>', xml)), key=lambda own: (len(own), own), default=b"Z")
    columns = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
    limits.check(rows * columns, limits.SHEET_CELLS, "cells from a sheet's first to its last")


def _choose(workbook: CalamineWorkbook, expected: Collection[str], name: str | None) -> tuple[CalamineSheet, Header]:
    """The sheet that is named, or the only visible one that holds a table."""
    sheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    elif not (names := [one.name for one in sheets if one.name.casefold() == name.casefold()]):
        raise DataError(f"it has no sheet {quoted(name)}, only {', '.join(quoted(one.name) for one in sheets[:20])}")
    found: list[tuple[str, Header]] = []
    for candidate in names:
        sheet = workbook.get_sheet_by_name(candidate)
        rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=limits.HEADER_ROWS)]
        header = find_header({"": rows}, expected)
        if header and any(map(any, rows[header.row + 1 :])):
            found.append((candidate, header))
    if not found:
        raise DataError("no sheet holds a header with rows under it")
    most = max(header.known for _, header in found)
    (best, header), *others = [(candidate, header) for candidate, header in found if header.known == most]
    if others:
        choices = ", ".join(quoted(candidate) for candidate in [best, *dict(others[:20])])
        raise DataError(f"several sheets hold data ({choices}): choose one with --sheet")
    return sheet if best == names[-1] else workbook.get_sheet_by_name(best), header


def _grid(sheet: CalamineSheet, header: Header) -> Grid:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)[header.row + 1 :]
    columns = [to_texts(list(map(_text, cells))) for cells in zip_longest(*rows, fillvalue="")]
    table = pa.Table.from_arrays(columns, names=[str(index) for index in range(len(columns))])
    headings = [Heading.of(cell) for cell in header.cells]
    notes = (f"The sheet {quoted(sheet.name)} was read.",)
    return Grid(headings, table, header.row + 2 + np.arange(len(rows)), header.row + 1, "", notes).tidied()


def _text(cell: Any) -> str:
    match cell:
        case float() if cell.is_integer() and abs(cell) < 1e15:
            return str(int(cell))
        case float():
            # A fourth decimal tells a number from a text such as 1.250, which may have a thousands point.
            text = repr(cell)
            return text + "0" if text[-4:-3] == "." and "e" not in text else text
        case timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case CellError():
            return cell.value
    return str(cell)
