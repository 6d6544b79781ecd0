"""Puts example records in the database in bulk."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime

from farm.drugs.models import Drug
from farm.engine.regimen import Regimen as Pattern
from farm.records.models import ENTRIES, Course, Entry, Identity, Patient, Regimen
from farm.sites.models import Site


def new_patient(
    site: Site, code: str, label: str, at: datetime, born: date | None = None, sex: str = "unknown"
) -> Identity:
    """Neither it nor its patient is saved yet."""
    patient = Patient(site=site, code=code, label=label)
    return Identity(patient=patient, at=at, code=code, label=label, birth_date=born, sex=sex)


def course_of(drug: Drug, at: datetime, *, fresh: bool, until: datetime | None = None) -> Course:
    """With the drug's first indication and formulation."""
    indication, formulation = drug.definition.indications[0].key, drug.definition.formulations[0].key
    return Course(drug=drug, at=at, until=until, fresh=fresh, indication=indication, formulation=formulation)


def regimen_of(drug: Drug, at: datetime, pattern: Pattern) -> Regimen:
    return Regimen.of(pattern, drug=drug, at=at, formulation=drug.definition.formulations[0].key)


def whole(identity: Identity, entries: Iterable[Entry]) -> list[Entry]:
    record = [identity, *entries]
    for entry in record:
        entry.patient, entry.recorded_at = identity.patient, entry.at
    return record


def load(entries: Sequence[Entry]) -> None:
    Patient.objects.bulk_create([entry.patient for entry in entries if isinstance(entry, Identity)])
    for kind in ENTRIES:
        kind.objects.bulk_create([entry for entry in entries if isinstance(entry, kind)], batch_size=2000)
