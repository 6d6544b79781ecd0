from django.db import models
from django.utils import timezone

from farm.drugs.models import Drug, Revision
from farm.engine.model import Model
from farm.engine.model_file import parse_model
from farm.sites.immutable import Immutable
from farm.sites.models import User


class Snapshot(Immutable):
    """Names the rows that a fit read, and copies none, so that erasing a patient leaves nothing here."""

    row_ids = models.BinaryField()
    data_hash = models.CharField(max_length=64)
    taken_at = models.DateTimeField()


class Version(Immutable):
    """A model that can be made live: a fit to a snapshot or, with no snapshot, the published prior."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="+")
    snapshot = models.OneToOneField(Snapshot, models.PROTECT, null=True, related_name="+")
    model_toml = models.TextField()
    patients = models.PositiveIntegerField(default=0)
    levels = models.PositiveIntegerField(default=0)
    # Estimates, counts, the optimiser's record and software versions. Nothing of a single patient.
    report = models.JSONField(default=dict)
    # Why it did not go live by itself.
    held_because = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["drug", "number"], name="version_numbers_are_unique")]

    def __str__(self) -> str:
        return f"version {self.number}"

    @property
    def model(self) -> Model:
        return parse_model(self.model_toml)

    @property
    def is_prior(self) -> bool:
        return self.snapshot_id is None


class Publication(Immutable):
    """A drug's latest publication names its live version. No actor means that it went live by itself."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="publications", db_index=False)
    version = models.ForeignKey(Version, models.PROTECT, related_name="publications")
    actor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    reason = models.CharField(max_length=300)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["drug", "-id"])]


def live_version(drug: Drug, *, approved: bool = False) -> Version | None:
    """With `approved`, the last that a person made live."""
    publications = drug.publications.exclude(actor=None) if approved else drug.publications.all()
    latest = publications.select_related("version").defer("version__report").order_by("-id").first()
    return latest.version if latest else None
