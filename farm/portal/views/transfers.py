"""Clinicians' pages for handing a patient over and taking one on."""

from django.contrib import messages
from django.forms import ModelChoiceField
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from farm.curation import transfer as transfers
from farm.portal.access import Request, at_site, in_record
from farm.portal.forms.base import Form, form_page
from farm.portal.forms.exchange import AcceptForm
from farm.portal.navigation import address
from farm.portal.views.paging import paged
from farm.records.models import Transfer
from farm.records.record import Record
from farm.sites.access import audit
from farm.sites.models import Role, Site


@at_site(Role.CLINICIAN)
def handovers(request: Request) -> HttpResponse:
    audit(request.user, "opened hand-overs", site_id=request.site.pk)
    sent = request.site.transfers_out.select_related("patient", "receiver").order_by("-id")
    offered = transfers.offers().filter(receiver=request.site).order_by("id")
    return render(request, "handovers.html", {"offered": offered, "page": paged(request, sent)})


@in_record
def offer(request: Request, record: Record) -> HttpResponse:
    form = Form(request)
    form.fields["receiver"] = ModelChoiceField(Site.objects.exclude(pk=request.site.pk), label="To", empty_label="")

    def save() -> str:
        made = transfers.offer(actor=request.user, patient=record.patient, **form.cleaned_data)
        messages.info(request, f"This is hand-over {made.pk}. Quote that number in your referral to {made.receiver}.")
        return reverse("handovers", args=[request.site.pk])

    lead = (
        "The other site sees only this site's name, yours and the hand-over's number. Once it accepts, the whole "
        "record moves there with its notes, and this site can no longer open it."
    )
    shown = {"title": "Hand over to another site", "lead": lead, "submit": "Offer the patient", "record": record}
    return form_page(request, form, save, back=address("record", record.patient), **shown)


@at_site(Role.CLINICIAN)
def accept(request: Request, transfer: int) -> HttpResponse:
    found = get_object_or_404(request.site.transfers_in, pk=transfer, state=Transfer.State.OFFERED)
    form = AcceptForm(request)

    def save() -> str:
        patient = transfers.accept(actor=request.user, transfer=found, confirmed=form.confirmed, **form.cleaned_data)
        messages.info(request, "The record is now this site's. Check that it is the patient whom you expected.")
        return address("record", patient)

    lead = f"{found.offered_by} of {found.sender} offers a patient. Accept only if their referral has this number."
    back = reverse("handovers", args=[request.site.pk])
    return form_page(request, form, save, title=f"Accept hand-over {found.pk}", lead=lead, submit="Accept", back=back)


@at_site(Role.CLINICIAN)
@require_POST
def decline(request: Request, transfer: int) -> HttpResponse:
    transfers.decline(actor=request.user, transfer=get_object_or_404(request.site.transfers_in, pk=transfer))
    return redirect("handovers", request.site.pk)


@at_site(Role.CLINICIAN)
@require_POST
def withdraw(request: Request, transfer: int) -> HttpResponse:
    transfers.withdraw(actor=request.user, transfer=get_object_or_404(request.site.transfers_out, pk=transfer))
    return redirect("handovers", request.site.pk)
