"""A drug's scoreboard and sites, and the installation's jobs. All of it is read from stored summaries."""

from datetime import timedelta

from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from farm.curation import actions, queries, trials
from farm.curation.scoreboard import overall_drift
from farm.drugs.models import Drug, active_drugs
from farm.jobs import upkeep
from farm.jobs.models import Job, State
from farm.pool.models import Inquiry, Trial, Version, live_version
from farm.pool.reports import Report
from farm.portal.access import Request, View, for_role
from farm.portal.charts import population, scores
from farm.portal.charts.sheets import with_charts
from farm.portal.views.curation import active_drug, schedule_of
from farm.portal.views.paging import paged
from farm.research import scales, studies
from farm.research.models import Part, Study
from farm.sites.models import Role, Site

CHARTED, SUMMED = timedelta(days=730), timedelta(days=90)
TASKS = {
    actions.REFIT: ("Refit", Drug, "pk"),
    trials.TRIAL: ("Trial fit or proposal", Trial, "drug"),
    trials.REPRODUCE: ("Refit from a snapshot", Version, "drug"),
    queries.INQUIRE: ("Queries to sites", Inquiry, "drug"),
    scales.REFIT: ("Refit of outcomes", Drug, "pk"),
    studies.BEGIN: ("Study", Study, "drug"),
    studies.PART: ("Part of a study", Part, "study__drug"),
    studies.COMBINE: ("Report of a study", Study, "drug"),
}


def _activity(drug: Drug) -> Report:
    refits = drug.versions.filter(proposed=False).exclude(snapshot=None).order_by("-number")
    return refits.values_list("report__activity", flat=True).first() or {}


@for_role(*Role)
def scoreboard(request: Request, drug: str) -> HttpResponse:
    found, now = active_drug(drug), timezone.now()
    periods = list(found.scores.filter(at__gt=now - CHARTED).exclude(forecaster=None).order_by("id"))
    recent = [each for each in periods if each.at > now - SUMMED]
    rows = [
        (label, name, figures)
        for levels, label in (("all", "All levels"), ("repeat", "Repeat levels"))
        for key, name in scores.FORECASTERS.items()
        if (figures := scores.pooled(recent, levels, key))
    ]
    drifted = found.standings.exclude(drift="").select_related("site")
    charts = [*scores.forecasts(periods), *scores.practice(_activity(found))]
    context = {"drug": found, "rows": rows, "drifted": drifted, "overall": overall_drift(recent)}
    return with_charts(request, "pool/scoreboard.html", charts, **context)


@for_role(Role.CURATOR)
def sites(request: Request, drug: str) -> HttpResponse:
    found, names = active_drug(drug), dict(Site.objects.values_list("pk", "name"))
    live, standings = live_version(found), list(found.standings.select_related("site", "vouched_by"))
    standings.sort(key=lambda each: (not each.in_doubt, not each.drift, each.site.name))
    growth = {names.get(each["site"], "The other sites"): each["levels"] for each in _activity(found).get("growth", [])}
    charts = [*population.sites(live.report if live else {}, standings, names), scores.growth(growth)]
    return with_charts(request, "pool/sites.html", charts, drug=found, page=paged(request, standings))


def jobs_for(role: Role) -> View:
    @for_role(role)
    def jobs(request: Request) -> HttpResponse:
        state = next((each for each in State if each == request.GET.get("state")), None)
        chosen = Job.objects.filter(state=state) if state else Job.objects.exclude(state=State.SKIPPED)
        counts = dict(Job.objects.values_list("state").annotate(Count("id")))
        page, drugs = paged(request, chosen.order_by("-id")), {drug.pk: drug for drug in active_drugs()}
        context = {
            "states": [(each, counts.get(each, 0)) for each in State],
            "state": state,
            "page": page,
            "rows": [(job, *_described(job, drugs)) for job in page],
            "pulses": upkeep.last_seen(),
            "due": [(drug, schedule_of(drug), actions.next_refit(drug)) for drug in drugs.values()],
        }
        return render(request, "pool/jobs.html", context)

    return jobs


def _described(job: Job, drugs: dict[int, Drug]) -> tuple[str, str]:
    """What it is, and its message. That of a site's own job may hold a small count, so it shows only on failure."""
    if job.task not in TASKS:
        return job.task.replace("_", " ").capitalize(), job.message if job.state == State.FAILED else ""
    name, kind, field = TASKS[job.task]
    drug = kind._default_manager.filter(pk=job.subject).values_list(field, flat=True).first()
    return f"{name}: {drugs[drug]}" if drug in drugs else name, job.message
