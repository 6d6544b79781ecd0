"""A curator's way to name levels without seeing them: by a condition, a site and dates."""

from datetime import date
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from farm.engine.expressions import Formula, parse
from farm.engine.values import Flags, Value
from farm.records.columns import EPOCH
from farm.records.covariates import DAY, Covariates
from farm.records.history import History
from farm.records.usability import OF_THE_LEVEL, Levels

# What a condition may read besides the drug's covariates and medicines.
LEVEL_COLUMNS = {"DV": "the level", "DOSE": "the daily dose in mg", "TAD": "the hours since the last dose"}


class Rule(Value):
    """A level matches if it meets every part that is given. The dates are in UTC, and both count."""

    when: Formula | None = None
    site: int | None = None
    since: date | None = None
    until: date | None = None
    why: Annotated[str, Field(min_length=1, max_length=300)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.since and self.until and self.until < self.since:
            raise ValueError("the last day is before the first")
        return self

    @property
    def names(self) -> frozenset[str]:
        return parse(self.when).names if self.when else frozenset()

    @property
    def is_open(self) -> bool:
        """Whether every level matches."""
        return not (self.when or self.site or self.since or self.until)

    def matches(self, history: History, covariates: Covariates, levels: Levels) -> Flags:
        """A level that lacks a value which the condition reads does not match."""
        found = np.ones(len(levels.ids), dtype=bool)
        if self.when:
            missing = self.names - OF_THE_LEVEL - {"DV", *levels.columns}
            columns = levels.columns | covariates.at(missing, levels.patient, levels.seconds) | {"DV": levels.values}
            found &= parse(self.when)(columns) > 0
        if self.site:
            found &= history.site_of(levels.patient) == self.site
        if self.since:
            found &= levels.seconds >= (self.since - EPOCH).total_seconds()
        if self.until:
            found &= levels.seconds < (self.until - EPOCH).total_seconds() + DAY
        return found
