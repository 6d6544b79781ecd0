"""Fits that a curator asks for besides the refit: a trial, a proposed model, and an old version over again."""

from collections.abc import Sequence
from math import isclose

from django.core.exceptions import ValidationError
from django.db import transaction

from farm.curation.actions import check_reason
from farm.curation.candidates import Candidate, Incumbents, fitted
from farm.curation.cleaning import check_exclusions
from farm.curation.refit import conclude, fitting, version_of
from farm.curation.screening import examine
from farm.drugs.actions import lock
from farm.drugs.checks import faults_of
from farm.drugs.models import Drug, Revision
from farm.engine.checks.screening import without_sites
from farm.engine.errors import ModelError, Refusal
from farm.engine.model_file import parse_model
from farm.jobs.models import Job, State
from farm.jobs.running import Run, enqueue
from farm.pool.disclosure import blurred
from farm.pool.models import Trial, Version, rule_set_of
from farm.pool.reports import estimates_of, software
from farm.pool.rules import Rule
from farm.pool.snapshots import read_again, read_pool
from farm.sites.access import audit, require
from farm.sites.models import Role, User

TRIAL, REPRODUCE = "refit_trial", "refit_again"
SAME = 1e-6


def start_trial(*, actor: User, drug: Drug, model_toml: str, rules: Sequence[Rule], reason: str) -> Trial:
    """Fit and check the pool under another model or other rules. It makes no version, and changes no standing."""
    keys = [rule.model_dump(mode="json", exclude_none=True) for rule in rules]
    return _start(Trial(drug=drug, model_toml=model_toml, rule_keys=keys, reason=reason, author=actor))


def propose(*, actor: User, drug: Drug, model_toml: str, reason: str) -> Trial:
    """Submit a model, such as a study's, as a candidate. It is fitted and checked as a refit is, and then waits.

    The trial's `version` is set once it is fitted. If a curator publishes that, the model becomes the drug's own.
    """
    return _start(Trial(drug=drug, model_toml=model_toml, is_proposal=True, reason=reason, author=actor))


@transaction.atomic
def _start(trial: Trial) -> Trial:
    require(trial.author, Role.CURATOR)
    if not trial.drug.is_active:
        raise Refusal("A draft has no pool. Activate the drug first.")
    check_reason(trial.reason)
    check_exclusions(trial.drug, trial.rules)
    try:
        faults = [cause for _, cause in faults_of(trial.drug.definition, parse_model(trial.model_toml))]
    except ModelError as error:
        faults = [str(error)]
    if faults:
        raise ValidationError({"model_toml": faults})
    trial.save()
    audit(trial.author, "proposed model" if trial.is_proposal else "started trial fit", trial)
    enqueue(TRIAL, trial.pk, actor=trial.author)
    return trial


def run_trial(run: Run) -> None:
    trial = Trial.objects.select_related("drug__revision").get(pk=run.job.subject)
    drug, incumbents, rule_set = trial.drug, Incumbents.of(trial.drug), rule_set_of(trial.drug)
    run.progress(0.05, "Reading the pool")
    rules = rule_set.rules if trial.is_proposal and rule_set else trial.rules
    pool = read_pool(drug, parse_model(trial.model_toml), rules, beside=incumbents.models)
    findings = examine(pool)
    candidate = Candidate.of(pool, findings.to_leave_out(drug), incumbents, None, fitting(run))
    run.progress(0.7, "Checking the fit")
    revision = Revision(definition_json=drug.revision.definition_json, model_toml=trial.model_toml, author=trial.author)
    version = version_of(candidate, findings, revision, rule_set)
    with transaction.atomic():
        if trial.is_proposal:
            lock(drug)
            revision.save()
            failed = [check.text for check in candidate.checks if check.passed is False]
            version.proposed, version.held_because = True, " ".join(["It is a proposed model.", *failed])
            conclude(run, version)
            trial.version = version
        else:
            run.finish(State.DONE, "It was fitted and checked.")
            trial.report = version.report | {"levels": blurred(version.levels), "patients": blurred(version.patients)}
        trial.save()


@transaction.atomic
def reproduce(*, actor: User, version: Version) -> Job:
    require(actor, Role.CURATOR)
    if version.is_prior:
        raise Refusal("A published prior was not fitted here, so there is nothing to reproduce.")
    audit(actor, "asked to reproduce version", version)
    return enqueue(REPRODUCE, version.pk, actor=actor)


def run_again(run: Run) -> None:
    version = Version.objects.get(pk=run.job.subject)
    run.progress(0.05, "Reading the snapshot's records")
    pool, report = read_again(version), version.report
    assert version.snapshot is not None
    cause = "" if software() == report["software"] else " The software has changed since."
    if pool.data_hash != version.snapshot.data_hash:
        raise Refusal(f"The same records no longer give the same table.{cause}")
    start = version.start.model if version.start else None
    fit = fitted(pool.model, without_sites(pool.data, report["suspect_sites"]), start, fitting(run))
    before, after = (
        {row["path"]: row["estimate"] for row in rows} for rows in (report["estimates"], estimates_of(fit))
    )
    if before.keys() != after.keys() or not all(
        isclose(before[key], after[key], rel_tol=SAME, abs_tol=1e-12) for key in before
    ):
        raise Refusal(f"The same table gives other estimates.{cause}")
    run.finish(State.DONE, "Refitted from its snapshot: the same table, and the same estimates to six digits.")
