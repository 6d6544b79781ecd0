"""The pool, for a site's own people: what they gave, how they compare, the curator's queries, and withdrawn advice."""

from statistics import median

from django.contrib import messages
from django.db.models import Exists, F, OuterRef, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from farm.advice.models import Recommendation
from farm.curation import queries
from farm.drugs.models import active_drugs
from farm.pool.models import Query, Standing, Verdict, live_version
from farm.portal.access import Request, at_site, in_record
from farm.portal.charts import population, scores
from farm.portal.charts.sheets import with_charts
from farm.portal.views.curation import active_drug
from farm.portal.views.paging import paged
from farm.records.models import Level
from farm.records.record import Record
from farm.records.usability import WHY_NOT, Use
from farm.sites.access import audit
from farm.sites.models import Role, Site

SHARES = {"in_window": "Levels in the usual window", "followed": "Advice accepted unchanged"}


def _withdrawn(site: Site) -> QuerySet[Recommendation]:
    verdicts = Verdict.objects.filter(kind=Verdict.Kind.WITHDRAWN, lifted_at=None)
    return Recommendation.objects.filter(patient__site=site, version__in=verdicts.values("version"))


def overview(request: Request, role: Role) -> HttpResponse:
    standings = request.site.standings.select_related("drug__revision").order_by("drug__slug")
    context = {
        "standings": [each for each in standings if each.doubt or each.figures.get("levels")],
        "drug_page": f"{role}_pool_drug",
        "is_clinician": request.user.has_role(Role.CLINICIAN, request.site.pk),
        "queries": queries.open_queries(request.site).count(),
        "withdrawn": _withdrawn(request.site).count(),
    }
    return render(request, "pool/site.html", context)


def of_drug(request: Request, role: Role, drug: str) -> HttpResponse:
    found, site = active_drug(drug), request.site
    standings, live = list(found.standings.all()), live_version(found)
    own = next((each for each in standings if each.site_id == site.pk), None) or Standing(site=site, drug=found)
    # Whether another site is in doubt is that site's business.
    others = [each for each in standings if each != own and not each.doubt]
    context = {
        "drug": found,
        "standing": own,
        "back": f"{role}_pool",
        "shares": [(label, own.figures.get(name), _middle(others, name)) for name, label in SHARES.items()],
        "left_out": [(WHY_NOT[Use[use]], count) for use, count in own.figures.get("left_out", {}).items()],
    }
    compared = population.sites(live.report if live else {}, [own, *others], {site.pk: site.name}, site.pk)
    charts = [*compared, scores.growth({site.name: own.figures.get("growth", [])})]
    return with_charts(request, "pool/site_drug.html", charts, **context)


def _middle(standings: list[Standing], name: str) -> float | None:
    """Each share is of ten patients or more, and no total is shown from which a smaller site's would follow."""
    shares = [each.figures[name] for each in standings if each.figures.get(name) is not None]
    return median(shares) if shares else None


@at_site(Role.CLINICIAN)
def open_queries(request: Request) -> HttpResponse:
    audit(request.user, "opened queries", site_id=request.site.pk)
    page = paged(request, queries.open_queries(request.site).select_related("patient", "inquiry"))
    levels = Level.objects.in_bulk([each.level_id for each in page])
    drugs = {drug.pk: drug for drug in active_drugs()}
    rows = [(each, levels[each.level_id], drugs[each.inquiry.drug_id]) for each in page if each.level_id in levels]
    return render(request, "pool/queries.html", {"page": page, "rows": rows})


@in_record
@require_POST
def confirm(request: Request, record: Record, query: int) -> HttpResponse:
    queries.confirm(actor=request.user, query=get_object_or_404(Query, pk=query, patient=record.patient))
    messages.success(request, "The level is confirmed as right.")
    return redirect("site_queries", request.site.pk)


@at_site(Role.CLINICIAN)
def withdrawn_advice(request: Request) -> HttpResponse:
    """Advice that was decided on comes first."""
    audit(request.user, "opened withdrawn advice", site_id=request.site.pk)
    later = Recommendation.objects.filter(patient=OuterRef("patient"), drug=OuterRef("drug"), pk__gt=OuterRef("pk"))
    rows = _withdrawn(request.site).annotate(advised_since=Exists(later.exclude(pk__in=_withdrawn(request.site))))
    rows = rows.select_related("patient", "drug__revision", "version", "note__prescription")
    rows = rows.defer("version__report", "version__model_toml")
    page = paged(request, rows.order_by("advised_since", F("note").desc(nulls_last=True), "-id"))
    return render(request, "pool/withdrawn.html", {"page": page})
