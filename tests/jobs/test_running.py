from datetime import timedelta

import pytest
import time_machine
from django.db import IntegrityError, transaction
from django.utils import timezone

from farm.engine.errors import Refusal
from farm.jobs import running
from farm.jobs.models import Job, State

pytestmark = pytest.mark.django_db


@pytest.fixture
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr(running, "_send", lambda job: messages.append(job.pk))
    return messages


def done(run):
    run.finish(State.DONE, "Done")


def later(minutes=1):
    return time_machine.travel(timezone.now() + timedelta(minutes=minutes))


def state(job):
    return Job.objects.get(pk=job.pk).state


def test_a_subject_has_one_unfinished_job():
    job = running.enqueue("work", 1, actor=None)
    assert running.enqueue("work", 1, actor=None) == job != running.enqueue("work", 2, actor=None)
    with pytest.raises(IntegrityError), transaction.atomic():
        Job.objects.create(task="work", subject=1, lease_until=timezone.now())
    running.run(job.pk, done)
    assert running.enqueue("work", 1, actor=None) != job


def test_a_message_delivered_twice_does_the_work_once():
    job, runs = running.enqueue("work", 1, actor=None), []

    def work(run):
        runs.append(run)
        running.run(job.pk, work)
        done(run)

    running.run(job.pk, work)
    running.run(job.pk, work)
    assert len(runs) == 1


def test_a_lost_message_is_sent_again(sent):
    job = running.enqueue("work", 1, actor=None)
    running.sweep()
    assert sent == []
    with later():
        running.sweep()
        running.sweep()
    assert sent == [job.pk]


def test_a_worker_that_was_given_up_for_dead_stores_nothing(sent):
    job = running.enqueue("work", 1, actor=None)

    def slow(run):
        with later():
            running.sweep()
            running.run(job.pk, lambda second: second.finish(State.DONE, "The second"))
        run.finish(State.DONE, "The first")

    running.run(job.pk, slow)
    assert Job.objects.values_list("message", "attempt").get() == ("The second", 2)


def test_a_job_that_keeps_killing_its_worker_fails(sent):
    job = running.enqueue("work", 1, actor=None)
    for attempt in range(1, 4):
        assert state(job) == State.QUEUED
        running.run(job.pk, lambda run: None)
        with later(attempt):
            running.sweep()
    assert state(job) == State.FAILED


@pytest.mark.parametrize(("error", "message"), [(Refusal("Too few"), "Too few"), (KeyError("SECRET"), "KeyError")])
def test_a_failure_says_why_and_quotes_no_record(error, message, caplog):
    job = running.enqueue("work", 1, actor=None)

    def work(run):
        raise error

    running.run(job.pk, work)
    job.refresh_from_db()
    assert job.state == State.FAILED
    assert message in job.message
    assert "SECRET" not in job.message + caplog.text
