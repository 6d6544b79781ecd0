"""The refit job: read the pool, screen, fit outside any transaction, check, store, and publish if it may go alone."""

from collections.abc import Iterator

from django.db import transaction

from farm.curation import scoreboard
from farm.curation.activity import Activity
from farm.curation.candidates import TOO_FEW, Candidate, Incumbents
from farm.curation.screening import Findings, examine, keep_standings
from farm.drugs.actions import lock
from farm.drugs.models import Drug, Revision, all_drugs
from farm.engine.errors import Refusal
from farm.engine.interface import Progress
from farm.engine.model_file import write_model
from farm.jobs.models import Job, State
from farm.jobs.running import Run
from farm.pool import versions
from farm.pool.disclosure import FEWEST_PATIENTS
from farm.pool.models import RuleSet, Version, pin_of, rule_set_of, waiting_versions
from farm.pool.snapshots import Pool, read_pool
from farm.sites.models import Role
from farm.sites.notifications import notify

OVERTAKEN = "A curator changed the drug, its rules or its live version while this was being fitted."


def refit(run: Run) -> None:
    drug = all_drugs().get(pk=run.job.subject)
    try:
        _refit(run, drug)
    except Refusal as refusal:
        earlier = Job.objects.filter(task=run.job.task, subject=drug.pk, pk__lt=run.job.pk).order_by("id").last()
        if not (earlier and earlier.state == State.FAILED):
            notify(Role.CURATOR, None, subject=f"The {drug} refit failed", body=f"{refusal} The live model stays.")
        raise


def _refit(run: Run, drug: Drug) -> None:
    run.progress(0.05, "Reading the pool")
    incumbents, rule_set = Incumbents.of(drug), rule_set_of(drug)
    pool = read_pool(drug, rules=rule_set.rules if rule_set else [], beside=incumbents.models)
    run.progress(0.3, "Screening the sites")
    findings, activity = examine(pool), Activity(pool)
    keep_standings(pool, findings, activity.by_site())
    if len(pool.data.ids) < FEWEST_PATIENTS:
        return run.finish(State.SKIPPED, TOO_FEW)
    suspects, last = findings.to_leave_out(drug), _last_fit(drug)
    if last and _is_repeat(last, pool, rule_set, {each.site for each in suspects}):
        return run.finish(State.SKIPPED, f"The data and the model have not changed since {last}.")
    candidate = Candidate.of(pool, suspects, incumbents, last.model if last else None, fitting(run))
    run.progress(0.7, "Checking the fit")
    version = version_of(candidate, findings, drug.revision, rule_set)
    run.progress(0.9, "Scoring the forecasts")
    score, drifts = scoreboard.score_period(candidate), scoreboard.drifts(candidate)
    version.start, version.report["activity"] = last, activity.of_pool(candidate.left_out)
    with transaction.atomic():
        now = lock(drug).revision_id, rule_set_of(drug), Incumbents.of(drug), findings.to_leave_out(drug)
        overtaken = now != (drug.revision_id, rule_set, incumbents, suspects)
        version.held_because = OVERTAKEN if overtaken else " ".join(_reasons_to_hold(drug, candidate))
        conclude(run, version)
        scoreboard.keep(version, score, drifts)
    return None


def fitting(run: Run) -> Progress:
    return lambda share, stage: run.progress(0.4 + 0.3 * share, stage)


def version_of(candidate: Candidate, findings: Findings, revision: Revision, rule_set: RuleSet | None) -> Version:
    """Not yet stored."""
    fit, pool, report = candidate.fit, candidate.pool, candidate.report()
    report["notes"] += findings.notes
    version = Version(drug=pool.history.drug, revision=revision, rule_set=rule_set, snapshot=pool.snapshot())
    version.model_toml, version.report = write_model(fit.model), report
    version.patients, version.levels = fit.patients, fit.observations
    return version


def conclude(run: Run, version: Version) -> None:
    """In a transaction that has locked the drug. A curator who has one version to look at is not told of the next."""
    drug, told = (
        version.drug,
        not version.proposed and any(not each.proposed for each in waiting_versions(version.drug)),
    )
    assert version.snapshot is not None
    version.snapshot.save()
    versions.store(version, actor=run.job.requested_by)
    if not version.held_because:
        run.finish(State.DONE, f"Version {version.number} went live.")
        return versions.make_live(version, actor=None, reason="It passed every check.")
    run.finish(State.DONE, f"Version {version.number} waits for a curator. {version.held_because}")
    if not told:
        notify(Role.CURATOR, None, subject=f"A {drug} model waits for you", body=version.held_because)
    return None


def _last_fit(drug: Drug) -> Version | None:
    """The newest, if it is of the model that the drug has now."""
    fits = drug.versions.exclude(snapshot=None).exclude(proposed=True, publications=None)
    last = fits.select_related("snapshot", "revision").defer("snapshot__row_ids").order_by("-number").first()
    return last if last and last.revision.model == drug.revision.model else None


def _is_repeat(last: Version, pool: Pool, rule_set: RuleSet | None, left_out: set[str]) -> bool:
    assert last.snapshot is not None
    same_data = last.snapshot.data_hash == pool.data_hash and set(last.report["suspect_sites"]) == left_out
    return same_data and last.rule_set == rule_set and last.held_because != OVERTAKEN


def _reasons_to_hold(drug: Drug, candidate: Candidate) -> Iterator[str]:
    live = candidate.incumbents.live
    if live is None or candidate.incumbents.approved is None:
        yield "A drug's first live model is the curator's decision."
    elif live.revision.model != drug.revision.model:
        yield "It is the first fit of a changed model."
    if pin_of(drug):
        yield f"A curator has pinned {live}."
    failed = [check.text for check in candidate.checks if check.passed is False]
    yield from failed
    if failed and live and any(str(each["site"]) in candidate.left_out for each in live.report.get("sites", [])):
        yield "The live version was fitted to a site that is now in doubt, so it may be the one that is wrong."
