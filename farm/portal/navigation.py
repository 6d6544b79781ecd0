"""The links that a person's roles give them, and the addresses of a patient's pages."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from farm.records.models import Patient
from farm.sites.models import Role, Site, User


def address(name: str, patient: Patient, *more: object) -> str:
    return reverse(name, args=[patient.site_id, patient.uuid, *more])


def links(user: User, site: Site | None) -> list[tuple[str, str]]:
    found = []
    if site and user.has_role(Role.CLINICIAN, site.pk):
        found += [("Attention", reverse("worklist", args=[site.pk])), ("Patients", reverse("patients", args=[site.pk]))]
    if site and user.has_role(Role.MANAGER, site.pk):
        found += [("Site", reverse("manage", args=[site.pk])), ("Audit log", reverse("site_audit", args=[site.pk]))]
    if user.has_role(Role.OPERATOR):
        found.append(("Installation", reverse("operate")))
    return [*found, ("Drugs", reverse("drugs"))] if user.held else []


def sites_of(user: User) -> list[Site]:
    return list(dict.fromkeys(held.site for held in user.held if held.site))


def navigation(request: HttpRequest) -> dict[str, Any]:
    installation = {
        "demo": settings.DEMO,
        "sends_mail": settings.SENDS_MAIL,
        "single_sign_on": bool(settings.SOCIALACCOUNT_PROVIDERS),
        "idle_seconds": settings.IDLE_SECONDS,
    }
    user = getattr(request, "user", None)
    if not isinstance(user, User):
        return installation
    sites = sites_of(user)
    site = getattr(request, "site", sites[0] if len(sites) == 1 else None)
    found = links(user, site)
    here = max((url for _, url in found if request.path.startswith(url)), key=len, default="")
    return installation | {"site": site, "several_sites": len(sites) > 1, "links": found, "here": here}
