"""The refit job: read the pool, fit outside any transaction, store a version, and publish it if it may go alone."""

import numpy as np
from django.db import transaction

from farm.curation.dose_shift import MAX_DOSE_SHIFT, dose_shift
from farm.drugs.actions import lock
from farm.drugs.models import Drug, all_drugs
from farm.engine import families
from farm.engine.errors import DataError, Refusal
from farm.engine.model_file import write_model
from farm.engine.results import Fit
from farm.jobs.models import State
from farm.jobs.running import Run
from farm.pool import versions
from farm.pool.models import Version, live_version
from farm.pool.snapshots import Pool, read_pool
from farm.sites.models import Role
from farm.sites.notifications import notify

# Fewer would tell little, and their parameters would point at single patients.
MIN_PATIENTS = 10


def refit(run: Run) -> None:
    drug = all_drugs().get(pk=run.job.subject)
    run.progress(0.05, "Reading the pool")
    pool = read_pool(drug)
    last = drug.versions.exclude(snapshot=None).select_related("snapshot", "revision").order_by("-number").first()
    same_model = last is not None and last.revision.model == drug.revision.model
    if len(pool.data.ids) < MIN_PATIENTS:
        return run.finish(State.SKIPPED, f"Fewer than {MIN_PATIENTS} pooled patients have a usable level.")
    if last and last.snapshot and same_model and last.snapshot.data_hash == pool.data_hash:
        return run.finish(State.SKIPPED, f"The data and the model have not changed since {last}.")
    fit = _fitted(run, drug, pool, start=last if same_model else None)
    run.progress(0.9, "Checking the fit")
    live, snapshot = live_version(drug), pool.snapshot()
    version = Version(drug=drug, revision=drug.revision, model_toml=write_model(fit.model), snapshot=snapshot)
    version.patients, version.levels, version.report = fit.patients, fit.observations, versions.report_of(fit, pool)
    version.held_because = _reason_to_hold(version, live, pool)
    with transaction.atomic():
        if lock(drug).revision_id != drug.revision_id or live_version(drug) != live:
            version.held_because = "A curator changed the drug, or its live version, while this was being fitted."
        snapshot.save()
        versions.store(version, actor=run.job.requested_by)
        if version.held_because:
            run.finish(State.DONE, f"Version {version.number} waits for a curator. {version.held_because}")
            notify(Role.CURATOR, None, subject=f"A {drug} model waits for you", body=version.held_because)
        else:
            run.finish(State.DONE, f"Version {version.number} went live.")
            versions.make_live(version, actor=None, reason="It converged, and stays near the last approved version.")
    return None


def _fitted(run: Run, drug: Drug, pool: Pool, start: Version | None) -> Fit:
    def progress(share: float, stage: str) -> None:
        run.progress(0.2 + 0.7 * share, stage)

    try:
        fit = families.fit(drug.revision.model, pool.data, progress=progress, start=start.model if start else None)
    except DataError as error:
        # The error's own words may quote a record, and the curator sees none.
        place = f"the column {error.column}" if error.column else "some column"
        raise Refusal(f"The model cannot be evaluated on {place} of a pooled record. Check its expressions.") from None
    if not fit.converged:
        raise Refusal(" ".join(["The fit did not converge.", *fit.notes]))
    return fit


def _reason_to_hold(candidate: Version, live: Version | None, pool: Pool) -> str:
    drug, approved = candidate.drug, live_version(candidate.drug, approved=True)
    if not families.family_of(candidate.model).can_dose(candidate.model):
        return "It cannot dose anyone: the data do not yet show how the level follows the dose."
    if live is None or approved is None:
        return "A drug's first live model is the curator's decision."
    if live.revision.model != drug.revision.model:
        return "It is the first fit of a changed model."
    if drug.publications.filter(version__number__gt=live.number).exists():
        return f"A curator went back to {live}."
    shift = dose_shift(approved.model, candidate.model, pool)
    if not np.less_equal(shift, MAX_DOSE_SHIFT):
        return (
            f"It moves the level expected from a dose by up to {shift:.0%} from {approved}, "
            f"the last that a person approved. The limit is {MAX_DOSE_SHIFT:.0%}."
        )
    return ""
