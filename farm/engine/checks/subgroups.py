"""The subgroups in which doses are compared, and a sample of patients in which none of them is missing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from farm.engine.checks.samples import lots, measured
from farm.engine.dataset import Dataset
from farm.engine.model import Model
from farm.engine.values import Flags, Floats, Integers

Kind = Literal["all", "site", "column", "history"]

# Rows of the pool as a whole and of all sites together; patients of each subgroup, and of each site.
SAMPLE_ROWS, SITE_ROWS, SPLIT_PATIENTS, SITE_PATIENTS = 6000, 4000, 60, (20, 60)
HISTORIES = (("1 level", 1, 1), ("2 or 3 levels", 2, 3), ("4 levels or more", 4, np.inf))
THRESHOLD = re.compile(r"\b([A-Za-z_]\w*) *(<=|>=|==|!=|<|>) *(\d+(?:\.\d+)?)(?![\w.])")


@dataclass(frozen=True)
class Subgroup:
    """`members` is by patient. If they are few, others stand in, moved to this site or given `value` in this column."""

    kind: Kind
    name: str
    label: str
    members: Flags
    value: float | None = None

    def stand_ins(self, data: Dataset) -> Dataset | None:
        if self.kind == "site":
            return replace(data, site=np.full(len(data), data.sites.index(self.name)))
        if self.value is None:
            return None
        return replace(data, columns={**data.columns, self.name: np.full(len(data), self.value)})


def subgroups(models: Sequence[Model], data: Dataset) -> Iterator[Subgroup]:
    """Of the patients with a level, as they were at the last one. Sites are not among them."""
    rows = np.flatnonzero(measured(data))
    levels, last = np.bincount(data.patient[rows], minlength=len(data.ids)), _last_rows(data, rows)
    for label, least, most in HISTORIES:
        yield Subgroup("history", "", label, (levels >= least) & (levels <= most))
    formulas = [text for model in models for text in _formulas(model)]
    for name in sorted(frozenset().union(*(model.columns for model in models)) - {"TIME"}):
        values = np.where(levels > 0, _in_force(data, name, last), np.nan)
        yield from _by_column(name, values)
        limits = {
            (test, float(limit))
            for text in formulas
            for own, test, limit in THRESHOLD.findall(text)
            if own.upper() == name
        }
        for test, limit in sorted(limits) if name != "DOSE" else ():
            yield from _by_threshold(name, values, test, limit)


def _formulas(model: Model) -> list[str]:
    return [*getattr(model, "terms", {}).values(), *getattr(model, "parameters", {}).values()]


def _last_rows(data: Dataset, rows: Integers) -> Integers:
    """By patient: the latest of these rows, or -1."""
    last = np.full(len(data.ids), -1)
    if "TIME" in data.columns:
        latest, time = np.full(len(data.ids), -np.inf), data.columns["TIME"][rows]
        np.fmax.at(latest, data.patient[rows], time)
        rows = rows[time == latest[data.patient[rows]]]
    np.maximum.at(last, data.patient[rows], rows)
    return last


def _in_force(data: Dataset, name: str, last: Integers) -> Floats:
    column = data.column(name)
    values = column[last]
    if (empty := np.isnan(values) & (last >= 0)).any():
        known = _last_rows(data, np.flatnonzero(empty[data.patient] & ~np.isnan(column)))
        values[known >= 0] = column[known[known >= 0]]
    return values


def _by_column(name: str, values: Floats) -> Iterator[Subgroup]:
    """A label gives no limit of a third, which could be one patient's value."""
    no, yes, known = values == 0, values == 1, ~np.isnan(values)
    if name != "DOSE" and ((no | yes) == known).all():
        yield Subgroup("column", name, f"{name}: yes", yes, 1.0)
        yield Subgroup("column", name, f"{name}: no", no, 0.0)
        return
    low, high = np.quantile(values[known], [1 / 3, 2 / 3])
    lowest = values <= low if (values > low).any() else values < low
    highest = ~lowest & (values > high if (values > high).any() else values >= high)
    for label, members in (("lowest", lowest), ("middle", known & ~lowest & ~highest), ("highest", highest)):
        if members.any():
            yield Subgroup("column", name, f"{name}: {label} third", members)


def _by_threshold(name: str, values: Floats, test: str, limit: float) -> Iterator[Subgroup]:
    """For a term such as AGE > 65, which a third would dilute."""
    if test in ("==", "!="):
        yield Subgroup("column", name, f"{name}: {limit:g}", values == limit, limit)
    elif limit > 0:
        above = values >= limit if test in (">=", "<") else values > limit
        yield Subgroup("column", name, f"{name}: above {limit:g}", above, 1.01 * limit)
        yield Subgroup("column", name, f"{name}: below {limit:g}", ~above & ~np.isnan(values), 0.99 * limit)


def home_sites(data: Dataset) -> Integers:
    home = np.zeros(len(data.ids), dtype=np.int64)
    if data.site is not None:
        home[data.patient] = data.site
    return home


def sampled(data: Dataset, everyone: Flags, home: Integers, groups: Sequence[Subgroup]) -> tuple[Flags, Floats]:
    """The chosen patients, and for how many each stands."""
    rows_each = len(data) / everyone.sum()
    by_site = np.maximum(np.bincount(home, everyone), 1)
    quota = np.clip(SITE_ROWS / rows_each / len(by_site), *SITE_PATIENTS)
    chances = np.maximum(max(SAMPLE_ROWS / rows_each, SPLIT_PATIENTS) / everyone.sum(), quota / by_site)[home]
    for group in groups:
        if (chance := SPLIT_PATIENTS / max(int(np.count_nonzero(group.members)), 1)) > chances.min():
            chances[group.members] = np.maximum(chances[group.members], chance)
    chosen = everyone & (lots(data) < chances)
    return chosen, 1 / np.minimum(chances[chosen], 1)
