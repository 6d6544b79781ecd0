"""A curator asks about levels that they cannot see. Each goes to its own site, and only counts come back."""

from collections import Counter

import numpy as np
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from farm.curation.cleaning import check_rule
from farm.drugs.models import Drug
from farm.engine.checks.samples import exact
from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.engine.values import Integers
from farm.jobs.models import State
from farm.jobs.running import Run, enqueue
from farm.pool.disclosure import about
from farm.pool.models import Inquiry, Query, Version, live_version
from farm.pool.rules import Rule
from farm.pool.snapshots import Pool, read_pool
from farm.records.models import Level, Patient
from farm.records.usability import Use
from farm.sites.access import audit, require
from farm.sites.models import Role, Site, User
from farm.sites.notifications import notify

INQUIRE = "refit_inquiry"
# Against the patient's own prediction, which the level has drawn towards itself; and against the site's.
FAR_FROM_PATIENT, FAR_FROM_SITE = 3.0, 8.0
MOST_TO_A_SITE = 50


@transaction.atomic
def inquire(*, actor: User, drug: Drug, rule: Rule, only_outliers: bool) -> Inquiry:
    """The rule's `why` is the question that the sites read."""
    require(actor, Role.CURATOR)
    check_rule(drug, rule)
    if only_outliers and live_version(drug) is None:
        raise Refusal("No model is live, so no level can be told to lie far from one.")
    if rule.is_open and not only_outliers:
        raise Refusal("Say which levels to ask about.")
    keys = rule.model_dump(mode="json", exclude_none=True)
    inquiry = Inquiry.objects.create(drug=drug, rule_keys=keys, only_outliers=only_outliers, author=actor)
    audit(actor, "sent inquiry", inquiry)
    enqueue(INQUIRE, inquiry.pk, actor=actor)
    return inquiry


def run_inquiry(run: Run) -> None:
    inquiry = Inquiry.objects.select_related("drug__revision").get(pk=run.job.subject)
    drug, live = inquiry.drug, live_version(inquiry.drug)
    run.progress(0.1, "Reading the pool")
    pool = read_pool(drug, rules=[], beside=[live.model] if live else [])
    levels, asked = pool.levels, Query.objects.filter(inquiry__drug=drug).values_list("level_id", flat=True)
    suspect = inquiry.rule.matches(pool.history, pool.covariates, levels) & (levels.use == Use.USED)
    suspect &= ~np.isin(levels.ids, list(asked))
    if inquiry.only_outliers and live:
        suspect &= np.isin(levels.ids, _outliers(pool, live))
    rows = np.flatnonzero(suspect)
    rows = rows[np.argsort(-levels.seconds[rows], kind="stable")]
    sent, queries = Counter[int](), []
    for row, site in zip(rows.tolist(), pool.history.site_of(levels.patient[rows]).tolist(), strict=True):
        sent[site] += 1
        if sent[site] <= MOST_TO_A_SITE:
            queries.append(Query(inquiry=inquiry, patient_id=int(levels.patient[row]), level_id=int(levels.ids[row])))
    with transaction.atomic():
        kept = set(Patient.objects.filter(pk__in={each.patient_id for each in queries}).values_list("pk", flat=True))
        Query.objects.bulk_create([each for each in queries if each.patient_id in kept], ignore_conflicts=True)
        for site in sent:
            body = "Your site's page of the pool lists them."
            notify(Role.CLINICIAN, site, subject=f"The curator asks about some {drug} levels", body=body)
        run.finish(State.DONE, f"Levels that match: {about(len(rows))}. A site gets its latest {MOST_TO_A_SITE}.")


def _outliers(pool: Pool, live: Version) -> Integers:
    data = pool.table_for(live.model)
    predicted, rows = family_of(live.model).predict(live.model, data), exact(data)
    with np.errstate(all="ignore"):
        own, site = (np.abs(np.log(data.column("DV") / each)) for each in (predicted.patient, predicted.site))
    return data.lines[np.flatnonzero(rows & ((own > np.log(FAR_FROM_PATIENT)) | (site > np.log(FAR_FROM_SITE))))]


def unanswered(queries: QuerySet[Query]) -> QuerySet[Query]:
    stands = Level.objects.filter(pk=OuterRef("level_id"), retired_at=None)
    return queries.filter(Exists(stands), confirmed_at=None)


def open_queries(site: Site) -> QuerySet[Query]:
    return unanswered(Query.objects.filter(patient__site=site)).order_by("id")


def progress_of(inquiry: Inquiry) -> dict[str, int]:
    queries = inquiry.queries.all()
    sent, waiting, right = queries.count(), unanswered(queries).count(), queries.exclude(confirmed_at=None).count()
    return {"waiting": waiting, "right": right, "mended": sent - waiting - right}


@transaction.atomic
def confirm(*, actor: User, query: Query) -> None:
    """The clinician has checked the level against its source, and it is right."""
    patient = query.patient
    require(actor, Role.CLINICIAN, patient.site_id)
    if not unanswered(Query.objects.filter(pk=query.pk)).update(confirmed_at=timezone.now()):
        raise Refusal("Someone has answered this query already.")
    audit(actor, "confirmed queried level", query, site_id=patient.site_id, patient=patient.uuid)
