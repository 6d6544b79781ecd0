"""One patient's whole record, read in a fixed number of queries."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self, TypeVar

from farm.drugs.models import Drug, active_drugs
from farm.drugs.vocabulary import Covariate as CovariateKind
from farm.drugs.vocabulary import vocabulary
from farm.records.models import ENTRIES, Course, Entry, Identity, Patient, Regimen

Kind = TypeVar("Kind", bound=Entry)


@dataclass(frozen=True)
class Record:
    """`entries` holds retired rows too, each kind in order of time."""

    patient: Patient
    entries: dict[type[Entry], list[Entry]]
    drugs: dict[int, Drug]

    @classmethod
    def of(cls, patient: Patient) -> Self:
        entries = {kind: list(kind.objects.filter(patient=patient).order_by("at", "id")) for kind in ENTRIES}
        return cls(patient, entries, {drug.pk: drug for drug in active_drugs()})

    def current(self, kind: type[Kind], drug: Drug | None = None) -> list[Kind]:
        rows = [row for row in self.entries[kind] if isinstance(row, kind) and row.retired_at is None]
        return [row for row in rows if drug is None or getattr(row, "drug_id", drug.pk) == drug.pk]

    @property
    def identity(self) -> Identity:
        return self.current(Identity)[-1]

    def course(self, drug: Drug, moment: datetime) -> Course | None:
        """The last that had begun by then. It may have ended."""
        return next((course for course in reversed(self.current(Course, drug)) if course.at <= moment), None)

    def regimens(self, drug: Drug, course: Course) -> list[Regimen]:
        """Of two that start together, the later entry stands."""
        return list({row.at: row for row in self.current(Regimen, drug) if course.covers(row.at)}.values())

    def regimen_before(self, drug: Drug, moment: datetime) -> Regimen | None:
        """A level and a change at the same time: the level came first."""
        course = self.course(drug, moment)
        if course is None or not course.covers(moment):
            return None
        return next((row for row in reversed(self.regimens(drug, course)) if row.at < moment), None)

    def treated_with(self) -> list[Drug]:
        return list({course.drug_id: self.drugs[course.drug_id] for course in self.current(Course)}.values())

    @cached_property
    def covariate_kinds(self) -> dict[str, CovariateKind]:
        own = [covariate for drug in self.drugs.values() for covariate in drug.definition.covariates]
        return vocabulary().by_column | {covariate.column: covariate for covariate in own}
