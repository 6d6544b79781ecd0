"""Fits a pool, and puts the fit through the checks that stand between it and the bedside."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import sqrt

import numpy as np

from farm.drugs.models import Drug
from farm.engine import families
from farm.engine.checks.comparison import LEAST_LEVELS
from farm.engine.checks.forecasts import Comparison, compare, forecast_levels
from farm.engine.checks.samples import exact, sample
from farm.engine.checks.screening import without_sites
from farm.engine.checks.shift import Group, Shift, dose_shift
from farm.engine.dataset import Dataset
from farm.engine.errors import DataError, Refusal
from farm.engine.interface import Progress, silent
from farm.engine.model import Model
from farm.engine.results import Fit, Suspect
from farm.engine.values import Flags
from farm.pool.disclosure import FEWEST_PATIENTS, blurred, blurred_note
from farm.pool.models import Version, live_version
from farm.pool.reports import Report, plain, report_of
from farm.pool.snapshots import Pool, unseen_by
from farm.sites.models import Site

MAX_DOSE_SHIFT = 0.2
MOST_HELD_OUT = 4000
BLIND_FIT_LEVELS, BLIND_FIT_LEVELS_A_SITE = 60_000, 1000
TOO_FEW = f"Fewer than {FEWEST_PATIENTS} pooled patients have a usable level."


@dataclass(frozen=True)
class Check:
    """`passed` is None where the check cannot tell, and leaves the decision to the others."""

    name: str
    passed: bool | None
    text: str


@dataclass(frozen=True)
class Incumbents:
    """The live version, and the last that a person approved."""

    live: Version | None
    approved: Version | None

    @classmethod
    def of(cls, drug: Drug) -> "Incumbents":
        return cls(live_version(drug), live_version(drug, approved=True))

    @property
    def models(self) -> list[Model]:
        return [each.model for each in (self.live, self.approved) if each]


def fitted(model: Model, data: Dataset, start: Model | None, progress: Progress = silent) -> Fit:
    """Of data that are screened already. A refusal is in words that a curator may read."""
    if np.count_nonzero(np.bincount(data.patient)) < FEWEST_PATIENTS:
        raise Refusal(f"{TOO_FEW} Those of sites in doubt do not count.")
    try:
        fit = families.fit(model, data, progress=progress, start=start, suspects=())
    except DataError as error:
        # The error's own words may quote a record.
        place = f"the column {error.column}" if error.column else "some column"
        raise Refusal(f"The model cannot be evaluated on {place} of a pooled record. Check its expressions.") from None
    if not fit.converged:
        raise Refusal(" ".join(["The fit did not converge.", *map(blurred_note, fit.notes)]))
    return fit


@dataclass(frozen=True)
class Candidate:
    pool: Pool
    left_out: Sequence[str]
    data: Dataset
    fit: Fit
    incumbents: Incumbents

    @classmethod
    def of(
        cls, pool: Pool, suspects: Sequence[Suspect], incumbents: Incumbents, start: Model | None, progress: Progress
    ) -> "Candidate":
        left_out = [each.site for each in suspects]
        data = without_sites(pool.data, left_out)
        fit = fitted(pool.model, data, start, progress)
        return cls(pool, left_out, data, replace(fit, suspect_sites=[*left_out, *fit.suspect_sites]), incumbents)

    def table_for(self, other: Model) -> Dataset:
        table = self.pool.table_for(other)
        return self.data if table is self.pool.data else without_sites(table, self.left_out)

    @cached_property
    def checks(self) -> list[Check]:
        return list(self._checks())

    def report(self) -> Report:
        """Where a check fails, the curator sees what would change from the live version, and not the approved one."""
        live, approved = self.incumbents.live, self.incumbents.approved
        base, shift = live if any(check.passed is False for check in self.checks) else approved, None
        if base and self._can_dose:
            shift = self._shift if base == approved else self._shift_from(base)
        checked = {
            "checks": [asdict(each) for each in self.checks],
            "comparison": _blurred(self._comparison) if self._can_dose and self._comparison else None,
            "shift": {"from": base.number, **asdict(shift)} if base and shift else None,
        }
        return report_of(self.fit, self.pool, self.data) | plain(checked)

    @cached_property
    def _can_dose(self) -> bool:
        return families.family_of(self.fit.model).can_dose(self.fit.model)

    def _checks(self) -> Iterator[Check]:
        if not self._can_dose:
            yield Check("Fit", False, "It cannot dose anyone: the data do not yet show how the level follows the dose.")
            return
        yield Check("Fit", True, "It converged, and can dose.")
        if self.incumbents.live is None or self.incumbents.approved is None:
            return
        if found := self._comparison:
            yield Check("Forecasts", None if found.verdict == "too_few" else found.passed, found.reason)
        else:
            yield Check("Forecasts", False, "Its forecasts could not be compared with the live model's.")
        since = f"{self.incumbents.approved}, the last that a person approved"
        if self._shift and self.incumbents.approved.model.family != self.fit.model.family:
            rough = f"it moves doses by roughly {self._shift.worst.change:.0%} from {since}"
            yield Check("Doses", False, f"Over all patients, {rough}. Across families, subgroups cannot be compared.")
        elif self._shift:
            worst = self._shift.worst
            text = f"It moves doses by up to {worst.change:.0%} ({group_name(asdict(worst))}) from {since}."
            yield Check("Doses", _is_small(worst), f"{text} The limit is {MAX_DOSE_SHIFT:.0%}.")
        else:
            yield Check("Doses", False, f"Its doses could not be compared with those of {since}.")

    @cached_property
    def _comparison(self) -> Comparison | None:
        """Half of the patients with new levels lose those to a second fit. Then neither model has seen them."""
        live, data = self.incumbents.live, self.data
        if live is None:
            return None
        new = unseen_by(live, data) & exact(data)
        held = new & sample(data, new, min(int(new.sum()) // 2, MOST_HELD_OUT))[data.patient]
        try:
            blind = self._fitted_without(held) if held.sum() >= LEAST_LEVELS else self.fit.model
            both = self.table_for(live.model)
            wanted = held if both is data else np.isin(both.lines, data.lines[held])
            return compare(forecast_levels(live.model, both, wanted), forecast_levels(blind, data, held))
        except Refusal:
            return None

    def _fitted_without(self, held: Flags) -> Model:
        """Of a large pool, to a sample of its patients. That can only make the candidate look a little worse."""
        data = self.data
        chosen = sample(data, exact(data) & ~held, max(BLIND_FIT_LEVELS, BLIND_FIT_LEVELS_A_SITE * len(data.sites)))
        return fitted(self.pool.model, data.take(np.flatnonzero(chosen[data.patient] & ~held)), self.fit.model).model

    @cached_property
    def _shift(self) -> Shift | None:
        return self._shift_from(self.incumbents.approved) if self.incumbents.approved else None

    def _shift_from(self, version: Version) -> Shift | None:
        old, new, table = version.model, self.fit.model, self.table_for(version.model)
        try:
            if old.family != new.family:
                return _rough_shift(old, table, new, self.data)
            return dose_shift(old, new, table, level=_aim(self.pool))
        except Refusal:
            return None


def _rough_shift(old: Model, old_data: Dataset, new: Model, new_data: Dataset) -> Shift:
    """Between families, which aim at different measures: by the levels that each expects, taken to follow the dose."""
    tables = old_data, new_data
    before, after = (
        families.family_of(model).predict(model, data) for model, data in zip((old, new), tables, strict=True)
    )
    rows = [np.flatnonzero(exact(data)) for data in tables]
    _, ours, theirs = np.intersect1d(tables[0].lines[rows[0]], tables[1].lines[rows[1]], return_indices=True)
    ours, theirs = rows[0][ours], rows[1][theirs]
    if (patients := len(np.unique(tables[1].patient[theirs]))) < FEWEST_PATIENTS:
        raise Refusal("Too few levels suit both models.")
    fresh, own = (
        float(np.median(a[ours] / b[theirs])) for a, b in ((before.site, after.site), (before.patient, after.patient))
    )
    overall = Group("all", "", "All patients", blurred(patients), fresh, own, max(fresh, own, 1 / fresh, 1 / own) - 1)
    return Shift(overall, [], overall, [])


def group_name(group: Report) -> str:
    """The engine knows a site by its id alone."""
    return str(Site.objects.get(pk=group["name"]) if group["kind"] == "site" else group["label"])


def _is_small(group: Group) -> bool:
    return bool(np.less_equal(group.change, MAX_DOSE_SHIFT))


def _aim(pool: Pool) -> float | None:
    low, high = pool.history.drug.definition.indications[0].targets.get("level", (0, 0))
    return sqrt(low * high) or None


def _blurred(comparison: Comparison) -> Report | None:
    if comparison.verdict == "too_few":
        return None
    found = asdict(comparison)
    for score in (found["live"], found["candidate"]):
        score |= {name: blurred(score[name]) for name in ("forecasts", "patients")}
    return found
