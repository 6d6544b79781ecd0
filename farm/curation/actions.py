"""What a curator, or the schedule, does to a drug's pool."""

from datetime import datetime

from django.db import connection, transaction
from django.db.models import F, Q
from django.utils import timezone

from farm.drugs.actions import lock, lock_as_seen
from farm.drugs.models import Drug, active_drugs, all_drugs
from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.jobs.models import Job
from farm.jobs.running import enqueue
from farm.pool import versions
from farm.pool.models import Version, live_version
from farm.sites.access import audit, require
from farm.sites.models import Role, User
from farm.tables.units import factor

REFIT = "refit"


@transaction.atomic
def activate(*, actor: User, drug: Drug, seen: str) -> None:
    """Clinicians can record the drug from now on, and are advised from its published prior if it has one."""
    require(actor, Role.CURATOR)
    if lock_as_seen(drug, seen).is_active:
        raise Refusal("This drug is active already.")
    drug.activated_at = timezone.now()
    drug.save(update_fields=["activated_at"])
    audit(actor, "activated drug", drug.revision)
    if has_prior(drug):
        publish_prior(actor=actor, drug=drug, reason="Activated with its published prior.")


def has_prior(drug: Drug) -> bool:
    """Whether the model, as written, can dose. Mere starting values for a fit are no prior."""
    model = drug.revision.model
    stated = all(fixed.hold or fixed.prior_sd for fixed in model.fixed.values()) or model.method == "none"
    return stated and family_of(model).can_dose(model)


@transaction.atomic
def publish_prior(*, actor: User, drug: Drug, reason: str) -> None:
    require(actor, Role.CURATOR)
    if not lock(drug).is_active or not has_prior(drug):
        raise Refusal("Only an active drug whose model states a whole prior can be dosed from it.")
    prior = Version(drug=drug, revision=drug.revision, model_toml=drug.revision.model_toml)
    versions.make_live(versions.store(prior, actor=actor), actor=actor, reason=reason)


@transaction.atomic
def publish(*, actor: User, version: Version, instead_of: int | None, reason: str) -> None:
    """`instead_of` is the number of the version that the curator saw as live."""
    require(actor, Role.CURATOR)
    lock(version.drug)
    live = live_version(version.drug)
    if (live.number if live else None) != instead_of:
        raise Refusal(f"Meanwhile {live} has gone live. Compare with that one, and decide again.")
    versions.make_live(version, actor=actor, reason=reason)


@transaction.atomic
def refit_now(*, actor: User, drug: Drug) -> Job:
    require(actor, Role.CURATOR)
    if not drug.is_active:
        raise Refusal("A draft has no pool. Activate the drug first.")
    job = enqueue(REFIT, drug.pk, actor=actor)
    audit(actor, "asked for refit", job)
    return job


def start_due_refits() -> None:
    now = timezone.now()
    due = active_drugs().filter(Q(refit_started_at=None) | Q(refit_started_at__lte=now - F("refit_every")))
    for drug in due:
        with transaction.atomic():
            if due.filter(pk=drug.pk).update(refit_started_at=now):
                enqueue(REFIT, drug.pk, actor=None)


def next_refit(drug: Drug) -> datetime:
    return max(timezone.now(), drug.refit_started_at + drug.refit_every) if drug.refit_started_at else timezone.now()


def warm_up() -> None:
    """Load what advice needs, so that no clinician waits for it."""
    factor("mg/L", "ng/mL")
    families = {drug.revision.model.family: family_of(drug.revision.model) for drug in all_drugs()}
    connection.close()
    for family in families.values():
        family.warm_up()
