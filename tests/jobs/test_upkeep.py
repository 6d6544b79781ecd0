from datetime import timedelta

import time_machine
from django.utils import timezone

from farm.jobs import upkeep
from farm.jobs.models import Job


def test_a_worker_that_falls_silent_is_not_alive(db):
    with time_machine.travel(timezone.now() - timedelta(minutes=5)):
        upkeep.pulse("old@here", ["refits", "imports"])
    upkeep.pulse("new@here", ["refits"])
    found = {name: (bool(at), alive) for name, (at, alive) in upkeep.last_seen().items()}
    assert (found["refits"], found["imports"], found["schedule"]) == ((True, 1), (True, 0), (False, 0))


def test_old_skipped_jobs_are_pruned_but_for_a_subjects_last(db):
    old, now = timezone.now() - timedelta(days=2), timezone.now()
    rows = [(1, "skipped", old), (1, "failed", old), (1, "skipped", now), (1, "done", now), (2, "skipped", old)]
    jobs = [Job.objects.create(task="refit", subject=s, state=x, finished_at=at, lease_until=at) for s, x, at in rows]
    upkeep.prune()
    assert list(Job.objects.order_by("id")) == jobs[1:]
