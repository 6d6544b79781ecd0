"""A drug's outcomes against its level, and the curator's say in their models."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from farm.drugs.definition import Definition, Scale
from farm.drugs.models import Drug
from farm.engine.model_file import parse_model, write_model
from farm.portal.access import Request, for_role
from farm.portal.charts.outcomes import curves
from farm.portal.charts.sheets import with_charts
from farm.portal.forms.base import form_page
from farm.portal.forms.research import ScaleModelForm
from farm.portal.views.curation import active_drug, schedule_of
from farm.research import scales
from farm.research.exposure import COLUMNS
from farm.sites.models import Role
from farm.studies.proposal import as_published


@for_role(*Role)
def outcomes(request: Request, drug: str) -> HttpResponse:
    found = active_drug(drug)
    rows = [(scale, *scales.last_fits(found, scale.key)) for scale in found.definition.outcomes]
    charts = curves(found.definition, [(scale, good.report) for scale, _, good in rows if good])
    shown = {"drug": found, "rows": rows, "job": scales.last_job(found), "schedule": schedule_of(found)}
    return with_charts(request, "research/outcomes.html", charts, **shown)


@for_role(Role.CURATOR)
@require_POST
def refit(request: Request, drug: str) -> HttpResponse:
    scales.refit_now(actor=request.user, drug=active_drug(drug))
    return redirect("outcomes", drug)


@for_role(Role.CURATOR)
def scale_model(request: Request, drug: str, scale: str) -> HttpResponse:
    found, back = active_drug(drug), reverse("outcomes", args=[drug])
    chosen, own = scale_named(found.definition, scale), scales.own_model(found, scale)
    form = ScaleModelForm(request, initial={"model_toml": model_in_force(found, scale), "seen": own and own.pk})

    def save() -> str:
        scales.set_model(actor=request.user, drug=found, scale=chosen, **form.cleaned_data)
        messages.success(request, "The model is saved, and is being fitted.")
        return back

    shown = {"title": f"The model of “{chosen.name}”", "submit": "Save and refit", "own": own, "columns": COLUMNS}
    return form_page(request, form, save, template="research/scale_model.html", back=back, **shown)


def scale_named(definition: Definition, key: str) -> Scale:
    if (scale := definition.scale(key)) is None:
        raise Http404
    return scale


def model_in_force(drug: Drug, scale: str) -> str:
    """To begin an edit from. A scale's default is known only once it has been fitted."""
    if not scale:
        return drug.revision.model_toml
    if (own := scales.own_model(drug, scale)) and own.model_toml:
        return own.model_toml
    good = scales.last_fits(drug, scale)[1]
    if good is None or good.report["own"]:
        return ""
    return write_model(as_published(parse_model(good.model_toml)).model_copy(update={"fitted": None}))
