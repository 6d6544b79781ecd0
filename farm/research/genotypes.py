"""What a site's people do with genotypes: record and withdraw a patient's consent, and upload a table."""

from functools import partial
from typing import IO

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from farm.engine.errors import Refusal
from farm.jobs.models import UNFINISHED, Job
from farm.jobs.running import enqueue
from farm.records.imports.pieces import PIECE_BYTES
from farm.records.models import Patient
from farm.research.models import Calls, Consent, Upload, UploadPiece
from farm.sites.access import audit, require
from farm.sites.models import Role, Site, User

STORE = "import_genotypes"
FILE_BYTES, UNPACKED_BYTES = 200_000_000, 500_000_000
MOST_VARIANTS, MOST_PATIENTS, MOST_CALLS = 200_000, 20_000, 100_000_000
TOO_LARGE = (
    f"The file is larger than the {FILE_BYTES // 10**6} MB that can be uploaded. Pack it with gzip, or split it."
)


@transaction.atomic
def set_consent(*, actor: User, patient: Patient, given: bool) -> None:
    """Withdrawing or refusing it deletes the calls, and no manager's attestation overrides that."""
    require(actor, Role.CLINICIAN, patient.site_id)
    if not Patient.objects.select_for_update(no_key=True).filter(pk=patient.pk, site=patient.site_id).exists():
        raise Refusal("The patient is no longer at this site.")
    word = {"given": given, "attested": False, "recorded_by": actor, "recorded_at": timezone.now()}
    Consent.objects.update_or_create(patient=patient, defaults=word)
    if not given:
        Calls.objects.filter(patient=patient).delete()
    action = "recorded consent to genotypes" if given else "withdrew consent, deleted genotypes"
    audit(actor, action, site_id=patient.site_id, patient=patient.uuid)


@transaction.atomic
def upload(*, actor: User, site: Site, name: str, file: IO[bytes], size: int, rows: str, attested: bool) -> Upload:
    """`rows` is "patients", "variants" or empty. With `attested`, the manager vouches for everyone's consent."""
    require(actor, Role.MANAGER, site.pk)
    if size > FILE_BYTES:
        raise ValidationError({"file": TOO_LARGE})
    gzipped = name.lower().endswith(".gz")
    made = Upload.objects.create(site=site, rows=rows, gzipped=gzipped, attested=attested, created_by=actor)
    for piece in iter(partial(file.read, PIECE_BYTES), b""):
        UploadPiece.objects.create(upload=made, content=piece)
    audit(actor, "uploaded genotypes", made, site_id=site.pk)
    enqueue(STORE, made.pk, actor=actor)
    return made


def tidy() -> None:
    """Drops the files whose job ended without doing so, as when its worker kept dying."""
    waiting = Job.objects.filter(task=STORE, state__in=UNFINISHED).values("subject")
    if left := list(UploadPiece.objects.exclude(upload__in=waiting).values_list("pk", flat=True)):
        UploadPiece.objects.filter(pk__in=left).delete()
