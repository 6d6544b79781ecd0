from functools import cached_property

from django.db import models
from django.db.models import Q
from django.utils import timezone

from farm.drugs.models import Drug, Revision
from farm.engine.model import Model
from farm.engine.model_file import parse_model
from farm.pool.disclosure import FEWEST_PATIENTS
from farm.pool.rules import Rule
from farm.records.models import Patient
from farm.sites.immutable import Immutable
from farm.sites.models import Site, User


class Snapshot(Immutable):
    """Names the rows that a fit read, and copies none, so that erasing a patient leaves nothing here."""

    row_ids = models.BinaryField()
    data_hash = models.CharField(max_length=64)
    taken_at = models.DateTimeField()


class RuleSet(Immutable):
    """All of a drug's exclusion rules, as they stood after one change. The latest is in force."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="rule_sets")
    number = models.PositiveIntegerField()
    keys = models.JSONField()
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["drug", "number"], name="rule_set_numbers_are_unique")]

    @property
    def rules(self) -> list[Rule]:
        return [Rule.model_validate(each) for each in self.keys]


class Version(Immutable):
    """A model that can be made live: a fit to a snapshot or, with no snapshot, the published prior."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    revision = models.ForeignKey(Revision, models.PROTECT, related_name="+")
    snapshot = models.OneToOneField(Snapshot, models.PROTECT, null=True, related_name="+")
    rule_set = models.ForeignKey(RuleSet, models.PROTECT, null=True, related_name="+")
    # The fit from which this one's search began.
    start = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")
    # Its model was proposed, and becomes the drug's own if a curator publishes it.
    proposed = models.BooleanField(default=False)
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

    @cached_property
    def verdict(self) -> "Verdict | None":
        """The one that stands against it."""
        return self.verdicts.filter(lifted_at=None).select_related("actor").first()


class Publication(Immutable):
    """A drug's latest publication names its live version. No actor means that it went live by itself."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="publications", db_index=False)
    version = models.ForeignKey(Version, models.PROTECT, related_name="publications")
    actor = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    reason = models.CharField(max_length=300)
    # No refit takes the place of a pinned version by itself.
    pinned = models.BooleanField(default=False)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["drug", "-id"])]


class Verdict(models.Model):
    """A curator's decision against a version. Making the version live after all lifts it."""

    class Kind(models.TextChoices):
        REJECTED = "rejected"
        WITHDRAWN = "withdrawn"

    version = models.ForeignKey(Version, models.PROTECT, related_name="verdicts")
    kind = models.CharField(max_length=10, choices=Kind)
    actor = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=300)
    at = models.DateTimeField(default=timezone.now)
    lifted_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["version"], condition=Q(lifted_at=None), name="one_verdict")]


class Standing(models.Model):
    """What the last screen of a drug's pool found of one site."""

    site = models.ForeignKey(Site, models.CASCADE, related_name="standings", db_index=False)
    drug = models.ForeignKey(Drug, models.PROTECT, related_name="standings")
    screened_at = models.DateTimeField()
    # What looks wrong, and the factor by which the site's levels are off. A doubt keeps the site out of the fit.
    doubt = models.TextField(blank=True)
    factor = models.FloatField(null=True)
    doubted_at = models.DateTimeField(null=True)
    # The curator's word that the site truly differs. It holds for the factor that they saw.
    vouched_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    vouched_factor = models.FloatField(null=True)
    vouched_why = models.CharField(max_length=300, blank=True)
    # A smaller change in its levels, which is a warning only.
    drift = models.TextField(blank=True)
    # What the site has contributed, and how it compares.
    figures = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["site", "drug"], name="one_standing_per_site")]

    @property
    def in_doubt(self) -> bool:
        return bool(self.doubt) and self.vouched_by_id is None

    @property
    def has_figures(self) -> bool:
        """Whether it has patients enough for its figures to be shown to others."""
        return bool(self.figures.get("patients", 0) >= FEWEST_PATIENTS)


class Score(Immutable):
    """How the levels that arrived since the score before it were forecast, by a version that had seen none of them."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="scores")
    # The period ends with this version's snapshot. A drug's first score only opens the next.
    until = models.OneToOneField(Version, models.PROTECT, related_name="+")
    forecaster = models.ForeignKey(Version, models.PROTECT, null=True, related_name="+")
    figures = models.JSONField(default=dict)
    at = models.DateTimeField(default=timezone.now)


class Trial(models.Model):
    """A fit that a curator asked for. Only a proposal gives a version, and none goes live by itself."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="trials")
    model_toml = models.TextField()
    rule_keys = models.JSONField(default=list)
    is_proposal = models.BooleanField(default=False)
    reason = models.CharField(max_length=300)
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    report = models.JSONField(default=dict)
    version = models.OneToOneField(Version, models.PROTECT, null=True, related_name="trial")

    @property
    def rules(self) -> list[Rule]:
        return [Rule.model_validate(each) for each in self.rule_keys]


class Inquiry(models.Model):
    """A curator's question about the levels that match a rule, whose `why` is the question."""

    drug = models.ForeignKey(Drug, models.PROTECT, related_name="inquiries")
    rule_keys = models.JSONField()
    only_outliers = models.BooleanField()
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def rule(self) -> Rule:
        return Rule.model_validate(self.rule_keys)


class Query(models.Model):
    """An inquiry, as put to a level's own site. Correcting, withdrawing or setting aside the level answers it too."""

    inquiry = models.ForeignKey(Inquiry, models.CASCADE, related_name="queries")
    patient = models.ForeignKey(Patient, models.CASCADE, related_name="+")
    # No foreign key, so that nothing stands in the way of deleting levels in bulk.
    level_id = models.BigIntegerField(unique=True)
    confirmed_at = models.DateTimeField(null=True)


def live_version(drug: Drug, *, approved: bool = False) -> Version | None:
    """With `approved`, the last that a person made live."""
    publications = drug.publications.exclude(actor=None) if approved else drug.publications.all()
    latest = publications.select_related("version").defer("version__report").order_by("-id").first()
    return latest.version if latest else None


def pin_of(drug: Drug) -> Publication | None:
    latest = drug.publications.select_related("actor").order_by("-id").first()
    return latest if latest and latest.pinned else None


def rule_set_of(drug: Drug) -> RuleSet | None:
    return drug.rule_sets.order_by("-number").first()


def waiting_versions(drug: Drug) -> list[Version]:
    """Those that a curator has yet to decide on: each proposal, and the newest refit if nothing newer was published."""
    newest = drug.versions.filter(Q(proposed=False) | Q(publications__isnull=False)).order_by("-number").values("pk")
    undecided = drug.versions.filter(Q(proposed=True) | Q(pk__in=newest[:1]), publications=None, verdicts=None)
    return list(undecided.defer("report", "model_toml").order_by("-number"))
