"""Drugs, their models and their refits, as far as a clinician may know them: nothing here tells of any site."""

from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from ninja import Query
from pydantic import BaseModel, Field

from farm.api.models import Scope
from farm.api.problems import not_found
from farm.api.rest.routing import Call, Id, Page, Paging, operation, page_of
from farm.curation.actions import REFIT
from farm.drugs.models import Drug, active_drugs
from farm.drugs.vocabulary import Covariate
from farm.jobs.models import Job, State
from farm.pool.disclosure import blurred
from farm.pool.models import Publication, Version, live_version


class Named(BaseModel):
    drug: str
    name: str
    live_version: int | None


class Described(Named):
    definition: dict[str, Any] = Field(description="With the keys of a drug's entry in the library.")
    known_covariates: list[Covariate]


class Model(BaseModel):
    number: int
    live: bool
    family: str
    is_prior: bool = Field(description="The published prior, and no fit to the pool.")
    patients: int
    levels: int
    created_at: datetime
    effects: list[dict[str, Any]] = Field(description="What moves the level, and by how much.")


class Progress(BaseModel):
    id: int
    task: str
    drug: str
    state: State
    percent: int
    created_at: datetime
    finished_at: datetime | None


@operation("GET", "/drugs", Scope.MODELS, Page[Named])
def list_drugs(request: Call, paging: Query[Paging]) -> dict[str, Any]:
    """The active ones."""
    rows: Any = active_drugs().filter(pk__gt=paging.after).order_by("pk")
    return page_of(rows, paging, _named)


@operation("GET", "/drugs/{drug}", Scope.MODELS, Described)
def get_drug(request: Call, drug: str) -> Described:
    """With the keys that records use: indications, formulations, scales, salts and covariates."""
    found = _drug(drug)
    covariates = list(found.definition.known_covariates.values())
    definition = found.definition.model_dump(mode="json")
    return Described(**dict(_named(found)), definition=definition, known_covariates=covariates)


@operation("GET", "/drugs/{drug}/versions", Scope.MODELS, Page[Model])
def list_versions(request: Call, drug: str, paging: Query[Paging]) -> dict[str, Any]:
    """Those that are or have been live."""
    found = _drug(drug)
    live = live_version(found)
    rows: Any = _published(found).filter(number__gt=min(paging.after, 2**31 - 1)).order_by("number")
    return page_of(rows, paging, lambda version: _model(version, live), by="number")


@operation("GET", "/drugs/{drug}/versions/{number}", Scope.MODELS, Model)
def get_version(request: Call, drug: str, number: Id) -> Model:
    found = _drug(drug)
    if (version := _published(found).filter(number=number).first()) is None:
        raise not_found("version")
    return _model(version, live_version(found))


@operation("GET", "/jobs", Scope.MODELS, Page[Progress])
def list_jobs(request: Call, paging: Query[Paging]) -> dict[str, Any]:
    """The refits. Their messages are for curators, and a site's imports are for its manager."""
    slugs = _slugs()
    rows: Any = _refits(slugs).filter(pk__gt=paging.after).order_by("pk")
    return page_of(rows, paging, lambda job: _progress(job, slugs))


@operation("GET", "/jobs/{job_id}", Scope.MODELS, Progress)
def get_job(request: Call, job_id: Id) -> Progress:
    slugs = _slugs()
    if (found := _refits(slugs).filter(pk=job_id).first()) is None:
        raise not_found("job")
    return _progress(found, slugs)


def _drug(slug: str) -> Drug:
    if (drug := next((each for each in active_drugs() if each.slug == slug), None)) is None:
        raise not_found("drug")
    return drug


def _named(drug: Drug) -> Named:
    live = live_version(drug)
    return Named(drug=drug.slug, name=drug.definition.name, live_version=live.number if live else None)


def _published(drug: Drug) -> QuerySet[Version]:
    return drug.versions.filter(Exists(Publication.objects.filter(version=OuterRef("pk"))))


def _model(version: Version, live: Version | None) -> Model:
    counts = {name: getattr(version, name) for name in ("number", "is_prior", "created_at")}
    counts |= {"patients": blurred(version.patients), "levels": blurred(version.levels)}
    return Model(live=version == live, family=version.model.family, effects=version.report.get("effects", []), **counts)


def _slugs() -> dict[int, str]:
    return dict(active_drugs().values_list("pk", "slug"))


def _refits(slugs: dict[int, str]) -> QuerySet[Job]:
    return Job.objects.filter(task=REFIT, subject__in=slugs)


def _progress(job: Job, slugs: dict[int, str]) -> Progress:
    fields = {name: getattr(job, name) for name in Progress.model_fields if name != "drug"}
    return Progress(drug=slugs[job.subject], **fields)
