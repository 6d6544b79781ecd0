"""A site manager's pages for bringing a file in."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from farm.drugs.models import active_drugs
from farm.portal.access import Request, at_site
from farm.portal.forms.base import Form, form_page
from farm.portal.forms.exchange import ImportForm, UploadForm
from farm.portal.views.paging import paged
from farm.records.imports import actions, limits
from farm.records.models import Import
from farm.sites.access import audit
from farm.sites.models import Role


@at_site(Role.MANAGER)
def imports(request: Request) -> HttpResponse:
    form = UploadForm(request, files=request.FILES or None)

    def save() -> str:
        file = form.cleaned_data["file"]
        return _address(
            actions.upload(actor=request.user, site=request.site, name=file.name, file=file, size=file.size)
        )

    audit(request.user, "opened list of imports", site_id=request.site.pk)
    page = paged(request, request.site.imports.defer("preview").select_related("created_by").order_by("-id"))
    shown = {"page": page, "drugs": list(active_drugs()), "limits": limits}
    return form_page(request, form, save, template="imports.html", **shown)


@at_site(Role.MANAGER)
def one_import(request: Request, source: int) -> HttpResponse:
    found = get_object_or_404(request.site.imports, pk=source)
    actions.look_at(actor=request.user, source=found)
    actions.recover(found)
    form = ImportForm(request, found)

    def save() -> str:
        if "start" in request.POST and form.is_as_previewed():
            actions.start(actor=request.user, source=found, seen=request.POST["start"], accepted=form.accepted())
        else:
            actions.choose(actor=request.user, source=found, columns=form.columns(), answers=form.answers())
        return _address(found)

    shown = {"source": found, "preview": found.preview, "counts": found.counts, "seen": actions.fingerprint(found)}
    return form_page(request, form, save, template="import.html", job=actions.last_job(found), **shown)


@at_site(Role.MANAGER)
def progress(request: Request, source: int) -> HttpResponse:
    """Writes nothing, so that it answers while an import holds SQLite's write lock."""
    found = get_object_or_404(request.site.imports.defer("preview"), pk=source)
    job = actions.last_job(found)
    if job is None or not job.unfinished:
        return HttpResponseClientRefresh()
    return render(request, "parts/import_progress.html", {"source": found, "job": job})


@at_site(Role.MANAGER)
@require_POST
def abandon(request: Request, source: int) -> HttpResponse:
    actions.abandon(actor=request.user, source=get_object_or_404(request.site.imports, pk=source))
    return redirect("imports", request.site.pk)


@at_site(Role.MANAGER)
def undo(request: Request, source: int) -> HttpResponse:
    found = get_object_or_404(request.site.imports, pk=source)

    def save() -> str:
        actions.undo(actor=request.user, source=found)
        return _address(found)

    lead = (
        "Its entries are taken out, with the patients that only it brought. In a record that someone has opened "
        "since, they stay in sight as withdrawn. What clinicians have added stays. If a later file had the same "
        "rows, import that one again afterwards."
    )
    title = f"Undo import {found.pk}?"
    return form_page(request, Form(request), save, title=title, lead=lead, submit="Undo it", back=_address(found))


def _address(source: Import) -> str:
    return reverse("import", args=[source.site_id, source.pk])
