from django.db import models
from django.db.models import Q
from django.utils import timezone

from farm.sites.models import User


class State(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


UNFINISHED = [State.QUEUED, State.RUNNING]


class Job(models.Model):
    """`subject` is the id of what the task works on. Past `lease_until`, an unfinished job is sent out again."""

    task = models.CharField(max_length=40)
    subject = models.BigIntegerField()
    requested_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    attempt = models.PositiveSmallIntegerField(default=0)
    lease_until = models.DateTimeField()
    percent = models.PositiveSmallIntegerField(default=0)
    message = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["task", "subject", "-id"])]
        constraints = [
            models.UniqueConstraint(
                fields=["task", "subject"], condition=Q(state__in=UNFINISHED), name="one_unfinished_job_per_subject"
            )
        ]

    @property
    def unfinished(self) -> bool:
        return self.state in UNFINISHED


class Pulse(models.Model):
    """When a worker, or the schedule, last showed that it is alive."""

    name = models.CharField(max_length=200, unique=True)
    queues = models.JSONField(default=list)
    seen_at = models.DateTimeField()
