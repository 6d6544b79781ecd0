"""Thin Celery tasks, which take ids, and their schedule."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from celery import current_app, shared_task
from celery.signals import worker_ready
from django.conf import settings

from farm.curation import actions, queries, refit, trials
from farm.jobs import running, upkeep
from farm.sites.notifications import send_waiting_mail

# Each drug's own period is in the database, so a second beat, or a lost tick, does no harm.
current_app.conf.beat_schedule = {
    "tick": {"task": "tick", "schedule": settings.TICK, "options": {"expires": 6 * settings.TICK.total_seconds()}}
}


@shared_task(name="tick")
def tick() -> None:
    upkeep.pulse(upkeep.SCHEDULE)
    upkeep.prune()
    running.sweep()
    actions.start_due_refits()
    send_waiting_mail()
    if settings.EMBEDDED_BROKER:
        prune_delivered(settings.EMBEDDED_BROKER)


@shared_task(name="refit")
def refit_drug(job_id: int) -> None:
    running.run(job_id, refit.refit)


@shared_task(name=trials.TRIAL)
def fit_trial(job_id: int) -> None:
    running.run(job_id, trials.run_trial)


@shared_task(name=trials.REPRODUCE)
def fit_again(job_id: int) -> None:
    running.run(job_id, trials.run_again)


@shared_task(name=queries.INQUIRE)
def send_queries(job_id: int) -> None:
    running.run(job_id, queries.run_inquiry)


@worker_ready.connect
def show_life(sender: Any, **_: Any) -> None:
    upkeep.keep_pulsing(sender.hostname, [queue.name for queue in sender.task_consumer.queues])


def prune_delivered(broker_file: Path) -> None:
    """kombu's SQL transport keeps each message after delivery."""
    with closing(sqlite3.connect(broker_file, timeout=30)) as broker, broker:
        broker.execute("DELETE FROM kombu_message WHERE NOT visible")
