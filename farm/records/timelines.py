"""Look up what held at a time, for one patient or a million, by sorting on patient and time together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.engine.values import Flags, Floats, Integers

# Times are seconds since 1970. These lie outside every date that the record accepts.
ALWAYS, FOREVER = -(2**32) + 1, 2**32 - 1


def keyed(patient: Integers, seconds: Any) -> Integers:
    keys: Integers = (patient << 33) + 2**32 + np.clip(seconds, ALWAYS, FOREVER).astype(np.int64)
    return keys


class Steps:
    """Values that each hold until the patient's next. Of two at one time, the later row stands."""

    def __init__(self, patient: Integers, seconds: Floats, values: NDArray[Any]) -> None:
        keys = keyed(patient, seconds)
        order = np.argsort(keys, kind="stable")
        order = order[np.diff(keys[order], append=-1) != 0]
        self._keys = keys[order]
        # A last row of nothing, which the index -1 finds.
        self.patient = np.append(patient[order], -1)
        self.seconds: Floats = np.append(seconds[order], np.nan)
        self.values: Floats = np.append(values[order].astype(float), np.nan)

    def index(self, patient: Integers, seconds: Floats) -> Integers:
        found = np.searchsorted(self._keys, keyed(patient, seconds), side="right") - 1
        return np.where(self.patient[found] == patient, found, -1)

    def at(self, patient: Integers, seconds: Floats) -> Floats:
        return self.values[self.index(patient, seconds)] if len(self._keys) else np.full(len(patient), np.nan)

    def first(self, patient: Integers) -> Floats:
        """Looked up once for each run of one patient's rows."""
        starts = np.flatnonzero(np.diff(patient, prepend=-1))
        found = np.searchsorted(self._keys, keyed(patient[starts], ALWAYS))
        values = np.where(self.patient[found] == patient[starts], self.values[found], np.nan)
        return np.repeat(values, np.diff(starts, append=len(patient)))

    def changes(self, *, before_first: float | None) -> "Steps":
        """The steps that alter the value. A first one does if it differs from `before_first`, where that is given."""
        is_first = self.patient[:-1] != np.roll(self.patient, 1)[:-1]
        values = self.values[:-1]
        earlier = np.where(is_first, values if before_first is None else before_first, np.roll(self.values, 1)[:-1])
        alters = values != earlier
        return Steps(self.patient[:-1][alters], self.seconds[:-1][alters], values[alters])

    def since(self, patient: Integers, seconds: Floats) -> Floats:
        return self.seconds[self.index(patient, seconds)] if len(self._keys) else np.full(len(patient), np.nan)


class Spans:
    """Stretches of time, which may overlap. One with no end (NaN) goes on."""

    def __init__(self, patient: Integers, start: Floats, end: Floats) -> None:
        self._patient, self._start, self._end = patient, start, np.nan_to_num(end, nan=FOREVER)
        self._starts, self._ends = np.sort(keyed(patient, start)), np.sort(keyed(patient, self._end))

    def touch(self, patient: Integers, start: Floats, end: Floats) -> Flags:
        """Whether one has begun by `end` and is not over by `start`. Other patients' rows cancel in the difference."""
        if not len(self._starts):
            return np.zeros(len(patient), dtype=bool)
        begun = np.searchsorted(self._starts, keyed(patient, end), side="right")
        return begun > np.searchsorted(self._ends, keyed(patient, start), side="right")

    def steps(self) -> Steps:
        """1 while any lasts, and else 0."""
        patient, seconds = np.tile(self._patient, 2), np.concatenate([self._start, self._end])
        return Steps(patient, seconds, self.touch(patient, seconds, seconds))
