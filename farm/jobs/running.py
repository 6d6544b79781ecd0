"""A job's life: enqueue, claim, keep the lease, finish, and sweep up after a dead worker or a lost message."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from celery import current_app
from django.conf import settings
from django.db import DatabaseError, InterfaceError, OperationalError, connection, transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from farm.engine.errors import Refusal
from farm.jobs.models import UNFINISHED, Job, State
from farm.sites.models import User

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
SECONDS_BETWEEN_REPORTS = 0.25


class LeaseLost(Exception):
    """Another worker has the job now, so this one must store nothing."""


class Run:
    """One attempt at a job."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._reported = 0.0

    def _mine(self) -> QuerySet[Job]:
        return Job.objects.filter(pk=self.job.pk, state=State.RUNNING, attempt=self.job.attempt)

    def renew(self) -> None:
        self._mine().update(lease_until=_lease())

    def progress(self, share: float, stage: str) -> None:
        if time.monotonic() - self._reported < SECONDS_BETWEEN_REPORTS:
            return
        self._reported = time.monotonic()
        if not self._mine().update(percent=round(100 * share), message=stage):
            raise LeaseLost

    def finish(self, state: State, message: str) -> None:
        """Call this in the transaction that stores the result, so that a result is stored once or not at all."""
        if not self._mine().update(state=state, message=message, percent=100, finished_at=timezone.now()):
            raise LeaseLost


def enqueue(task: str, subject: int, *, actor: User | None) -> Job:
    """Returns the subject's unfinished job, where there is one."""
    job, created = Job.objects.get_or_create(
        task=task, subject=subject, state__in=UNFINISHED, defaults={"requested_by": actor, "lease_until": _lease()}
    )
    if created:
        transaction.on_commit(lambda: _send(job))
    return job


def run(job_id: int, work: Callable[[Run], None]) -> None:
    """Do the job, unless another delivery of its message already has. `work` ends by calling `finish`."""
    with transaction.atomic():
        waiting = Job.objects.filter(pk=job_id, state=State.QUEUED)
        if not waiting.update(state=State.RUNNING, attempt=F("attempt") + 1, lease_until=_lease(), message="Starting"):
            return
        attempt = Run(Job.objects.get(pk=job_id))
    with suppress(LeaseLost), _lease_kept(attempt):
        try:
            work(attempt)
        except (LeaseLost, OperationalError, InterfaceError):
            raise  # With the database away, the lease runs out and the job is taken up again.
        except Refusal as refusal:
            attempt.finish(State.FAILED, str(refusal))
        except Exception as error:
            # An error's own text may quote a record.
            log.error("Job %s: %s\n%s", job_id, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            attempt.finish(State.FAILED, f"An internal error ({type(error).__name__}). The worker's log has its place.")


def sweep() -> None:
    expired = Job.objects.filter(state__in=UNFINISHED, lease_until__lt=timezone.now())
    expired.filter(state=State.RUNNING, attempt__gte=MAX_ATTEMPTS).update(
        state=State.FAILED, finished_at=timezone.now(), message=f"Its worker stopped {MAX_ATTEMPTS} times."
    )
    expired.filter(state=State.RUNNING).update(state=State.QUEUED, percent=0, message="Its worker stopped. Retrying.")
    for job in expired.filter(state=State.QUEUED):
        if expired.filter(pk=job.pk).update(lease_until=_lease()):
            _send(job)


def _send(job: Job) -> None:
    try:
        current_app.send_task(job.task, args=[job.pk])
    except Exception as error:
        log.warning("Job %s waits for the next sweep, as the broker is away: %s", job.pk, type(error).__name__)


def _lease() -> datetime:
    lease: datetime = timezone.now() + settings.JOB_LEASE
    return lease


@contextmanager
def _lease_kept(attempt: Run) -> Iterator[None]:
    done = threading.Event()
    if connection.in_atomic_block:
        # No one else sees the job before that transaction ends, and on SQLite a renewal would wait for it.
        done.set()

    def keep() -> None:
        while not done.wait(settings.JOB_LEASE.total_seconds() / 4):
            with suppress(DatabaseError):
                attempt.renew()
            connection.close()

    thread = threading.Thread(target=keep, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
