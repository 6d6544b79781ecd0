"""Links to the portal's pages."""

from django.http import HttpRequest
from django.urls import reverse

from farm.drugs.models import Drug
from farm.records.models import Patient


def page(request: HttpRequest, name: str, *arguments: object) -> str:
    return request.build_absolute_uri(reverse(name, args=arguments))


def dosing_page(request: HttpRequest, patient: Patient, drug: Drug) -> str:
    return page(request, "dosing", patient.site_id, patient.uuid, drug.slug)
