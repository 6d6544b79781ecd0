"""A drug's pool: its population parameters, its versions and its refits."""

from datetime import timedelta

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from farm.curation import actions
from farm.drugs.actions import set_schedule
from farm.drugs.models import Drug, active_drugs, all_drugs
from farm.jobs.models import Job
from farm.pool.models import Publication, Verdict, Version, live_version, pin_of, waiting_versions
from farm.portal import parameters
from farm.portal.access import Request, for_role
from farm.portal.charts import population
from farm.portal.charts.sheets import with_charts
from farm.portal.forms.base import Form, ReasonForm, form_page
from farm.portal.views.drugs import indication_rows
from farm.portal.views.paging import paged
from farm.sites.models import Role

VERSIONS_DRAWN = 24
TROUBLED = (~Q(doubt="") & Q(vouched_by=None)) | ~Q(drift="")
JOBS_SHOWN = 5
SCHEDULES = {60: "Every minute", 900: "Every 15 minutes", 3600: "Every hour", 86400: "Every day", 604800: "Every week"}


class ScheduleForm(Form):
    every = forms.TypedChoiceField(label="Refit", choices=SCHEDULES, coerce=lambda text: timedelta(seconds=int(text)))


def drug_named(slug: str) -> Drug:
    return get_object_or_404(all_drugs(), slug=slug)


def active_drug(slug: str) -> Drug:
    return get_object_or_404(active_drugs(), slug=slug)


def _jobs(drug: Drug) -> dict[str, object]:
    jobs = list(Job.objects.filter(task=actions.REFIT, subject=drug.pk).order_by("-id")[:JOBS_SHOWN])
    return {
        "drug": drug,
        "jobs": jobs,
        "working": jobs[0] if jobs and jobs[0].unfinished else None,
        "next_refit": actions.next_refit(drug),
        "schedule": schedule_of(drug),
    }


def schedule_of(drug: Drug) -> str:
    return SCHEDULES.get(int(drug.refit_every.total_seconds()), f"Every {drug.refit_every}")


@for_role(*Role)
def pool(request: Request, drug: str) -> HttpResponse:
    found, is_curator = drug_named(drug), request.user.has_role(Role.CURATOR)
    if not found.is_active:
        return redirect("drug_entry", drug)
    live, waiting = live_version(found), waiting_versions(found) if is_curator else []
    trends, report = _trends(found, live, waiting), live.report if live else {}
    context = {
        "drug": found,
        "live": live,
        "is_curator": is_curator,
        "indications": indication_rows(found, live),
        "effects": report.get("effects"),
        "trends": trends,
    }
    if is_curator:
        context |= _jobs(found) | {
            "waiting": waiting,
            "pin": pin_of(found),
            "troubled": found.standings.filter(TROUBLED).select_related("site"),
            "page": paged(request, _with_states(found)),
            "new_prior": actions.has_prior(found) and (live is None or live.revision.model != found.revision.model),
        }
    charts = [parameters.as_chart(trends), population.variation(report), *population.effects(report)]
    return with_charts(request, "pool.html", charts, **context)


def _trends(drug: Drug, live: Version | None, waiting: list[Version]) -> list[parameters.Row]:
    """Of a long history, the latest versions and an even spread of the earlier ones."""
    published = sorted(set(drug.publications.values_list("version__number", flat=True)))
    hollow = {
        *drug.versions.filter(verdicts__kind=Verdict.Kind.WITHDRAWN, verdicts__lifted_at=None).values_list(
            "number", flat=True
        )
    }
    hollow |= {each.number for each in waiting}
    numbers = {*published[:: 1 + len(published) // VERSIONS_DRAWN], *published[-3:], *(each.number for each in waiting)}
    versions = drug.versions.filter(number__in=numbers | ({live.number} if live else set())).order_by("number")
    return parameters.trends(drug, list(versions), live, hollow)


def _with_states(drug: Drug) -> QuerySet[Version]:
    first = Publication.objects.filter(version=OuterRef("pk")).order_by("id")
    verdict = Verdict.objects.filter(version=OuterRef("pk"), lifted_at=None)
    states = {
        "published": Exists(first),
        "publisher": Subquery(first.values("actor__name")[:1]),
        "judged": Subquery(verdict.values("kind")),
    }
    return drug.versions.defer("report", "model_toml").annotate(**states).order_by("-number")


@for_role(Role.CURATOR)
def jobs(request: Request, drug: str) -> HttpResponse:
    """Polled while a job runs. When that has ended, the whole page has news."""
    context = _jobs(drug_named(drug))
    if request.htmx and not context["working"]:
        return HttpResponseClientRefresh()
    return render(request, "parts/jobs.html", context)


@for_role(Role.CURATOR)
@require_POST
def refit(request: Request, drug: str) -> HttpResponse:
    actions.refit_now(actor=request.user, drug=drug_named(drug))
    return redirect("drug", drug)


@for_role(Role.CURATOR)
def schedule(request: Request, drug: str) -> HttpResponse:
    found, back = drug_named(drug), reverse("drug", args=[drug])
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
    found = drug_named(drug)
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
    found, form, back = drug_named(drug), ReasonForm(request), reverse("drug", args=[drug])

    def save() -> str:
        actions.publish_prior(actor=request.user, drug=found, **form.cleaned_data)
        return back

    lead = "Every patient will be advised from the model as it is written, without what the pool has taught."
    return form_page(
        request, form, save, title=f"Dose {found} from its prior", lead=lead, submit="Make it live", back=back
    )
