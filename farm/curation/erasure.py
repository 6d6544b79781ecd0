"""Erasing a patient. What holds their data hangs on their row and goes with it. The audit log keeps an opaque id."""

from django.core.exceptions import ValidationError
from django.db import transaction

from farm.advice.words import day
from farm.records.imports import pieces
from farm.records.imports.actions import abandon_all
from farm.records.models import Import, Level, Patient, Transfer
from farm.records.record import Record
from farm.records.writing import NeedsConfirmation
from farm.sites.access import audit, require
from farm.sites.models import Role, Site, User

NO_SUCH_PATIENT = "No patient of this site has this code."


def erase(*, actor: User, site: Site, code: str, confirmed: str = "") -> None:
    """Asks first, and says whose record it is. That showing is audited even if nothing is erased."""
    require(actor, Role.MANAGER, site.pk)
    patient = site.patients.filter(code=code).first() or site.patients.filter(code__iexact=code).first()
    if patient is None:
        raise ValidationError({"code": NO_SUCH_PATIENT})
    if confirmed != (question := NeedsConfirmation([(None, "code", _described(patient))])).token:
        audit(actor, "looked up patient to erase", site_id=site.pk, patient=patient.uuid)
        raise question
    with transaction.atomic():
        senders = patient.transfers.filter(state=Transfer.State.ACCEPTED).values_list("sender", flat=True)
        sites = list(Site.objects.select_for_update(no_key=True).filter(pk__in=[site.pk, *senders]).order_by("id"))
        if not site.patients.select_for_update().filter(pk=patient.pk).exists():
            raise ValidationError({"code": NO_SUCH_PATIENT})
        _forget_files(sites)
        audit(actor, "erased patient", site_id=site.pk, patient=patient.uuid)
        patient.delete()


def _described(patient: Patient) -> str:
    record = Record.of(patient)
    born = record.identity.birth_date
    return (
        f"This is {patient.code}, {patient.label}{f', born {day(born)}' if born else ''}, with "
        f"{len(record.current(Level))} level(s). Their record, advice and notes will be gone for good."
    )


def _forget_files(sites: list[Site]) -> None:
    """All of them, since a file or its name may hold the patient under any spelling."""
    imports = Import.objects.filter(site__in=sites)
    abandon_all(imports)
    pieces.forget(imports)
    imports.update(name="")
