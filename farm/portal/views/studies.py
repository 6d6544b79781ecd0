"""The curator's studies of a drug's pool."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from farm.engine.errors import Refusal
from farm.portal.access import Request, for_role
from farm.portal.charts.sheets import download
from farm.portal.forms.base import form_page
from farm.portal.forms.research import STUDY_FORMS, PromotionForm
from farm.portal.views.curation import active_drug
from farm.portal.views.outcomes import model_in_force, scale_named
from farm.portal.views.paging import paged
from farm.research import studies
from farm.research.models import Study
from farm.sites.models import Role
from farm.studies.rendering.page import as_fragment, as_page
from farm.studies.rendering.sheet import as_csv
from farm.studies.report import Report


@for_role(Role.CURATOR)
def overview(request: Request, drug: str) -> HttpResponse:
    found, key = active_drug(drug), request.GET.get("scale", "")
    listed = found.studies.select_related("revision", "author", "finding").defer("finding__report_json")
    page = paged(request, listed.order_by("-id"))
    rows = [(study, studies.status_of(study)) for study in page]
    context = {
        "drug": found,
        "scale": key and scale_named(found.definition, key),
        "kinds": [(kind, form.lead) for kind, form in STUDY_FORMS.items() if not (key and kind == Study.Kind.VARIANTS)],
        "page": page,
        "rows": rows,
        "working": any(status.state == "running" for _, status in rows),
    }
    return render(request, "research/studies.html", context)


@for_role(Role.CURATOR)
def new(request: Request, drug: str, study_kind: str) -> HttpResponse:
    if study_kind not in Study.Kind.values:
        raise Http404
    found, kind, key = active_drug(drug), Study.Kind(study_kind), request.GET.get("scale", "")
    subject = scale_named(found.definition, key).name if key else "Levels"
    proposer = found.studies.filter(pk=_number(request.GET.get("from", ""))).exclude(finding=None).first()
    second = proposer.finding.report.proposed_model if proposer else model_in_force(found, key)
    form = STUDY_FORMS[kind](request, found.definition, initial={"second": second})

    def save() -> str:
        study = studies.start(actor=request.user, drug=found, kind=kind, scale=key, options=form.options())
        return reverse("study", args=[drug, study.pk])

    title, back = f"{found}, {subject.lower()}: {kind.label.lower()}", reverse("studies", args=[drug])
    return form_page(request, form, save, title=title, lead=form.lead, submit="Start", back=back)


@for_role(Role.CURATOR)
def one_study(request: Request, drug: str, study: int) -> HttpResponse:
    found, form = _study(drug, study), PromotionForm(request)
    report = found.finding.report if hasattr(found, "finding") else None

    def save() -> str:
        promoted = studies.promote(actor=request.user, study=found, reason=form.cleaned_data["reason"])
        if promoted.trial_id:
            return reverse("study", args=[drug, study])
        messages.success(request, "The scale has this model now, and is being refitted.")
        return reverse("outcomes", args=[drug])

    context = {
        "drug": found.drug,
        "study": found,
        "status": studies.status_of(found),
        "report": report,
        "fragment": report and as_fragment(report),
        "candidate": studies.candidate_job(found),
    }
    return form_page(request, form, save, template="research/study.html", **context)


@for_role(Role.CURATOR)
def progress(request: Request, drug: str, study: int) -> HttpResponse:
    found = _study(drug, study)
    if (status := studies.status_of(found)).state != "running":
        return HttpResponseClientRefresh()
    return render(request, "research/progress.html", {"drug": found.drug, "study": found, "status": status})


@for_role(Role.CURATOR)
@require_POST
def stop(request: Request, drug: str, study: int) -> HttpResponse:
    studies.stop(actor=request.user, study=_study(drug, study))
    return redirect("study", drug, study)


@for_role(Role.CURATOR)
def report_page(request: Request, drug: str, study: int) -> HttpResponse:
    return download(f"{drug}-study-{study}.html", "text/html", as_page(_report(drug, study)))


@for_role(Role.CURATOR)
def report_sheet(request: Request, drug: str, study: int) -> HttpResponse:
    return download(f"{drug}-study-{study}.csv", "text/csv", "\N{BYTE ORDER MARK}" + as_csv(_report(drug, study)))


def _study(drug: str, pk: int) -> Study:
    return get_object_or_404(active_drug(drug).studies, pk=pk)


def _report(drug: str, pk: int) -> Report:
    if not hasattr(study := _study(drug, pk), "finding"):
        raise Refusal("This study has no report.")
    return study.finding.report


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 18 else 0
