"""What a curator, or the schedule, does to a drug's pool."""

from datetime import datetime

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import F, Q
from django.utils import timezone

from farm.advice.models import Recommendation
from farm.drugs.actions import lock, lock_as_seen, save_drug
from farm.drugs.models import Drug, active_drugs, all_drugs
from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.jobs.models import Job
from farm.jobs.running import enqueue
from farm.pool import versions
from farm.pool.models import Verdict, Version, live_version, pin_of
from farm.sites.access import audit, require
from farm.sites.models import SITE_ROLES, Role, User
from farm.sites.notifications import notify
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
    return versions.states_a_prior(drug.revision.model)


@transaction.atomic
def publish_prior(*, actor: User, drug: Drug, reason: str) -> None:
    require(actor, Role.CURATOR)
    if not lock(drug).is_active or not has_prior(drug):
        raise Refusal("Only an active drug whose model states a whole prior can be dosed from it.")
    prior = Version(drug=drug, revision=drug.revision, model_toml=drug.revision.model_toml)
    versions.make_live(versions.store(prior, actor=actor), actor=actor, reason=reason)


@transaction.atomic
def publish(*, actor: User, version: Version, instead_of: int | None, reason: str, overrule: bool = False) -> None:
    """`instead_of` is the number of the version that the curator saw as live. An older one than that is a rollback.

    `overrule` says that the curator has seen that the version was rejected or withdrawn.
    """
    live = _as_seen(actor, version.drug, instead_of, reason)
    if version == live:
        raise Refusal(f"Version {version.number} is live already.")
    if (verdict := version.verdicts.filter(lifted_at=None).first()) and not overrule:
        raise Refusal(f"Meanwhile {verdict.actor} has {verdict.kind} this version. Read why, and decide again.")
    if going_back := goes_back(version, live):
        _withdraw_later(actor, version, reason)
    elif version.proposed:
        _adopt_model(actor, version)
    versions.make_live(version, actor=actor, reason=reason, pinned=going_back)


def goes_back(version: Version, live: Version | None) -> bool:
    return live is not None and version.number < live.number and version.publications.exists()


def _withdraw_later(actor: User, version: Version, reason: str) -> None:
    """Every later version that has been live, since each may have had the fault."""
    later = version.drug.versions.filter(number__gt=version.number).exclude(publications=None).only("drug")
    withdrawn = [each for each in later if each.verdict is None]
    for each in withdrawn:
        Verdict.objects.create(version=each, kind=Verdict.Kind.WITHDRAWN, actor=actor, reason=reason)
        audit(actor, "withdrew version", each)
    advised = Recommendation.objects.filter(version__in=withdrawn).values_list("patient__site", flat=True)
    body = f"{reason}\n\nYour site's page of the pool lists the advice that came from it. Please look at each again."
    for site_id in advised.distinct():
        for role in SITE_ROLES:
            notify(role, site_id, subject=f"A {version.drug} model was withdrawn", body=body)


def _adopt_model(actor: User, version: Version) -> None:
    drug = all_drugs().get(pk=version.drug_id)
    keys, model_toml = drug.definition.model_dump(mode="json"), version.revision.model_toml
    if drug.revision.model != version.revision.model:
        save_drug(actor=actor, drug=drug, seen=str(drug.revision_id), keys=keys, model_toml=model_toml)


@transaction.atomic
def reject(*, actor: User, version: Version, reason: str) -> None:
    _decider(actor, version.drug, reason)
    if version.publications.exists() or version.verdicts.exists():
        raise Refusal("Meanwhile someone has decided on this version. Look at it again.")
    Verdict.objects.create(version=version, kind=Verdict.Kind.REJECTED, actor=actor, reason=reason)
    audit(actor, "rejected version", version)


@transaction.atomic
def set_pin(*, actor: User, drug: Drug, seen: int | None, pinned: bool, reason: str) -> None:
    """`seen` is the number of the version that the curator saw as live. Pinning it approves it too."""
    live = _as_seen(actor, drug, seen, reason)
    if live is None or bool(pin_of(drug)) == pinned:
        raise Refusal("It is pinned already." if live and pinned else "There is no such version to pin or unpin.")
    versions.make_live(live, actor=actor, reason=reason, pinned=pinned)


def _as_seen(actor: User, drug: Drug, seen: int | None, reason: str) -> Version | None:
    _decider(actor, drug, reason)
    live = live_version(drug)
    if (live.number if live else None) != seen:
        raise Refusal(f"Meanwhile {live} has gone live. Compare with that one, and decide again.")
    return live


def _decider(actor: User, drug: Drug, reason: str) -> None:
    require(actor, Role.CURATOR)
    check_reason(reason)
    lock(drug)


def check_reason(reason: str) -> None:
    if not 0 < len(reason.strip()) <= len(reason) <= 300:
        raise ValidationError({"reason": "Say why, in 300 characters at most."})


def refit_now(*, actor: User, drug: Drug) -> Job:
    return ask_for_refit(actor, drug, REFIT, "asked for refit")


@transaction.atomic
def ask_for_refit(actor: User, drug: Drug, task: str, audited_as: str) -> Job:
    require(actor, Role.CURATOR)
    if not drug.is_active:
        raise Refusal("A draft has no pool. Activate the drug first.")
    job = enqueue(task, drug.pk, actor=actor)
    audit(actor, audited_as, job)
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
