"""What the chart holds and the record does not. Advice that lacks it may be wrong."""

from collections.abc import Sequence

from farm.advice.actions import Consultation
from farm.api.fhir.items import Item
from farm.api.fhir.resources import MedicationAdministration, MedicationRequest, Observation, OfMedication
from farm.drugs.models import Drug
from farm.records.covariates import entered_columns
from farm.records.models import Covariate, Dose, Entry, Level, Regimen


def left_out(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item.refusal and item.refusal.severity != "information"]


def of_drug(items: Sequence[Item], drug: Drug) -> list[Item]:
    return [item for item in left_out(items) if item.drug == drug]


def bearing_on(items: Sequence[Item], consultation: Consultation) -> list[Item]:
    """With those that could not be read at all, which may be of anything."""
    columns = _columns(consultation)
    return [
        item
        for item in left_out(items)
        if item.drug == consultation.drug or item.columns & columns or item.resource is None
    ]


def is_decisive(item: Item, consultation: Consultation) -> bool:
    """Unless the record has a later word on the matter, as it has once a clinician has entered it by hand."""
    record, drug, resource = consultation.record, consultation.drug, item.resource
    rows: Sequence[Entry]
    if resource is None:
        return True
    if isinstance(resource, OfMedication) and item.drug != drug:
        is_taken = resource.status == "active" and not (
            isinstance(resource, MedicationRequest) and resource.do_not_perform
        )
        return is_taken and any(
            not consultation.case.values.get(column) for column in item.columns & _columns(consultation)
        )
    if isinstance(resource, Observation) and item.drug != drug:
        rows = [row for row in record.current(Covariate) if row.column in item.columns]
    elif isinstance(resource, Observation):
        rows = record.current(Level, drug)
    elif isinstance(resource, MedicationAdministration):
        rows = [*record.current(Dose, drug), *record.current(Level, drug)]
    else:
        rows = record.current(Regimen, drug)
        if isinstance(resource, OfMedication) and resource.status == "active":
            # It still holds, so only a person who wrote a regimen after it can have taken it into account.
            written = [row.recorded_at for row in rows if row.recorded_by and not row.recorded_by.is_service]
            return not any(item.at is None or at >= item.at for at in written)
    return item.at is None or not any(row.at >= item.at for row in rows)


def _columns(consultation: Consultation) -> set[str]:
    return entered_columns(consultation.case.model_columns | consultation.drug.definition.columns)
