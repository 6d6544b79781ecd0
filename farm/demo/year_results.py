"""What came of a simulated year, judged by the truth, which the product never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from farm.curation.candidates import MAX_DOSE_SHIFT
from farm.demo import clozapine
from farm.demo.year import NEW_ASSAY, WRONG_UNIT, Week, Year
from farm.engine import families
from farm.engine.checks.forecasts import forecast_levels, score
from farm.engine.checks.screening import without_sites
from farm.engine.checks.shift import dose_shift
from farm.pool.models import Version
from farm.pool.snapshots import read_again

STRANGERS_A_SITE = 400


class Strangers:
    """Patients of the same sites who never join the pool, with their levels as they truly were."""

    def __init__(self, year: Year) -> None:
        rng, start = np.random.default_rng([year.plan.seed, 1]), year.end - timedelta(days=40)
        people = {
            site.pk: [clozapine.draw_person(effect, start, year.end, rng) for _ in range(STRANGERS_A_SITE)]
            for site, effect in zip(year.sites, year.site_effects, strict=True)
        }
        self.data = clozapine.table_of(people, year.drug.revision.model.columns)

    def error(self, version: Version) -> float:
        """The root mean square of ln(forecast / level)."""
        return score(forecast_levels(version.model, self.data)).rmse or 0.0


def harm(version: Version, wrong: Sequence[int]) -> float | None:
    """How far wrong levels moved its doses in the worst subgroup, against a fit without them. None if it had none."""
    if version.is_prior:
        return None
    pool = read_again(version)
    data = without_sites(pool.data, version.report["suspect_sites"])
    clean = data.take(~np.isin(data.lines, wrong))
    if len(clean) == len(data):
        return None
    return dose_shift(families.fit(pool.model, clean, suspects=()).model, version.model, clean).worst.change


@dataclass(frozen=True)
class Results:
    """`errors` are the live model's on the strangers: the prior's, and then at the end of each quarter."""

    errors: Sequence[float]
    harms: Sequence[float]
    doubted: Sequence[int]
    drifted: Sequence[int]
    false_doubts: int
    false_drifts: int

    @classmethod
    def of(cls, year: Year, weeks: Sequence[Week]) -> "Results":
        plan, strangers = year.plan, Strangers(year)
        quarters = [weeks[len(weeks) * quarter // 4 - 1].live for quarter in (1, 2, 3, 4)]
        meanwhile, wrong = {week.live for week in weeks if week.number >= plan.unit_week}, year.wrong_levels()
        doubts = [(week.number, site) for week in weeks for site in week.in_doubt]
        drifts = [(week.number, site) for week in weeks for site in week.drifted]
        doubted = [
            number for number, site in doubts if site == WRONG_UNIT and plan.unit_week <= number < plan.mend_week
        ]
        drifted = [number for number, site in drifts if site == NEW_ASSAY and number >= plan.assay_week]
        # A wrong unit is a drift too, until it is sure enough to be a doubt.
        early = sum(site == WRONG_UNIT and plan.unit_week <= number < plan.mend_week for number, site in drifts)
        return cls(
            errors=[strangers.error(each) for each in (year.drug.versions.get(number=1), *quarters)],
            harms=[found for each in meanwhile if (found := harm(each, wrong)) is not None],
            doubted=doubted,
            drifted=drifted,
            false_doubts=len(doubts) - len(doubted),
            false_drifts=len(drifts) - len(drifted) - early,
        )

    @property
    def findings(self) -> list[tuple[bool, str]]:
        """Whether each hope was met, and what was found."""
        errors = ", ".join(f"{error:.3f}" for error in self.errors[1:])
        worst = max(self.harms, default=0)
        moved = f" It moved their doses by {worst:.1%} at most, in any subgroup." if self.harms else ""
        return [
            (self.errors[-1] < self.errors[0], f"Forecast error: {self.errors[0]:.3f} from the prior, then {errors}."),
            (bool(self.doubted), f"The site with the wrong unit was in doubt {_during(self.doubted)}."),
            (worst <= MAX_DOSE_SHIFT, f"Live versions that held a wrong level: {len(self.harms)}.{moved}"),
            (bool(self.drifted), f"The site with the new assay was flagged {_during(self.drifted)}."),
            (not self.false_doubts, f"Doubts without cause, in sites times refits: {self.false_doubts}."),
            (True, f"Drifts without cause, in sites times refits: {self.false_drifts}."),
        ]


def _during(weeks: Sequence[int]) -> str:
    return f"at {len(weeks)} refits, from week {weeks[0]} to week {weeks[-1]}" if weeks else "at no time"
