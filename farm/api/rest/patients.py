"""A site's patients."""

from datetime import date
from typing import Any
from uuid import UUID

from django.http import HttpResponse
from django.utils import timezone
from ninja import Query
from pydantic import BaseModel, Field, StrictBool

from farm.api.intake import same_fact, with_code
from farm.api.models import Scope
from farm.api.rest.batches import Confirmable, Findings, Group, Sending, store
from farm.api.rest.facts import Code, Details, Reason
from farm.api.rest.receipts import IdempotencyKey, Written, once
from farm.api.rest.routing import Call, Page, Paging, open_record, open_to_write, operation, page_of
from farm.records.actions import set_pooling
from farm.records.models import Identity, Retired
from farm.sites.access import audit


class Listed(BaseModel, from_attributes=True):
    id: UUID
    code: str
    label: str


class Patient(Listed):
    birth_date: date | None
    sex: str
    in_pool: bool
    drugs: list[str] = Field(description="Those of which the patient has, or has had, a course.")


class Search(Paging):
    code: Code | None = Field(None, description="The site's own code, whole and in any letter case.")


class NewPatient(Details, Confirmable):
    code: Code


class Correction(NewPatient):
    why: Reason
    in_pool: StrictBool | None = None


@operation("GET", "/patients", Scope.READ, Page[Listed])
def list_patients(request: Call, search: Query[Search]) -> dict[str, Any]:
    site = request.auth.site
    audit(request.auth.user, "listed patients", site_id=site.pk)
    found = with_code(site, search.code) if search.code else site.patients.all()
    rows: Any = found.filter(pk__gt=search.after).order_by("pk")
    return page_of(rows, search, lambda row: Listed(id=row.uuid, code=row.code, label=row.label))


@operation("POST", "/patients", Scope.WRITE, Written)
def add_patient(request: Call, body: NewPatient, key: IdempotencyKey = None) -> HttpResponse:
    """If the code is known and the details agree, this answers with that patient."""
    group = Group(code=body.code, details=Details(label=body.label, birth_date=body.birth_date, sex=body.sex))
    return once(request, key, lambda: store(request.auth, [((), group)], Sending(confirmed=body.confirmed))[0])


@operation("GET", "/patients/{patient}", Scope.READ, Patient)
def get_patient(request: Call, patient: UUID) -> Patient:
    record = open_record(request, patient)
    details = {name: getattr(record.identity, name) for name in ("code", *Details.model_fields)}
    drugs = [drug.slug for drug in record.treated_with()]
    return Patient(id=patient, in_pool=record.patient.in_pool, drugs=drugs, **details)


@operation("PUT", "/patients/{patient}", Scope.WRITE, Written)
def correct_patient(request: Call, patient: UUID, body: Correction, key: IdempotencyKey = None) -> HttpResponse:
    """Replaces all the details. A patient who is left out of the pool is still advised."""

    def write() -> Written:
        intake, findings = open_to_write(request, patient), Findings()
        old = intake.record.identity
        new = Identity(at=old.at, **body.model_dump(include={"code", *Details.model_fields}))
        if not same_fact(old, new):
            new.at = timezone.now()
            with findings.at((), intake):
                intake.replace(old, new, Retired.CORRECTED, body.why)
            findings.settle(body.confirmed)
            intake.close()
        if body.in_pool is not None and body.in_pool != intake.record.patient.in_pool:
            set_pooling(actor=request.auth.user, patient=intake.record.patient, in_pool=body.in_pool)
        return Written(patient=patient, records=[])

    return once(request, key, write)
