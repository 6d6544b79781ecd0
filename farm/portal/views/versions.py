"""One version: what it would change, how it was checked and made, and the curator's decisions on it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.views.decorators.http import require_POST

from farm.curation import actions, trials
from farm.curation.candidates import MAX_DOSE_SHIFT, group_name
from farm.engine.model_file import write_model
from farm.jobs.models import Job
from farm.pool.disclosure import blurred_model
from farm.pool.models import Version, live_version, pin_of
from farm.pool.reports import Report
from farm.pool.snapshots import LOST_ROWS, has_lost_patients
from farm.portal import parameters
from farm.portal.access import Request, for_role
from farm.portal.charts.diagnostics import diagnostics as diagnostic_charts
from farm.portal.charts.sheets import download, with_charts
from farm.portal.forms.base import Form, form_page
from farm.portal.views.curation import active_drug
from farm.records.usability import WHY_NOT, Use
from farm.sites.models import Role, Site

GROUPS_SHOWN = 12


class DecisionForm(Form):
    reason = forms.CharField(max_length=300)
    instead_of = forms.IntegerField(required=False, widget=forms.HiddenInput)
    overrule = forms.BooleanField(required=False, widget=forms.HiddenInput)


class PinForm(Form):
    reason = forms.CharField(max_length=300)
    seen = forms.IntegerField(widget=forms.HiddenInput)
    pinned = forms.BooleanField(required=False, widget=forms.HiddenInput)


def _version(drug: str, number: int) -> Version:
    return get_object_or_404(active_drug(drug).versions, number=number)


def findings(report: Report) -> dict[str, Any]:
    """What the pages of a version and of a trial fit share."""
    groups, bands = [], []
    if shift := report.get("shift"):
        groups = [shift["overall"], *sorted(shift["groups"], key=lambda each: -(each["change"] or 0))[:GROUPS_SHOWN]]
        bands = [(_band(each["low"], each["high"]), each["patients"]) for each in shift["bands"] if each["patients"]]
    return {
        "report": report,
        "effects": report.get("effects"),
        "left_out": [(WHY_NOT[Use[use]], count) for use, count in report.get("left_out", {}).items()],
        "suspects": Site.objects.filter(pk__in=report.get("suspect_sites", [])),
        "groups": [_moved(group) for group in groups],
        "bands": bands,
    }


def _moved(group: Report) -> Report:
    ratios = {
        name: group[name] and f"{group[name] - 1:+.0%}".replace("-", "−") for name in ("new_patients", "own_patients")
    }
    return group | ratios | {"label": group_name(group), "over": (group["change"] or 0) > MAX_DOSE_SHIFT}


def _band(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"Over {-high:.0%} less" if high else f"Over {low or 0:.0%} more"
    if low < 0 < high:
        return f"Within {high:.0%}"
    return f"{low:.0%} to {high:.0%} more" if high > 0 else f"{abs(high):.0%} to {-low:.0%} less"


def _shown(version: Version, beside: Version | None) -> dict[str, Any]:
    lost = version.snapshot and has_lost_patients(version.snapshot)
    return findings(version.report) | {
        "drug": version.drug,
        "version": version,
        "rows": parameters.compared(parameters.estimates(version), version.revision.model, version.drug, beside),
        "publications": version.publications.select_related("actor").order_by("id"),
        "lost": LOST_ROWS if lost else "",
        "model_toml": _model_file(version),
    }


def _model_file(version: Version) -> str:
    if version.is_prior:
        return version.model_toml
    sites = {str(each["site"]) for each in version.report["sites"] if each["patients"]}
    heading = f"# {version.drug.slug}, {version}. Counts are rounded, and sites of under 10 patients are left out.\n"
    return heading + write_model(blurred_model(version.model, sites))


@for_role(Role.CURATOR)
def version(request: Request, drug: str, number: int) -> HttpResponse:
    shown = _version(drug, number)
    live = live_version(shown.drug)
    form = DecisionForm(request, initial={"instead_of": live and live.number, "overrule": bool(shown.verdict)})

    def save() -> str:
        if "reject" in request.POST:
            actions.reject(actor=request.user, version=shown, reason=form.cleaned_data["reason"])
        else:
            actions.publish(actor=request.user, version=shown, **form.cleaned_data)
        messages.success(request, f"Version {number} is {'rejected' if 'reject' in request.POST else 'live'}.")
        return reverse("drug", args=[drug])

    context = _shown(shown, beside := live if live != shown else None) | {
        "live": live,
        "beside": beside,
        "going_back": actions.goes_back(shown, live),
        "again": Job.objects.filter(task=trials.REPRODUCE, subject=shown.pk).order_by("id").last(),
    }
    return form_page(request, form, save, template="version.html", **context)


@for_role(Role.CURATOR)
def pin(request: Request, drug: str) -> HttpResponse:
    found, back = active_drug(drug), reverse("drug", args=[drug])
    live, pinning = live_version(found), pin_of(found) is None
    form = PinForm(request, initial={"seen": live and live.number, "pinned": pinning})

    def save() -> str:
        actions.set_pin(actor=request.user, drug=found, **form.cleaned_data)
        return back

    verb = "Pin" if pinning else "Unpin"
    lead = "Refits go on, but each waits for you." if pinning else "A refit that passes every check will go live again."
    return form_page(
        request, form, save, title=f"{verb} {found}, {live or 'no version'}", lead=lead, submit=verb, back=back
    )


@for_role(Role.CURATOR)
@require_POST
def reproduce(request: Request, drug: str, number: int) -> HttpResponse:
    trials.reproduce(actor=request.user, version=_version(drug, number))
    return redirect(reverse("version", args=[drug, number]) + "#made")


@for_role(Role.CURATOR)
def model_file(request: Request, drug: str, number: int) -> HttpResponse:
    return download(f"{drug}-{number}.toml", "application/toml", _model_file(_version(drug, number)))


@for_role(Role.CURATOR)
def model_card(request: Request, drug: str, number: int) -> HttpResponse:
    card = render_to_string("pool/model_card.txt", _shown(_version(drug, number), None), request)
    return download(f"{drug}-{number}-card.md", "text/markdown", card.replace("<", r"\<"))


@for_role(Role.CURATOR)
def diagnostics(request: Request, drug: str, number: int | None = None) -> HttpResponse:
    """By default of the live version or, while that is no fit, of the newest."""
    found = active_drug(drug)
    shown = live_version(found) if number is None else _version(drug, number)
    if number is None and (shown is None or shown.is_prior):
        shown = found.versions.exclude(snapshot=None).order_by("number").last()
    report = shown.report.get("diagnostics", {}) if shown else {}
    charts = diagnostic_charts(report, found.definition.levels.unit)
    return with_charts(request, "pool/diagnostics.html", charts, drug=found, version=shown, found=report)
