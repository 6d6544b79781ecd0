"""Tasks that study the pool. Each imports its statistics when it runs, so that other workers go without."""

from celery import current_app, shared_task
from django.conf import settings

from farm.jobs import running
from farm.research import genotypes, scales, studies

TICK, SECONDS = "tick_research", settings.TICK.total_seconds()
current_app.add_periodic_task(SECONDS, current_app.signature(TICK), name=TICK, expires=6 * SECONDS)


@shared_task(name=TICK)
def tick() -> None:
    scales.start_due_refits()
    genotypes.tidy()


@shared_task(name=scales.REFIT)
def refit_outcomes(job_id: int) -> None:
    from farm.research import responses

    running.run(job_id, responses.refit_outcomes)


@shared_task(name=studies.BEGIN)
def begin_study(job_id: int) -> None:
    from farm.research import work

    running.run(job_id, work.begin)


@shared_task(name=studies.PART)
def do_part(job_id: int) -> None:
    from farm.research import work

    running.run(job_id, work.do_part)


@shared_task(name=studies.COMBINE)
def combine_parts(job_id: int) -> None:
    from farm.research import work

    running.run(job_id, work.combine)


@shared_task(name=genotypes.STORE)
def store_genotypes(job_id: int) -> None:
    from farm.research import uploads

    running.run(job_id, uploads.store)
