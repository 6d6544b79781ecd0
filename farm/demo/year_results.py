"""What came of a simulated year, judged by the truth, which the product never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from farm.demo import clozapine
from farm.demo.year import NEW_ASSAY, WRONG_UNIT, Week, Year
from farm.engine.checks.forecasts import forecast_levels, score
from farm.engine.families import family_of
from farm.pool.models import Version

STRANGERS_A_SITE = 400
# A model is spoiled if the level that it expects of any site's new patients moves by more while the unit is wrong.
SPOILED = 0.2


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

    def moved(self, old: Version, new: Version) -> float:
        """The largest change, at any site, in the level that is expected before any is known."""
        before, after = (family_of(each.model).predict(each.model, self.data).site for each in (old, new))
        assert self.data.site is not None
        by_site = np.bincount(self.data.site, np.log(after / before)) / np.bincount(self.data.site)
        return float(np.expm1(np.abs(by_site).max()))


@dataclass(frozen=True)
class Results:
    """`errors` are the live model's on the strangers: the prior's, and then at the end of each quarter."""

    errors: Sequence[float]
    moved: float
    doubted: Sequence[int]
    drifted: Sequence[int]
    false_doubts: int
    false_drifts: int

    @classmethod
    def of(cls, year: Year, weeks: Sequence[Week]) -> "Results":
        plan, strangers = year.plan, Strangers(year)
        quarters = [weeks[len(weeks) * quarter // 4 - 1].live for quarter in (1, 2, 3, 4)]
        before = [week.live for week in weeks if week.number < plan.unit_week][-1]
        meanwhile = {week.live for week in weeks if plan.unit_week <= week.number < plan.mend_week}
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
            moved=max(strangers.moved(before, each) for each in meanwhile),
            doubted=doubted,
            drifted=drifted,
            false_doubts=len(doubts) - len(doubted),
            false_drifts=len(drifts) - len(drifted) - early,
        )

    @property
    def findings(self) -> list[tuple[bool, str]]:
        """Whether each hope was met, and what was found."""
        errors = ", ".join(f"{error:.3f}" for error in self.errors[1:])
        return [
            (self.errors[-1] < self.errors[0], f"Forecast error: {self.errors[0]:.3f} from the prior, then {errors}."),
            (bool(self.doubted), f"The site with the wrong unit was in doubt {_during(self.doubted)}."),
            (self.moved < SPOILED, f"While its unit was wrong, no live model moved any site by over {self.moved:.1%}."),
            (bool(self.drifted), f"The site with the new assay was flagged {_during(self.drifted)}."),
            (not self.false_doubts, f"Doubts without cause, in sites times refits: {self.false_doubts}."),
            (True, f"Drifts without cause, in sites times refits: {self.false_drifts}."),
        ]


def _during(weeks: Sequence[int]) -> str:
    return f"at {len(weeks)} refits, from week {weeks[0]} to week {weeks[-1]}" if weeks else "at no time"
