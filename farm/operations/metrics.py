"""Read from the database at each scrape, so that any web process answers for every worker."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Max, Min
from django.utils import timezone
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from farm.advice.models import Alert, open_alerts
from farm.drugs.models import active_drugs
from farm.jobs.models import UNFINISHED, Job, State
from farm.pool.models import live_version
from farm.sites.models import Notification

Samples = Iterable[tuple[list[str], float]]


class Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _of_jobs()
        yield from _of_models()
        oldest = open_alerts().filter(kind=Alert.Kind.ALERT_LEVEL).aggregate(at=Min("due_at"))["at"]
        yield _gauge(
            "alert_age_seconds", "Of the oldest alert level that no one has acknowledged.", [], [([], _age(oldest))]
        )
        if settings.SENDS_MAIL:
            oldest = Notification.objects.filter(sent_at=None).aggregate(at=Min("created_at"))["at"]
            yield _gauge("mail_age_seconds", "Of the oldest mail that has not gone out.", [], [([], _age(oldest))])


def _of_jobs() -> Iterator[Metric]:
    tasks = sorted({"refit", *Job.objects.values_list("task", flat=True).distinct()})
    unfinished = Job.objects.filter(state__in=UNFINISHED)
    counts = {(task, state): n for task, state, n in unfinished.values_list("task", "state").annotate(Count("id"))}
    oldest = dict(unfinished.filter(state=State.QUEUED).values_list("task").annotate(Min("created_at")))
    failed = Job.objects.filter(state=State.FAILED, finished_at__gt=timezone.now() - timedelta(days=1))
    failures = dict(failed.values_list("task").annotate(Count("id")))
    jobs = [([task, str(state)], counts.get((task, state), 0)) for task in tasks for state in UNFINISHED]
    yield _gauge("jobs", "Unfinished jobs.", ["task", "state"], jobs)
    yield _gauge(
        "queue_age_seconds", "Of the oldest queued job.", ["task"], [([t], _age(oldest.get(t))) for t in tasks]
    )
    yield _gauge("job_failures", "In the last 24 hours.", ["task"], [([t], failures.get(t, 0)) for t in tasks])


def _of_models() -> Iterator[Metric]:
    drugs, ended = list(active_drugs()), Job.objects.filter(task="refit", state__in=[State.DONE, State.SKIPPED])
    ages = [([drug.slug], _age(live.created_at)) for drug in drugs if (live := live_version(drug))]
    yield _gauge("model_age_seconds", "Of the live version.", ["drug"], ages)
    checked = dict(ended.values_list("subject").annotate(Max("finished_at")))
    ages = [([drug.slug], _age(checked.get(drug.pk, drug.activated_at))) for drug in drugs]
    yield _gauge("refit_age_seconds", "Since a refit last ended well, or found nothing new.", ["drug"], ages)
    done = {drug.slug: ended.filter(subject=drug.pk, state=State.DONE).order_by("id").last() for drug in drugs}
    times = [
        ([slug], (j.finished_at - j.created_at).total_seconds()) for slug, j in done.items() if j and j.finished_at
    ]
    yield _gauge("refit_seconds", "Of the last refit, from being asked for to its end.", ["drug"], times)


def _gauge(name: str, text: str, labels: list[str], samples: Samples) -> Metric:
    gauge = GaugeMetricFamily(f"dosefarm_{name}", text, labels=labels)
    for values, sample in samples:
        gauge.add_metric(values, sample)
    return gauge


def _age(moment: datetime | None) -> float:
    return (timezone.now() - moment).total_seconds() if moment else 0.0
