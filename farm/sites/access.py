"""Who may act, and the audit row that each act leaves."""

from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db import models

from farm.sites.models import AuditEvent, Role, User


def require(actor: User, role: Role, site_id: int | None = None) -> None:
    if not actor.has_role(role, site_id):
        raise PermissionDenied(f"Only a {role.label.lower()} may do this.")


def may_grant(actor: User, role: Role, site_id: int | None) -> bool:
    """A manager appoints the site's people. An operator appoints everyone but clinicians, who open records."""
    return actor.has_role(Role.MANAGER, site_id) or (actor.has_role(Role.OPERATOR) and role != Role.CLINICIAN)


def audit(
    actor: User | None,
    action: str,
    subject: models.Model | None = None,
    *,
    site_id: int | None = None,
    patient: UUID | None = None,
) -> None:
    named = "" if subject is None else f"{subject._meta.model_name} {subject.pk}"
    AuditEvent.objects.create(actor=actor, action=action, subject=named, site_id=site_id, patient=patient)
