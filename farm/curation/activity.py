"""The pool's growth, the share of its levels in the window, and how often advice is followed: by site and by month."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
from django.db.models import Count, Q, QuerySet
from django.db.models.functions import TruncMonth

from farm.advice.models import Note
from farm.engine.values import Flags, Floats, Integers
from farm.pool.disclosure import FEWEST_PATIENTS, blurred
from farm.pool.reports import Report
from farm.pool.snapshots import Pool
from farm.records.columns import mapped
from farm.records.history import own_courses
from farm.records.timelines import Steps
from farm.records.usability import Use

MONTHS = 24
A_YEAR = timedelta(days=365)
SITES_DRAWN = 5
DECISIONS = {
    "notes": Count("id"),
    "accepted": Count("id", filter=Q(decision=Note.Decision.ACCEPTED)),
    "patients": Count("recommendation__patient", distinct=True),
}


class Activity:
    """Of the usable levels, before any rule. They are in order of patient and time."""

    def __init__(self, pool: Pool) -> None:
        self.pool, levels = pool, pool.usable
        self.sites, site_of_each = np.unique(pool.history.patients["site"], return_inverse=True)
        self.all_sites = site_of_each[np.searchsorted(pool.history.patients["id"], levels.patient)]
        self.used = levels.use == Use.USED
        self.patient, self.site, self.seconds = (x[self.used] for x in (levels.patient, self.all_sites, levels.seconds))
        self.months = np.datetime64(pool.taken_at.date(), "M") + np.arange(1 - MONTHS, 1)
        # -1 is any month before those.
        self.month = np.searchsorted(self.months.astype("datetime64[s]").astype(float), self.seconds, side="right") - 1

    def by_site(self) -> dict[int, Report]:
        count, (levels, patients) = len(self.sites), self._growth
        recent = self.seconds > (self.pool.taken_at - A_YEAR).timestamp()
        in_window = self._in_window(self.site, count, recent)
        uses = np.bincount(self.all_sites * len(Use) + self.pool.usable.use, minlength=count * len(Use))
        notes = self._notes().filter(created_at__gt=self.pool.taken_at - A_YEAR).values("recommendation__patient__site")
        followed = {row["recommendation__patient__site"]: _followed(row) for row in notes.annotate(**DECISIONS)}
        return {
            site: {
                "levels": int(levels[at, -1]),
                "patients": int(patients[at, -1]),
                "growth": self._series(_shown(levels[at], patients[at])),
                "left_out": {use.name: int(n) for use in Use if (n := uses[at * len(Use) + use]) and use != Use.USED},
                "in_window": in_window[at],
                "followed": followed.get(site),
            }
            for at, site in enumerate(self.sites.tolist())
        }

    def of_pool(self, left_out: Collection[str]) -> Report:
        levels, patients = self._growth
        order = np.argsort(-levels[:, -1], kind="stable")
        growth = [(int(self.sites[at]), levels[at], patients[at]) for at in order[:SITES_DRAWN]]
        if len(rest := order[SITES_DRAWN:]):
            growth.append((0, levels[rest].sum(axis=0), patients[rest].sum(axis=0)))
        trusted = ~np.isin(self.sites, [int(site) for site in left_out])[self.site]
        notes = self._notes().values(month=TruncMonth("created_at")).annotate(**DECISIONS)
        followed = {f"{row['month']:%Y-%m}": _followed(row) for row in notes}
        return {
            "growth": [{"site": site, "levels": self._series(_shown(*counts))} for site, *counts in growth],
            "in_window": self._series(self._in_window(self.month, MONTHS, trusted & (self.month >= 0))),
            "followed": self._series([followed.get(str(month)) for month in self.months]),
        }

    def _series(self, values: list[int | None] | list[float | None]) -> list[tuple[str, float]]:
        return [(str(month), value) for month, value in zip(self.months, values, strict=True) if value is not None]

    def _notes(self) -> QuerySet[Note]:
        pooled = {"recommendation__patient__in_pool": True, "recommendation__patient__site__agreed_at__isnull": False}
        return Note.objects.filter(recommendation__drug=self.pool.history.drug, **pooled)

    @cached_property
    def _growth(self) -> tuple[Integers, Integers]:
        """The levels, and the patients, that each site had by the end of each month."""
        cell, shape = self.site * MONTHS + np.maximum(self.month, 0), (len(self.sites), MONTHS)
        levels, patients = (
            np.bincount(cells, minlength=shape[0] * MONTHS).reshape(shape).cumsum(axis=1)
            for cells in (cell, cell[np.diff(self.patient, prepend=-1) != 0])
        )
        return levels, patients

    def _in_window(self, group: Integers, count: int, chosen: Flags) -> list[float | None]:
        """The share in each group. A patient's levels in one group stand together."""
        chosen = chosen & ~np.isnan(self._within)
        group, patient = group[chosen], self.patient[chosen]
        firsts = (np.diff(patient, prepend=-1) != 0) | (np.diff(group, prepend=-1) != 0)
        patients, levels = np.bincount(group[firsts], minlength=count), np.bincount(group, minlength=count)
        within = np.bincount(group, self._within[chosen], minlength=count)
        return [_share(*each) for each in zip(within.tolist(), levels.tolist(), patients.tolist(), strict=True)]

    @cached_property
    def _within(self) -> Floats:
        """1 or 0, by the usual window of the course's indication. NaN where that has none for such a level."""
        definition, levels, courses = (
            self.pool.history.drug.definition,
            self.pool.usable,
            own_courses(self.pool.history),
        )
        windows = {each.key: each.targets.get("level") or each.targets.get("trough") for each in definition.indications}
        keys = [key for key, window in windows.items() if window]
        place = mapped(courses["indication"], {key: at for at, key in enumerate(keys)}.get)
        found = Steps(courses["patient_id"], courses["at"], place).at(self.patient, self.seconds)
        ends = np.array([*(windows[key] for key in keys), (np.nan, np.nan)])
        low, high = ends[np.nan_to_num(found, nan=-1).astype(int)].T
        values, hours = levels.values[self.used], levels.columns["TAD"][self.used]
        earliest, latest = definition.levels.sample_range_h
        judged = ~np.isnan(low) & (earliest <= hours) & (hours <= latest)
        return np.where(judged, (low <= values) & (values <= high), np.nan)


def _shown(levels: Integers, patients: Integers) -> list[int | None]:
    pairs = zip(levels.tolist(), patients.tolist(), strict=True)
    return [blurred(count) if people >= FEWEST_PATIENTS else None for count, people in pairs]


def _share(part: float, whole: int, patients: int) -> float | None:
    return round(part / whole, 2) if patients >= FEWEST_PATIENTS else None


def _followed(row: Mapping[str, Any]) -> float | None:
    return _share(row["accepted"], row["notes"], row["patients"])
