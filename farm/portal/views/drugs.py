"""The list of drugs, a drug's entry, and its editor."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from farm.advice.words import MEASURES, between, unit_of
from farm.drugs.actions import save_drug
from farm.drugs.checks import DrugError
from farm.drugs.models import Drug, all_drugs
from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.pool.models import Version, live_version, waiting_versions
from farm.portal.access import Request, for_role
from farm.portal.forms.drug import Editor
from farm.sites.models import Role

NEW_MODEL = """family = "loglinear"

[terms]
dose = "log(DOSE)"

[random.patient]
variances = { intercept = 0.2 }
"""


@for_role(*Role)
def drugs(request: Request) -> HttpResponse:
    rows = [(drug, live_version(drug), next(iter(waiting_versions(drug)), None)) for drug in all_drugs()]
    return render(request, "drugs.html", {"rows": rows, "is_curator": request.user.has_role(Role.CURATOR)})


@for_role(*Role)
def entry(request: Request, drug: str) -> HttpResponse:
    found = get_object_or_404(all_drugs(), slug=drug)
    context = {
        "drug": found,
        "definition": found.definition,
        "indications": indication_rows(found, live_version(found)),
        "is_curator": request.user.has_role(Role.CURATOR),
    }
    return render(request, "drug_entry.html", context)


def indication_rows(drug: Drug, live: Version | None) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    model = (live or drug.revision).model
    family = family_of(model)
    for indication in drug.definition.indications:
        targets = indication.targets.items()
        window = indication.targets.get("level")
        rows.append(
            {
                "indication": indication,
                "targets": [f"{MEASURES[m]} {between(*limits, unit_of(drug.definition, m))}" for m, limits in targets],
                "levels_needed": family.levels_needed(model, *window) if window and family.can_dose(model) else None,
            }
        )
    return rows


@for_role(Role.CURATOR)
def edit(request: Request, drug: str | None = None) -> HttpResponse:
    found = get_object_or_404(all_drugs(), slug=drug) if drug else None
    keys = found.definition.model_dump(mode="json") if found else {}
    editor = Editor.of(request.POST or None, keys, found.revision.model_toml if found else NEW_MODEL)
    seen = request.POST.get("revision", str(found.revision_id) if found else "")
    if request.POST and editor.is_valid():
        try:
            saved = save_drug(
                actor=request.user, drug=found, seen=seen, keys=editor.keys(), model_toml=editor.model_toml()
            )
        except DrugError as error:
            editor.show(error.faults)
        except Refusal as refusal:
            editor.faults.append(str(refusal))
        else:
            messages.success(
                request, "Saved. Advice follows it from now on." if saved.is_active else "Saved as a draft."
            )
            return redirect("drug_entry", saved.slug)
    return render(request, "drug_edit.html", {"drug": found, "editor": editor, "seen": seen})
