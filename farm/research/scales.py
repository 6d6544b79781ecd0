"""What a curator, or the schedule, does to the response models of a drug's outcomes."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from farm.curation.actions import ask_for_refit, check_reason
from farm.drugs.actions import lock
from farm.drugs.checks import faults_of
from farm.drugs.definition import Definition, Scale
from farm.drugs.models import Drug, active_drugs
from farm.engine.errors import ModelError, Refusal
from farm.engine.expressions import parse
from farm.engine.model import Model
from farm.engine.model_file import parse_model
from farm.jobs.models import Job
from farm.jobs.running import enqueue
from farm.records.models import Outcome
from farm.research.exposure import COLUMNS
from farm.research.models import ResponseFit, ScaleModel
from farm.sites.access import audit, require
from farm.sites.models import Role, User
from farm.studies.terms import parameters_of

# On the refits' queue, where no study delays it.
REFIT = "refit_outcomes"


def own_model(drug: Drug, scale: str) -> ScaleModel | None:
    return drug.scale_models.filter(scale=scale).select_related("author").order_by("id").last()


def last_fits(drug: Drug, scale: str) -> tuple[ResponseFit | None, ResponseFit | None]:
    """The last attempt, and the last that succeeded."""
    fits = drug.response_fits.filter(scale=scale).order_by("-id")
    last = fits.first()
    return last, fits.filter(problem="").first() if last and last.problem else last


def last_job(drug: Drug) -> Job | None:
    return Job.objects.filter(task=REFIT, subject=drug.pk).order_by("id").last()


def readable_columns(definition: Definition, scale: Scale | None) -> frozenset[str]:
    return (definition.known_columns - {"TAD"}) | set(COLUMNS) if scale else definition.known_columns | {"TIME"}


def check_model(definition: Definition, scale: Scale | None, model_toml: str, field: str) -> None:
    """That it is a model of the scale or, with none, of the drug's levels."""
    try:
        model = parse_model(model_toml)
    except ModelError as error:
        raise ValidationError({field: str(error)}) from None
    if scale:
        faults = _faults(definition, scale, model)
    elif model.family == "response":
        faults = ["a response model is of an outcome, and not of the levels"]
    else:
        faults = [cause for _, cause in faults_of(definition, model)]
    if faults:
        raise ValidationError({field: faults})


def _faults(definition: Definition, scale: Scale, model: Model) -> list[str]:
    kind = "score" if scale.range else "binary"
    if getattr(model, "outcome", None) != kind:
        return [f'this scale needs family = "response" and outcome = "{kind}"']
    if unknown := sorted(model.columns - readable_columns(definition, scale)):
        return [f"{', '.join(unknown)} is no column that the record holds"]
    reads = {name.upper() for name in parse(parameters_of(model)["EXPOSURE"]).names}
    return [] if "CONC" in reads else ["EXPOSURE must read CONC, the level"]


@transaction.atomic
def set_model(*, actor: User, drug: Drug, scale: Scale, seen: int | None, model_toml: str, reason: str) -> None:
    """An empty model restores the default. `seen` is the id of the scale's model that the curator began from."""
    require(actor, Role.CURATOR)
    check_reason(reason)
    if model_toml := model_toml.strip():
        check_model(drug.definition, scale, model_toml, "model_toml")
    current = own_model(lock(drug), scale.key)
    if (current.pk if current else None) != seen:
        raise Refusal("Someone has changed this scale's model meanwhile. Look at it again.")
    saved = ScaleModel.objects.create(drug=drug, scale=scale.key, model_toml=model_toml, author=actor, reason=reason)
    audit(actor, "set response model", saved)
    refit_now(actor=actor, drug=drug)


def refit_now(*, actor: User, drug: Drug) -> Job:
    return ask_for_refit(actor, drug, REFIT, "asked for refit of outcomes")


def start_due_refits() -> None:
    now = timezone.now()
    for drug in active_drugs().filter(Exists(Outcome.objects.filter(drug=OuterRef("pk")))):
        if (job := last_job(drug)) is None or job.created_at <= now - drug.refit_every:
            enqueue(REFIT, drug.pk, actor=None)
