"""Tasks that bring records in. Those that need pandas import it when they run, so that other workers go without."""

from datetime import timedelta

from celery import current_app, shared_task

from farm.advice.imported import raise_alerts
from farm.jobs import running
from farm.records.imports import actions

current_app.conf.beat_schedule["tidy_imports"] = {"task": "tidy_imports", "schedule": timedelta(minutes=10)}


@shared_task(name=actions.READ)
def read_file(job_id: int) -> None:
    from farm.records.imports.jobs import read

    running.run(job_id, read)


@shared_task(name=actions.STORE)
def store_file(job_id: int) -> None:
    from farm.records.imports.jobs import store

    running.run(job_id, store)


@shared_task(name=actions.UNDO)
def undo_import(job_id: int) -> None:
    from farm.records.imports.undo import undo

    running.run(job_id, undo)


@shared_task(name=actions.ALERTS)
def alert_on_import(job_id: int) -> None:
    running.run(job_id, raise_alerts)


@shared_task(name="tidy_imports")
def tidy_imports() -> None:
    actions.tidy()
