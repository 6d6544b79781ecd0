"""The TIME of a data set: hours as they stand, or dates and clock times as hours since each patient's first."""

import numpy as np
import pyarrow as pa

from farm.engine.values import Flags, Floats, Integers
from farm.tables.arrays import matching, to_numpy
from farm.tables.column import Column
from farm.tables.times import Order, read_times

# A spreadsheet's day numbers for the years 1970 to 2050.
SERIAL_DAYS = (25_569, 55_153)


def elapsed_hours(time: Column, date: Column | None, patient: Integers, order: Order | None) -> Floats:
    """`date` is the DATE column, which gives the day of a TIME that has only a clock's hours."""
    times = read_times(time, order)
    day, clock = times.day, times.clock
    given = ~(np.isnan(day) & np.isnan(clock))
    if np.isnan(day).all():
        if date is None:
            _check_one_day(time, clock, patient)
            return clock
        day = _days(date, order)
    _refuse(time, given & np.isnan(day), "{cell} has no date, though other rows have one")
    if times.zoned.any():
        _refuse(time, given & ~times.zoned, "{cell} has no time zone, though other rows have one")
    _refuse(time, ~times.zoned & (clock > 24), "{cell} is not a time of day")
    seconds = np.where(given, day * 3600 + np.round(np.nan_to_num(clock) * 3600), np.nan)
    first = np.full(patient.max() + 1, np.inf)
    np.fmin.at(first, patient, seconds)
    hours: Floats = (seconds - first[patient]) / 3600
    return hours


def check_not_serial(time: Column, values: Floats) -> None:
    """A spreadsheet's dates lose their format easily, and days must not be taken for hours."""
    given = values[~np.isnan(values)]
    if not time.heading.unit and given.size and SERIAL_DAYS[0] <= given.min() and given.max() <= SERIAL_DAYS[1]:
        cause = "{cell} looks like a spreadsheet's number for a date: format the column as dates, or name it TIME (h)"
        _refuse(time, ~np.isnan(values), cause)


def _days(date: Column, order: Order | None) -> Floats:
    """NONMEM also takes a count of days."""
    if matching(date.texts, r"^-?\d{1,5}$").all():
        days: Floats = to_numpy(date.texts.cast(pa.float64()))[date.codes] * 24
        return days
    return read_times(date, order).day


def _check_one_day(time: Column, clock: Floats, patient: Integers) -> None:
    if np.nanmax(clock) < 24:
        rows = np.argsort(patient, kind="stable")
        backwards = np.zeros(len(rows), np.bool_)
        backwards[rows[1:]] = (np.diff(clock[rows]) < 0) & (np.diff(patient[rows]) == 0)
        _refuse(time, backwards, "{cell} is earlier than this patient's row before: add the dates, in a DATE column")


def _refuse(time: Column, rows: Flags, cause: str) -> None:
    if rows.any():
        raise time.fault(int(rows.argmax()), cause)
