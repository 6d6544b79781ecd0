"""A site manager's downloads, and erasing a patient."""

from collections.abc import Iterator
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.http import content_disposition_header

from farm.curation import erasure
from farm.curation.transfer_notes import export_notes
from farm.drugs.models import active_drugs
from farm.portal.access import Request, at_site
from farm.portal.forms.base import form_page
from farm.portal.forms.exchange import EraseForm
from farm.records.exports.nonmem import export_nonmem
from farm.records.exports.records import export_records
from farm.records.imports.actions import rejected_rows
from farm.records.imports.template import template
from farm.sites.models import Role


@at_site(Role.MANAGER)
def records(request: Request) -> Any:
    return _download(export_records(actor=request.user, site=request.site), f"records-{timezone.localdate()}")


@at_site(Role.MANAGER)
def notes(request: Request) -> Any:
    return _download(export_notes(actor=request.user, site=request.site), f"notes-{timezone.localdate()}")


@at_site(Role.MANAGER)
def nonmem(request: Request, drug: str) -> Any:
    pieces = export_nonmem(actor=request.user, site=request.site, drug=get_object_or_404(active_drugs(), slug=drug))
    return _download(pieces, f"{drug}-nonmem-{timezone.localdate()}")


@at_site(Role.MANAGER)
def empty_file(request: Request, drug: str) -> Any:
    return _download(template(get_object_or_404(active_drugs(), slug=drug)), f"{drug}-template")


@at_site(Role.MANAGER)
def rejected(request: Request, source: int) -> Any:
    pieces = rejected_rows(actor=request.user, source=get_object_or_404(request.site.imports, pk=source))
    return _download(pieces, f"rejected-rows-{source}")


@at_site(Role.MANAGER)
def erase(request: Request) -> HttpResponse:
    form, back = EraseForm(request), reverse("imports", args=[request.site.pk])

    def save() -> str:
        erasure.erase(actor=request.user, site=request.site, code=form.cleaned_data["code"], confirmed=form.confirmed)
        messages.success(request, "The patient was erased. The next refit goes without them.")
        return back

    lead = (
        "Everything about the patient is deleted, and cannot be brought back. Imports that have not finished are "
        "abandoned, and the rejected rows and file names of earlier ones are dropped, since any might hold the "
        "patient. To keep the record but not pool it, a clinician can leave the patient out of the pool instead."
    )
    submit = "Erase for good" if form.is_bound else "Find the patient"
    return form_page(request, form, save, title="Erase a patient", lead=lead, submit=submit, back=back)


def _download(pieces: Iterator[bytes], name: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, f"{name}.csv")}
    return StreamingHttpResponse(pieces, content_type="text/csv; charset=utf-8", headers=headers)
