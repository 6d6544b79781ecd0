"""Who needs attention at a site."""

from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from farm.advice import actions
from farm.advice.models import Alert, open_alerts
from farm.drugs.models import active_drugs
from farm.portal.access import Request, at_site, in_record
from farm.portal.forms.advice import AcknowledgeForm
from farm.portal.forms.base import form_page
from farm.portal.navigation import address
from farm.portal.views.paging import paged, searched_for
from farm.records.record import Record
from farm.sites.access import audit
from farm.sites.models import Role


@at_site(Role.CLINICIAN)
def worklist(request: Request) -> HttpResponse:
    audit(request.user, "opened worklist", site_id=request.site.pk)
    alerts, drugs = open_alerts().filter(site=request.site), {drug.pk: drug for drug in active_drugs()}
    counts = dict(alerts.order_by().values_list("kind").annotate(Count("id")))
    if text := searched_for(request):
        alerts = alerts.filter(Q(patient__code__icontains=text) | Q(patient__label__icontains=text))
    kind = next((kind for kind in Alert.Kind if str(kind.value) == request.GET.get("kind")), None)
    drug = next((drug for drug in drugs.values() if drug.slug == request.GET.get("drug")), None)
    alerts = alerts.filter(**{name: value for name, value in (("kind", kind), ("drug", drug)) if value})
    page = paged(request, alerts.select_related("patient"))
    context = {
        "page": page,
        "rows": [(alert, drugs[alert.drug_id]) for alert in page],
        "kinds": [(each, counts.get(each, 0)) for each in Alert.Kind],
        "drugs": drugs.values(),
        "chosen": {"kind": kind, "drug": drug, "q": text},
    }
    return render(request, "worklist.html", context)


@in_record
def acknowledge(request: Request, record: Record, alert: int) -> HttpResponse:
    found = get_object_or_404(record.patient.alerts, pk=alert)
    form, drug = AcknowledgeForm(request), record.drugs[found.drug_id]
    form.fields["response"].required = found.is_urgent
    back = address("dosing", record.patient, drug.slug)

    def save() -> str:
        actions.acknowledge(actor=request.user, alert=found, response=form.cleaned_data["response"])
        return back

    title, lead = f"Acknowledge: {found.get_kind_display().lower()}", f"{drug}: {found.text}."
    return form_page(request, form, save, title=title, lead=lead, submit="Acknowledge", back=back, record=record)
