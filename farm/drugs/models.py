from datetime import timedelta
from functools import lru_cache

from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from farm.drugs.definition import Definition
from farm.engine.model import Model
from farm.engine.model_file import parse_model
from farm.sites.immutable import Immutable
from farm.sites.models import Site, User

_parse_definition = lru_cache(maxsize=256)(Definition.model_validate_json)


class Revision(Immutable):
    """A drug as a curator saved it. No author means the starter library."""

    definition_json = models.TextField()
    model_toml = models.TextField()
    previous = models.OneToOneField("self", models.PROTECT, null=True, related_name="+")
    author = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def definition(self) -> Definition:
        return _parse_definition(self.definition_json)

    @property
    def model(self) -> Model:
        return parse_model(self.model_toml)


class Drug(models.Model):
    """A draft until a curator has checked and activated it."""

    slug = models.SlugField(max_length=80, unique=True)
    revision = models.OneToOneField(Revision, models.PROTECT, related_name="+")
    activated_at = models.DateTimeField(null=True)
    refit_every = models.DurationField(default=timedelta(days=1))
    refit_started_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.definition.name

    @property
    def definition(self) -> Definition:
        return self.revision.definition

    @property
    def is_active(self) -> bool:
        return self.activated_at is not None


class SiteWindow(models.Model):
    """A site's own window for an indication, in the unit of the window that it replaces."""

    site = models.ForeignKey(Site, models.CASCADE, related_name="windows")
    drug = models.ForeignKey(Drug, models.CASCADE, related_name="+")
    indication = models.CharField(max_length=40)
    measure = models.CharField(max_length=10)
    low = models.FloatField()
    high = models.FloatField()
    reason = models.CharField(max_length=300)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["site", "drug", "indication"], name="one_window_per_site"),
            models.CheckConstraint(condition=Q(low__gt=0, high__gt=F("low")), name="site_window_is_ordered"),
        ]


def all_drugs() -> models.QuerySet[Drug]:
    return Drug.objects.select_related("revision")


def active_drugs() -> models.QuerySet[Drug]:
    return all_drugs().exclude(activated_at=None)
