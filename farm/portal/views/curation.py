"""A drug's pool: its population parameters, its versions and its refits."""

from datetime import timedelta

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from farm.curation import actions
from farm.drugs.actions import set_schedule
from farm.drugs.models import Drug, all_drugs
from farm.jobs.models import Job
from farm.pool.models import live_version
from farm.portal import parameters
from farm.portal.access import Request, for_role
from farm.portal.forms.base import Form, ReasonForm, form_page
from farm.portal.views.drugs import indication_rows
from farm.records.usability import WHY_NOT, Use
from farm.sites.models import Role

VERSIONS_SHOWN = 30
JOBS_SHOWN = 5
SCHEDULES = {60: "Every minute", 900: "Every 15 minutes", 3600: "Every hour", 86400: "Every day", 604800: "Every week"}


class ScheduleForm(Form):
    every = forms.TypedChoiceField(label="Refit", choices=SCHEDULES, coerce=lambda text: timedelta(seconds=int(text)))


def _drug(slug: str) -> Drug:
    return get_object_or_404(all_drugs(), slug=slug)


def _jobs(drug: Drug) -> dict[str, object]:
    jobs = list(Job.objects.filter(task=actions.REFIT, subject=drug.pk).order_by("-id")[:JOBS_SHOWN])
    return {
        "drug": drug,
        "jobs": jobs,
        "working": jobs[0] if jobs and jobs[0].unfinished else None,
        "next_refit": actions.next_refit(drug),
        "schedule": SCHEDULES.get(int(drug.refit_every.total_seconds()), f"Every {drug.refit_every}"),
    }


@for_role(*Role)
def pool(request: Request, drug: str) -> HttpResponse:
    found, is_curator = _drug(drug), request.user.has_role(Role.CURATOR)
    if not found.is_active:
        return redirect("drug_entry", drug)
    live, versions = live_version(found), list(found.versions.order_by("-number")[:VERSIONS_SHOWN])
    published = {
        each.version_id: each
        for each in found.publications.select_related("actor").filter(version__in=versions).order_by("id")
    }
    context = {
        "drug": found,
        "live": live,
        "is_curator": is_curator,
        "indications": indication_rows(found, live),
        "effects": live and live.report.get("effects"),
    }
    if is_curator:
        waiting = versions[0] if versions and versions[0].pk not in published else None
        shown = [each for each in reversed(versions) if each.pk in published or each == waiting]
        context |= _jobs(found) | {
            "waiting": waiting,
            "versions": [(each, published.get(each.pk)) for each in versions],
            "trends": parameters.trends(shown, live, found.revision.model if actions.has_prior(found) else None),
            "new_prior": actions.has_prior(found) and (live is None or live.revision.model != found.revision.model),
        }
    return render(request, "pool.html", context)


@for_role(Role.CURATOR)
def jobs(request: Request, drug: str) -> HttpResponse:
    """Polled while a job runs. When that has ended, the whole page has news."""
    context = _jobs(_drug(drug))
    if request.htmx and not context["working"]:
        return HttpResponseClientRefresh()
    return render(request, "parts/jobs.html", context)


@for_role(Role.CURATOR)
@require_POST
def refit(request: Request, drug: str) -> HttpResponse:
    actions.refit_now(actor=request.user, drug=_drug(drug))
    return redirect("drug", drug)


@for_role(Role.CURATOR)
def schedule(request: Request, drug: str) -> HttpResponse:
    found, back = _drug(drug), reverse("drug", args=[drug])
    form = ScheduleForm(request, initial={"every": int(found.refit_every.total_seconds())})

    def save() -> str:
        set_schedule(actor=request.user, drug=found, **form.cleaned_data)
        return back

    lead = "A refit is skipped where the data and the model have not changed."
    return form_page(request, form, save, title=f"Schedule for {found}", lead=lead, back=back)


class ActivateForm(Form):
    checked = forms.BooleanField(label="I have checked this entry's figures against their sources")
    revision = forms.CharField(widget=forms.HiddenInput)


@for_role(Role.CURATOR)
def activate(request: Request, drug: str) -> HttpResponse:
    found = _drug(drug)
    form = ActivateForm(request, initial={"revision": found.revision_id})

    def save() -> str:
        actions.activate(actor=request.user, drug=found, seen=form.cleaned_data["revision"])
        return reverse("drug", args=[drug])

    advised = (
        "be advised from its published prior" if actions.has_prior(found) else "be advised once a fit is made live"
    )
    lead = f"Clinicians at every site will be able to record {found}, and will {advised}."
    back = reverse("drug_entry", args=[drug])
    return form_page(request, form, save, title=f"Activate {found}", lead=lead, submit="Activate", back=back)


@for_role(Role.CURATOR)
def publish_prior(request: Request, drug: str) -> HttpResponse:
    found, form, back = _drug(drug), ReasonForm(request), reverse("drug", args=[drug])

    def save() -> str:
        actions.publish_prior(actor=request.user, drug=found, **form.cleaned_data)
        return back

    lead = "Every patient will be advised from the model as it is written, without what the pool has taught."
    return form_page(
        request, form, save, title=f"Dose {found} from its prior", lead=lead, submit="Make it live", back=back
    )


class PublishForm(Form):
    reason = forms.CharField(max_length=300)
    instead_of = forms.IntegerField(required=False, widget=forms.HiddenInput)


@for_role(Role.CURATOR)
def version(request: Request, drug: str, number: int) -> HttpResponse:
    found = _drug(drug)
    shown, live = get_object_or_404(found.versions, number=number), live_version(found)
    form = PublishForm(request, initial={"instead_of": live and live.number})

    def save() -> str:
        actions.publish(actor=request.user, version=shown, **form.cleaned_data)
        messages.success(request, f"Version {number} is live.")
        return reverse("drug", args=[drug])

    context = {
        "drug": found,
        "version": shown,
        "live": live,
        "rows": parameters.compared(shown, live if live != shown else None),
        "effects": shown.report.get("effects"),
        "left_out": [(WHY_NOT[Use[use]], count) for use, count in shown.report.get("left_out", {}).items()],
        "publications": shown.publications.select_related("actor").order_by("id"),
    }
    return form_page(request, form, save, template="version.html", **context)
