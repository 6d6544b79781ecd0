"""Cleaning a pool without seeing a record: exclusion rules, trial fits, queries to sites, and vouching for a site."""

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from farm.curation import cleaning, queries, trials
from farm.drugs.models import Drug
from farm.engine.model_file import parse_model
from farm.jobs.models import Job
from farm.pool.models import Standing, live_version, rule_set_of
from farm.pool.rules import Rule
from farm.portal import parameters
from farm.portal.access import Request, for_role
from farm.portal.charts.diagnostics import diagnostics
from farm.portal.charts.sheets import with_charts
from farm.portal.forms.base import form_page
from farm.portal.forms.cleaning import ExclusionForm, InquiryForm, RulesForm, TrialForm, VouchForm
from farm.portal.views.curation import active_drug
from farm.portal.views.versions import findings
from farm.sites.models import Role

LATEST_SHOWN = 10


def _rules(drug: Drug) -> tuple[int, list[Rule]]:
    return (rule_set.number, rule_set.rules) if (rule_set := rule_set_of(drug)) else (0, [])


def _job(task: str, subject: int) -> Job | None:
    return Job.objects.filter(task=task, subject=subject).order_by("id").last()


@for_role(Role.CURATOR)
def overview(request: Request, drug: str) -> HttpResponse:
    found = active_drug(drug)
    tried = found.trials.select_related("author").defer("report").order_by("-id")[:LATEST_SHOWN]
    asked = found.inquiries.order_by("-id")[:LATEST_SHOWN]
    context = {
        "drug": found,
        "rule_sets": list(found.rule_sets.select_related("author").order_by("-number")[:LATEST_SHOWN]),
        "trials": [(each, _job(trials.TRIAL, each.pk)) for each in tried],
        "inquiries": [(each, _job(queries.INQUIRE, each.pk), queries.progress_of(each)) for each in asked],
    }
    return render(request, "pool/cleaning.html", context)


@for_role(Role.CURATOR)
def add_rule(request: Request, drug: str) -> HttpResponse:
    found, back = active_drug(drug), reverse("cleaning", args=[drug])
    number, rules = _rules(found)
    form = ExclusionForm(request, initial={"seen": number})

    def save() -> str:
        rule, actor = form.rule(), request.user
        if form.cleaned_data["then"] == "keep":
            seen = form.cleaned_data["seen"]
            cleaning.set_rules(actor=actor, drug=found, seen=seen, rules=[*rules, rule], reason=rule.why)
            return back
        written = found.revision.model_toml
        trial = trials.start_trial(actor=actor, drug=found, model_toml=written, rules=[*rules, rule], reason=rule.why)
        return reverse("trial_fit", args=[drug, trial.pk])

    lead = "Levels that meet every part that you give are left out of the fit. No record changes."
    return form_page(request, form, save, title=f"Exclude {found} levels", lead=lead, submit="Go on", back=back)


@for_role(Role.CURATOR)
def remove_rule(request: Request, drug: str, place: int) -> HttpResponse:
    found, back = active_drug(drug), reverse("cleaning", args=[drug])
    number, rules = _rules(found)
    if place >= len(rules):
        raise Http404
    form, removed = RulesForm(request, initial={"seen": number}), rules.pop(place)

    def save() -> str:
        cleaning.set_rules(actor=request.user, drug=found, rules=rules, **form.cleaned_data)
        return back

    lead = f"The levels that were excluded for “{removed.why}” join the next fit."
    return form_page(request, form, save, title="Remove a rule", lead=lead, submit="Remove it", back=back)


@for_role(Role.CURATOR)
def new_trial(request: Request, drug: str) -> HttpResponse:
    found = active_drug(drug)
    form = TrialForm(request, initial={"model_toml": found.revision.model_toml})

    def save() -> str:
        given = {"actor": request.user, "drug": found, **form.cleaned_data}
        proposing = given.pop("then") == "propose"
        trial = trials.propose(**given) if proposing else trials.start_trial(**given, rules=_rules(found)[1])
        return reverse("trial_fit", args=[drug, trial.pk])

    lead, back = "It is fitted under the rules in force, and checked as a refit is.", reverse("cleaning", args=[drug])
    return form_page(request, form, save, title=f"Try a model of {found}", lead=lead, submit="Fit it", back=back)


@for_role(Role.CURATOR)
def trial_fit(request: Request, drug: str, trial: int) -> HttpResponse:
    found = active_drug(drug)
    shown, live = get_object_or_404(found.trials, pk=trial), live_version(found)
    if shown.version and "HX-Request" in request.headers:
        return HttpResponseClientRefresh()
    if shown.version:
        return redirect("version", drug, shown.version.number)
    estimates = parameters.by_path(shown.report) if shown.report else {}
    context = findings(shown.report) | {
        "drug": found,
        "trial": shown,
        "job": _job(trials.TRIAL, shown.pk),
        "beside": live,
        "rows": parameters.compared(estimates, parse_model(shown.model_toml), found, live),
        "other_rules": not shown.is_proposal and shown.rules != _rules(found)[1],
    }
    charts = diagnostics(shown.report.get("diagnostics", {}), found.definition.levels.unit)
    return with_charts(request, "pool/trial.html", charts, **context)


@for_role(Role.CURATOR)
def keep_rules(request: Request, drug: str, trial: int) -> HttpResponse:
    found, back = active_drug(drug), reverse("cleaning", args=[drug])
    tried = get_object_or_404(found.trials, pk=trial, is_proposal=False)
    form = RulesForm(request, initial={"seen": _rules(found)[0], "reason": tried.reason})

    def save() -> str:
        cleaning.set_rules(actor=request.user, drug=found, rules=tried.rules, **form.cleaned_data)
        return back

    title, lead = (
        "Put the trial's rules in force",
        "They take the place of all the rules now in force. A refit follows.",
    )
    return form_page(request, form, save, title=title, lead=lead, submit="Put them in force", back=back)


@for_role(Role.CURATOR)
def inquire(request: Request, drug: str) -> HttpResponse:
    found, form, back = active_drug(drug), InquiryForm(request), reverse("cleaning", args=[drug])

    def save() -> str:
        only_outliers = form.cleaned_data["only_outliers"]
        queries.inquire(actor=request.user, drug=found, rule=form.rule(), only_outliers=only_outliers)
        return back

    lead = "Each level that matches goes to its own site, whose clinicians check it. You see how many have answered."
    return form_page(request, form, save, title=f"Query {found} levels", lead=lead, submit="Send", back=back)


def _standing(drug: str, site: int) -> Standing:
    return get_object_or_404(active_drug(drug).standings, site=site)


@for_role(Role.CURATOR)
def vouch(request: Request, drug: str, site: int) -> HttpResponse:
    standing, back = _standing(drug, site), reverse("pool_sites", args=[drug])
    form = VouchForm(request, initial={"seen": str(standing.doubted_at)})

    def save() -> str:
        seen = standing.doubted_at if form.cleaned_data["seen"] == str(standing.doubted_at) else None
        cleaning.vouch(actor=request.user, standing=standing, seen=seen, reason=form.cleaned_data["reason"])
        return back

    lead = (
        "Do this only if the site has checked its units and doses, and its levels truly differ. They will join the fit,"
        " and its patients will be dosed from them. If they move further, the doubt returns."
    )
    return form_page(request, form, save, title=f"Vouch for {standing.site}", lead=lead, submit="Vouch", back=back)


@for_role(Role.CURATOR)
@require_POST
def stop_vouching(request: Request, drug: str, site: int) -> HttpResponse:
    cleaning.stop_vouching(actor=request.user, standing=_standing(drug, site))
    return redirect("pool_sites", drug)
