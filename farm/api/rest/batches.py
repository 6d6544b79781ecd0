"""Storing the records of one or many patients, all or none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Self
from uuid import UUID

from django.core.exceptions import ValidationError
from pydantic import Field, StrictBool, model_validator

from farm.api import laboratory
from farm.api.intake import Intake, Offered, folded, locked_records, new_record
from farm.api.limits import MAX_OF_A_PATIENT, MAX_PATIENTS, check_counts
from farm.api.models import Token
from farm.api.problems import MAX_FAULTS, Fault, Problem, fault, faults_of, invalid
from farm.api.rest import facts
from farm.api.rest.facts import Body, Code, Details, Sent
from farm.api.rest.receipts import Written, row_of
from farm.drugs.models import active_drugs
from farm.engine.errors import Refusal
from farm.engine.values import Place
from farm.records.models import Identity, Level
from farm.records.writing import NeedsConfirmation


class Confirmable(Body):
    confirmed: str = Field("", max_length=64, description="From the error that asked about these very values.")


class Sending(Confirmable):
    restore: StrictBool = Field(False, description="Store anew what has since been corrected or withdrawn.")


class Records(Sending):
    records: Annotated[list[Sent], Field(min_length=1, max_length=MAX_OF_A_PATIENT)]


class Group(Body):
    """A patient, by `id` or by the site's own `code`, with their records."""

    id: UUID | None = None
    code: Code | None = None
    details: Details | None = Field(None, description="Adds the patient if the code is new, and else must agree.")
    records: Annotated[list[Sent], Field(max_length=MAX_OF_A_PATIENT)] = []

    @model_validator(mode="after")
    def _names_one_patient(self) -> Self:
        if (self.id is None) == (self.code is None):
            raise ValueError("give either the id or the code")
        return self


class Batch(Sending):
    patients: Annotated[list[Group], Field(min_length=1, max_length=MAX_PATIENTS)]


class Findings:
    """All that is wrong or doubtful in a request, each at its place, so that the sender can mend it in one go."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.doubts: list[Fault] = []

    @contextmanager
    def at(self, place: Place, intake: Intake) -> Iterator[None]:
        try:
            yield
        except (ValidationError, Refusal) as error:
            self.faults += faults_of(error, place)
        self.doubts += [fault((*place, field), text) for _, field, text in intake.doubts]
        intake.doubts.clear()
        if len(self.faults) >= MAX_FAULTS:
            raise invalid(self.faults)

    def settle(self, confirmed: str) -> None:
        if self.faults:
            raise invalid(self.faults)
        token = NeedsConfirmation([(None, "", f"{each.at} {each.message}") for each in self.doubts]).token
        if self.doubts and confirmed != token:
            text = "Some values are hard to believe, and nothing was stored. Have a person check and confirm them."
            problem = Problem(409, "unconfirmed", text, confirmed=token)
            # However many they are, since the token confirms them all.
            problem.error.faults = self.doubts
            raise problem


def store(token: Token, groups: Sequence[tuple[Place, Group]], sending: Sending) -> list[Written]:
    """Call it in a transaction."""
    findings, written = Findings(), []
    names = [group.id or group.code or "" for _, group in groups]
    counts: Counter[UUID | str] = Counter()
    for name, (_, group) in zip(names, groups, strict=True):
        counts[folded(name)] += len(group.records)
    check_counts(counts.values())
    drugs = {drug.pk: drug for drug in active_drugs()}
    intakes: dict[UUID | str, Intake] = {}
    for (place, group), name, record in zip(groups, names, locked_records(token.site, names), strict=True):
        key = record.patient.uuid if record else str(name).upper()
        if key not in intakes and (record or (group.code and group.details)):
            intakes[key] = Intake(token, record or new_record(token.site, drugs))
        if key in intakes:
            written.append(_store_group(intakes[key], group, place, findings, sending.restore))
        else:
            text = "This site has no such patient. To add one, give the code and the details."
            findings.faults.append(fault((*place, "code" if group.code else "id"), text))
    findings.settle(sending.confirmed)
    for intake in intakes.values():
        intake.close()
    return written


def _store_group(intake: Intake, group: Group, place: Place, findings: Findings, restore: bool) -> Written:
    patient, rows = intake.record.patient, []
    if group.details:
        with findings.at((*place, "details") if place else (), intake):
            intake.identify(Identity(at=intake.now, code=group.code or patient.code, **dict(group.details)))
    for index, fact in enumerate(group.records if intake.record.entries[Identity] else []):
        with findings.at((*place, "records", index), intake):
            rows.append(row_of(_offer(intake, fact, restore)))
    return Written(patient=patient.uuid, records=rows)


def _offer(intake: Intake, fact: Sent, restore: bool) -> Offered:
    entry = facts.entry_of(fact, intake.record)
    if isinstance(entry, Level) and isinstance(fact, facts.LaboratoryRow):
        return laboratory.add_row(
            intake, entry, indication=fact.indication, formulation=fact.formulation, restore=restore
        )
    if isinstance(entry, Level) and isinstance(fact, facts.LevelRecord) and not intake.held(entry, restore=restore):
        intake.confirm_dose(entry, fact.taken_since)
    return intake.offer(entry, restore=restore)
