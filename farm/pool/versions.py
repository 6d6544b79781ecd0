"""Storing a version, and making one live. Call these in a transaction that has locked the drug."""

from django.db.models import Max
from django.utils import timezone

from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.engine.model import Model
from farm.pool.models import Publication, Version
from farm.sites.access import audit
from farm.sites.models import User


def store(version: Version, *, actor: User | None) -> Version:
    version.number = (version.drug.versions.aggregate(last=Max("number"))["last"] or 0) + 1
    version.save(force_insert=True)
    audit(actor, "stored version", version)
    return version


def make_live(version: Version, *, actor: User | None, reason: str, pinned: bool = False) -> None:
    if not family_of(version.model).can_dose(version.model):
        raise Refusal("This model cannot dose anyone: it lacks a value, or cannot tell how the level follows the dose.")
    Publication.objects.create(drug=version.drug, version=version, actor=actor, reason=reason, pinned=pinned)
    version.verdicts.filter(lifted_at=None).update(lifted_at=timezone.now())
    audit(actor, "pinned version" if pinned else "made version live", version)


def states_a_prior(model: Model) -> bool:
    """Whether the model, as written, can dose. Mere starting values for a fit are no prior."""
    stated = all(fixed.hold or fixed.prior_sd for fixed in model.fixed.values()) or model.method == "none"
    return stated and family_of(model).can_dose(model)
