"""Levels that reached the pool twice: typed and then imported, or under two codes of one patient."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.engine.values import Flags, Integers
from farm.records.covariates import DAY, Covariates
from farm.records.history import History
from farm.records.models import Level
from farm.records.usability import Levels, Use

# A level that was converted to another unit and back has been rounded on the way.
SAME_VALUE = 0.01


def repeated(history: History, covariates: Covariates, levels: Levels) -> Flags:
    """Of the usable levels, all copies but one. The history is a pool's, in order of patient and time."""
    found = np.zeros(len(levels.ids), dtype=bool)
    usable = np.flatnonzero(levels.use == Use.USED)
    found[_within_a_record(history, levels, usable)] = True
    found[_across_records(covariates, levels, usable[~found[usable]])] = True
    return found


def _within_a_record(history: History, levels: Levels, rows: Integers) -> Integers:
    """At one moment; or on one day, where one of the two came from an export, which may give no time of day."""
    verified, copies = history[Level]["verified"], [rows[:0]]
    earlier, step = np.arange(len(rows)), 0
    while len(earlier) and step < 20:
        step += 1
        earlier = earlier[earlier + step < len(rows)]
        first, second = rows[earlier], rows[earlier + step]
        near = levels.patient[first] == levels.patient[second]
        near &= levels.seconds[second] - levels.seconds[first] < DAY
        earlier, first, second = earlier[near], first[near], second[near]
        together = (levels.seconds[first] == levels.seconds[second]) | (verified[first] != verified[second])
        same = together & np.isclose(levels.values[first], levels.values[second], rtol=SAME_VALUE, atol=0)
        copies.append(np.where(verified[second] > verified[first], first, second)[same])
    return np.concatenate(copies)


def _across_records(covariates: Covariates, levels: Levels, rows: Integers) -> Integers:
    """The same moment, value and dose, in two records of one birth date and sex.

    Where no birth date is known, only in two records that agree in all their levels, and have two or more.
    """
    patient = levels.patient[rows]
    starts = np.flatnonzero(np.diff(patient, prepend=-1))
    counts = np.diff(starts, append=len(rows))
    level = _mixed(levels.seconds[rows], levels.values[rows].astype(np.float32), levels.columns["DOSE"][rows])
    born, female = covariates.birth.first(patient[starts]), covariates.female.first(patient[starts])
    whole_record = np.add.reduceat(level, starts) if len(rows) else level
    who = np.where(np.isnan(born), np.where(counts > 1, whole_record, _mixed(patient[starts])), _mixed(born, female))
    keys = level + np.repeat(who, counts)
    ordered = np.sort(keys)
    twice = np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    return rows[np.delete(twice, np.unique(keys[twice], return_index=True)[1])]


def _mixed(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row."""
    state = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        state += np.where(np.isnan(column), -1.0, column).astype(np.float64).view(np.uint64)
        for _ in range(2):
            state ^= state >> np.uint64(32)
            state *= np.uint64(0x9E3779B97F4A7C15)
    return state
