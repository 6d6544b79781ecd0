"""What a curator does with a study: start it, follow it, stop it, and promote the model that it proposes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from farm.curation import trials
from farm.drugs.actions import lock
from farm.drugs.models import Drug
from farm.engine.errors import ModelError, Refusal
from farm.engine.model_file import parse_model
from farm.jobs.models import UNFINISHED, Job, State
from farm.jobs.running import enqueue
from farm.research import scales
from farm.research.models import Study
from farm.sites.access import audit, require
from farm.sites.models import Role, User
from farm.studies.candidates import MAX_CANDIDATES, columns_in, places
from farm.studies.terms import parameters_of

BEGIN, PART, COMBINE = "study", "study_part", "study_combine"
NO_SCREEN = (
    "The screen needs a log-linear model of the levels, and this is none. "
    "A variant that is recorded as a covariate can be tried in a covariate search."
)


@dataclass(frozen=True)
class Status:
    state: Literal["running", "done", "failed", "stopped"]
    message: str
    percent: int = 100


@transaction.atomic
def start(*, actor: User, drug: Drug, kind: str, scale: str = "", options: Mapping[str, Any]) -> Study:
    """Of the drug's own model or the scale's, unless the option `first` gives another."""
    require(actor, Role.CURATOR)
    if not drug.is_active:
        raise Refusal("A draft has no pool. Activate the drug first.")
    if scale and drug.definition.scale(scale) is None:
        raise ValidationError({"scale": "The drug has no such outcome."})
    own = scales.own_model(drug, scale)
    usual = (own.model_toml if own else "") if scale else drug.revision.model_toml
    study = Study(drug=drug, revision=drug.revision, kind=Study.Kind(kind), scale=scale, scale_model=own, author=actor)
    study.model_toml, study.options = options.get("first") or usual, dict(options)
    if (curve := scales.last_fits(drug, scale)[1]) and curve.report["reversed"]:
        study.options["reversed"] = True
    _check(study)
    study.save()
    audit(actor, "started study", study)
    enqueue(BEGIN, study.pk, actor=actor)
    return study


def _check(study: Study) -> None:
    definition, options = study.revision.definition, study.options
    scale = definition.scale(study.scale)
    if study.kind == Study.Kind.VARIANTS and (scale or parameters_of(study.model)):
        raise Refusal(NO_SCREEN)
    if study.kind == Study.Kind.COVARIATES and not (options.get("candidates") or options.get("medicines")):
        raise ValidationError({"candidates": "Choose at least one candidate."})
    for field in (field for field in ("first", "second") if options.get(field)):
        scales.check_model(definition, scale, options[field], field)
    for field in (field for field in ("candidates", "modifiers", "adjust") if options.get(field)):
        try:
            _check_formulas(study, options[field], scales.readable_columns(definition, scale))
        except ModelError as error:
            raise ValidationError({field: str(error)}) from None


def _check_formulas(study: Study, formulas: Sequence[str], known: frozenset[str]) -> None:
    if len(formulas) > MAX_CANDIDATES // 2:
        raise ModelError(f"give {MAX_CANDIDATES // 2} at most")
    if unknown := sorted(set(columns_in(formulas)) - known):
        raise ModelError(f"{', '.join(unknown)} is no covariate or medicine that the record holds")
    if study.model_toml:
        places(study.model, formulas)


def jobs_of(study: Study) -> QuerySet[Job]:
    whole, parts = Q(task__in=[BEGIN, COMBINE], subject=study.pk), Q(task=PART, subject__in=study.parts.values("pk"))
    return Job.objects.filter(whole | parts).order_by("id")


def status_of(study: Study) -> Status:
    if hasattr(study, "finding"):
        return Status("done", study.finding.summary)
    if study.stopped_at:
        return Status("stopped", "A curator stopped it.")
    jobs = list(jobs_of(study))
    if failed := [job for job in jobs if job.state == State.FAILED]:
        return Status("failed", failed[0].message)
    if parts := [job for job in jobs if job.task == PART]:
        done = f"{sum(job.state == State.DONE for job in parts)} of {len(parts)} parts are done"
        return Status("running", done, sum(job.percent for job in parts) // len(parts))
    return Status("running", jobs[0].message or "Waiting for a worker", jobs[0].percent)


def locked(study: Study) -> Study:
    return Study.objects.select_for_update(no_key=True).get(pk=study.pk)


@transaction.atomic
def stop(*, actor: User, study: Study) -> None:
    """A worker finds out when it next reports its progress, and stores nothing."""
    require(actor, Role.CURATOR)
    if status_of(locked(study)).state != "running":
        raise Refusal("This study has ended already.")
    now = timezone.now()
    jobs_of(study).filter(state__in=UNFINISHED).update(state=State.SKIPPED, message="Stopped.", finished_at=now)
    Study.objects.filter(pk=study.pk).update(stopped_at=now)
    study.parts.update(result_json="")
    audit(actor, "stopped study", study)


@transaction.atomic
def promote(*, actor: User, study: Study, reason: str) -> Study:
    """A model of the levels becomes a candidate, which is checked and then waits. A scale's doses no one: it is set."""
    require(actor, Role.CURATOR)
    drug, study = lock(study.drug), locked(study)
    proposed = study.finding.report.proposed_model if hasattr(study, "finding") else None
    if not proposed:
        raise Refusal("This study proposes no model.")
    if scale := drug.definition.scale(study.scale):
        scales.set_model(
            actor=actor, drug=drug, scale=scale, seen=study.scale_model_id, model_toml=proposed, reason=reason
        )
    elif drug.revision.model != parse_model(study.model_toml):
        raise Refusal("The drug's model has changed since this study, and its proposal would undo that. Run it again.")
    elif (job := candidate_job(study)) and job.state != State.FAILED:
        raise Refusal("This model has been submitted already.")
    else:
        study.trial = trials.propose(actor=actor, drug=drug, model_toml=proposed, reason=reason)
        study.save(update_fields=["trial"])
    audit(actor, "promoted study's model", study)
    return study


def candidate_job(study: Study) -> Job | None:
    """The one that fits and checks its proposed model."""
    return Job.objects.filter(task=trials.TRIAL, subject=study.trial_id or 0).order_by("id").last()
