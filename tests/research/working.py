"""The planted pool, and a worker's loop in this process."""

from farm.curation import refit, trials
from farm.demo import planted
from farm.jobs import running
from farm.jobs.models import Job, State
from farm.research import genotypes, responses, scales, studies, uploads, work
from tests.cast import pooled_site

WORK = {
    "refit": refit.refit,
    trials.TRIAL: trials.run_trial,
    scales.REFIT: responses.refit_outcomes,
    studies.BEGIN: work.begin,
    studies.PART: work.do_part,
    studies.COMBINE: work.combine,
    genotypes.STORE: uploads.store,
}


def sites_of(cast):
    return [cast.site, cast.other_site, *map(pooled_site, ("East", "West", "Middle"))]


def planted_pool(cast, patients=planted.PATIENTS, variants=planted.VARIANTS):
    drug = cast.drug("olanzapine")
    planted.simulate_pool(drug, sites_of(cast), cast.manager, patients, variants)
    return drug


def waiting(*tasks):
    return list(Job.objects.filter(state=State.QUEUED, task__in=tasks or WORK).order_by("id"))


def do(job):
    running.run(job.pk, WORK[job.task])
    job.refresh_from_db()
    assert "internal error" not in job.message
    return job


def drain():
    """The last job that was done."""
    job = None
    while jobs := waiting():
        job = do(jobs[0])
    return job


def started(cast, drug, kind, scale="", **options):
    return studies.start(actor=cast.curator, drug=drug, kind=kind, scale=scale, options=options)


def status(study):
    return studies.status_of(type(study).objects.get(pk=study.pk))


def studied(cast, drug, kind, scale="", **options):
    study = started(cast, drug, kind, scale, **options)
    drain()
    assert status(study).state == "done", status(study).message
    study.refresh_from_db()
    return study
