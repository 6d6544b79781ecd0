"""A manager's uploads of genotypes, and a clinician's record of a patient's consent to them."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from farm.jobs.models import Job
from farm.portal.access import Request, at_site, in_record
from farm.portal.forms.base import Form, form_page
from farm.portal.forms.research import GenotypesForm
from farm.portal.navigation import address
from farm.portal.views.paging import paged
from farm.records.record import Record
from farm.research import genotypes
from farm.sites.models import Role


@at_site(Role.MANAGER)
def uploads(request: Request) -> HttpResponse:
    form = GenotypesForm(request, files=request.FILES or None)

    def save() -> str:
        file = form.cleaned_data["file"]
        genotypes.upload(actor=request.user, site=request.site, name=file.name, size=file.size, **form.cleaned_data)
        return reverse("genotypes", args=[request.site.pk])

    page = paged(request, request.site.genotype_uploads.select_related("created_by").order_by("-id"))
    jobs = {job.subject: job for job in Job.objects.filter(task=genotypes.STORE, subject__in=[up.pk for up in page])}
    shown = {
        "page": page,
        "rows": [(upload, jobs.get(upload.pk)) for upload in page],
        "working": any(job.unfinished for job in jobs.values()),
        "limits": genotypes,
    }
    return form_page(request, form, save, template="research/genotypes.html", **shown)


@in_record
@require_POST
def consent(request: Request, record: Record) -> HttpResponse:
    genotypes.set_consent(actor=request.user, patient=record.patient, given=True)
    messages.success(request, "The consent to research with genotypes is recorded.")
    return redirect(address("record", record.patient))


@in_record
def withdraw(request: Request, record: Record) -> HttpResponse:
    back = address("record", record.patient)

    def save() -> str:
        genotypes.set_consent(actor=request.user, patient=record.patient, given=False)
        messages.success(request, "No genotypes of this patient are kept, or will be.")
        return back

    lead = (
        "Any genotypes of this patient are deleted for good, and later uploads pass them over. "
        "Their doses and levels stay as they are, and so do the reports of finished studies, which name no one."
    )
    shown = {"title": "The patient does not consent", "submit": "Record it, and delete the genotypes", "back": back}
    return form_page(request, Form(request), save, lead=lead, record=record, **shown)
