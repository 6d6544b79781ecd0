from django.db import models
from django.db.models import Sum
from django.utils import timezone

from farm.drugs.models import Drug, Revision
from farm.engine.model import Model
from farm.engine.model_file import parse_model
from farm.pool.models import RuleSet, Snapshot, Trial, Version
from farm.records.models import Patient
from farm.sites.immutable import Immutable
from farm.sites.models import Site, User
from farm.studies.report import Report


class ScaleModel(Immutable):
    """A curator's response model for one outcome scale. The latest is in force, and an empty one means the default."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="scale_models")
    scale = models.CharField(max_length=40)
    model_toml = models.TextField(blank=True)
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now)


class ResponseFit(Immutable):
    """One scale against exposure, or the `problem` that prevented that. It holds nothing of a single patient."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="response_fits")
    scale = models.CharField(max_length=40)
    # Of the table and the model that it was given.
    input_hash = models.CharField(max_length=64)
    model_toml = models.TextField(blank=True)
    report = models.JSONField(default=dict)
    problem = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["drug", "scale", "-id"])]


class Study(models.Model):
    """A curator's question to a drug's levels or, with a `scale`, to one of its outcomes."""

    class Kind(models.TextChoices):
        COVARIATES = "covariates", "Covariate search"
        INTERACTIONS = "interactions", "Interactions"
        VARIANTS = "variants", "Pharmacogenomic screen"
        BOOTSTRAP = "bootstrap", "Bootstrap"
        ESTIMATORS = "estimators", "Naive pooling and two stages"
        COMPARISON = "comparison", "Comparison of two models"

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="studies")
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="+")
    kind = models.CharField(max_length=20, choices=Kind)
    scale = models.CharField(max_length=40, blank=True)
    # The scale's own model at that time.
    scale_model = models.ForeignKey(ScaleModel, models.PROTECT, null=True, related_name="+")
    # Empty for a scale's default model, until the pool has been read.
    model_toml = models.TextField(blank=True)
    options = models.JSONField(default=dict)
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    stopped_at = models.DateTimeField(null=True)
    trial = models.OneToOneField(Trial, models.PROTECT, null=True, related_name="+")
    # What its first job read, so that every part reads the same.
    snapshot = models.OneToOneField(Snapshot, models.PROTECT, null=True, related_name="+")
    rule_set = models.ForeignKey(RuleSet, models.PROTECT, null=True, related_name="+")
    live = models.ForeignKey(Version, models.PROTECT, null=True, related_name="+")
    left_out = models.JSONField(default=list)
    input_hash = models.CharField(max_length=64, blank=True)

    class Meta:
        verbose_name_plural = "studies"

    @property
    def model(self) -> Model:
        return parse_model(self.model_toml)

    @property
    def subject(self) -> str:
        scale = self.revision.definition.scale(self.scale)
        return scale.name if scale else "Levels"


class Part(models.Model):
    """Some of a study's replicates, or some `blocks` of its variants, for one worker."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="parts", db_index=False)
    number = models.PositiveSmallIntegerField()
    blocks = models.JSONField(default=list)
    result_json = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["study", "number"], name="part_numbers_are_unique")]


class Finding(Immutable):
    study = models.OneToOneField(Study, models.PROTECT, related_name="finding")
    summary = models.TextField()
    report_json = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def report(self) -> Report:
        return Report.model_validate_json(self.report_json)


class Consent(models.Model):
    """A patient's last word on research with their genotypes. The audit log has the earlier ones."""

    patient = models.OneToOneField(Patient, models.CASCADE, related_name="genotype_consent")
    given = models.BooleanField()
    # By a manager, for a whole upload.
    attested = models.BooleanField(default=False)
    recorded_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    recorded_at = models.DateTimeField(default=timezone.now)

    @property
    def calls(self) -> int:
        return Calls.objects.filter(patient=self.patient_id).aggregate(all=Sum("called"))["all"] or 0


class Variant(models.Model):
    """Its id is its place in every patient's calls, which count the copies of any allele but `reference`."""

    name = models.CharField(max_length=200, unique=True)
    # Empty where the tables give the copies as numbers.
    reference = models.TextField(blank=True)


class Calls(models.Model):
    """One patient's calls for a block of variants. `farm.research.calls` packs them."""

    patient = models.ForeignKey(Patient, models.CASCADE, related_name="+", db_index=False)
    block = models.PositiveIntegerField(db_index=True)
    called = models.PositiveSmallIntegerField()
    packed = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["patient", "block"], name="one_block_of_calls")]


class Upload(models.Model):
    """A table of genotypes. Its `result` names patients by their place in the file, and never by their code."""

    site = models.ForeignKey(Site, models.PROTECT, related_name="genotype_uploads")
    rows = models.CharField(max_length=10, blank=True)
    gzipped = models.BooleanField(default=False)
    attested = models.BooleanField(default=False)
    result = models.JSONField(default=dict)
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)


class UploadPiece(models.Model):
    """A few megabytes of the file, until its job ends."""

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="pieces")
    content = models.BinaryField()
