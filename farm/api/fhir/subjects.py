"""Whom a resource is about. A patient is known by the site's own code, and never by another server's id."""

from contextlib import suppress
from datetime import date, datetime
from urllib.parse import parse_qs
from uuid import UUID

from farm.api.fhir import resources
from farm.api.fhir.items import Item, References, wrong
from farm.api.fhir.resources import Identifier, Reference
from farm.records.models import Identity

IDENTIFIER_TYPES = "http://terminology.hl7.org/CodeSystem/v2-0203"


def code_among(identifiers: list[Identifier], system: str) -> str:
    """That of the token's system. Where it names none, the medical record number, or else the only one."""
    usable = [each for each in identifiers if each.value.strip() and each.use != "old"]
    if system:
        fitting = [each for each in usable if each.system == system]
    else:
        fitting = [each for each in usable if "MR" in each.type.codes(IDENTIFIER_TYPES)]
        fitting = fitting or [each for each in usable if len(usable) == 1 and not each.type.coding]
    codes = {each.value.strip() for each in fitting}
    if len(codes) != 1:
        wanted = f"of the system {system}" if system else "of the type MR, since the token names no system"
        raise wrong(f"the patient needs exactly one identifier {wanted}.", "required")
    return codes.pop()


def subject_of(item: Item, subject: Reference, references: References, system: str) -> UUID | str:
    """Our own id of the patient, or the site's code."""
    if found := references.find(item, subject, "Patient"):
        if found.refusal or found.resource is None:
            raise wrong("its Patient was not used.", "processing")
        return code_among(found.resource.identifier, system)
    if subject.identifier:
        return code_among([subject.identifier], system)
    path, _, query = subject.reference.partition("?")
    if path == "Patient" and (searched := parse_qs(query).get("identifier")) and "\0" not in searched[0]:
        of, _, value = searched[0].rpartition("|")
        return code_among([Identifier(system=of, value=value)], system)
    with suppress(ValueError):
        if path.startswith("Patient/"):
            return UUID(path.removeprefix("Patient/"))
    raise wrong("its subject is not in the Bundle, and is named by no identifier.", "not-found")


def identity_of(item: Item, patient: resources.Patient, code: str, now: datetime) -> Identity:
    """Of the name, only the initials are kept."""
    if any(link.type == "replaced-by" for link in patient.link):
        raise wrong("this Patient has been replaced by another. Send that one.", "business-rule")
    born = None
    if patient.birth_date and len(patient.birth_date) >= len("2000-01-01"):
        born = date.fromisoformat(patient.birth_date[:10])
    elif patient.birth_date:
        item.note("The birthDate is not whole, and was not used.")
    names = sorted(patient.name, key=lambda name: name.use not in ("official", "usual"))
    words = " ".join([*filter(None, names[0].given), names[0].family]).split() or names[0].text.split() if names else []
    label = "".join(f"{word[0].upper()}." for word in words[:10]) or "No name given"
    sex = patient.gender if patient.gender != "other" else Identity.Sex.UNKNOWN
    return Identity(at=now, code=code, label=label, birth_date=born, sex=sex)
