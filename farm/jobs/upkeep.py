"""Whether the workers and the schedule are alive, and the pruning of jobs that did nothing."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error, connection
from django.db.models import Exists, OuterRef
from django.utils import timezone

from farm.jobs.models import Job, Pulse, State

SCHEDULE = "schedule"
QUEUES = ("housekeeping", "refits", "imports", "studies")
MISSED_PULSES = 4
KEEP_SKIPPED, KEEP_SILENT = timedelta(days=1), timedelta(days=7)


def pulse(name: str, queues: Sequence[str] = ()) -> None:
    Pulse.objects.update_or_create(name=name[:200], defaults={"queues": list(queues), "seen_at": timezone.now()})


def keep_pulsing(name: str, queues: Sequence[str]) -> None:
    """From a thread, so that a worker in a long job still shows as alive."""

    def forever() -> None:
        while True:
            with suppress(Error):
                pulse(name, queues)
            connection.close()
            time.sleep(settings.TICK.total_seconds())

    threading.Thread(target=forever, daemon=True).start()


def last_seen() -> dict[str, tuple[datetime | None, int]]:
    """For the schedule and each queue: its last sign of life, and how many are alive."""
    pulses, recently = list(Pulse.objects.all()), timezone.now() - MISSED_PULSES * settings.TICK
    seen = {
        name: [each.seen_at for each in pulses if name in (each.name, *each.queues)] for name in (SCHEDULE, *QUEUES)
    }
    return {name: (max(times, default=None), sum(at > recently for at in times)) for name, times in seen.items()}


def prune() -> None:
    """A subject keeps its last job, whatever became of that."""
    later = Job.objects.filter(task=OuterRef("task"), subject=OuterRef("subject"), pk__gt=OuterRef("pk"))
    Job.objects.filter(Exists(later), state=State.SKIPPED, finished_at__lt=timezone.now() - KEEP_SKIPPED).delete()
    Pulse.objects.filter(seen_at__lt=timezone.now() - KEEP_SILENT).delete()
