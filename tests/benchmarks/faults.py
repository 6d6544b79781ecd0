"""Breaks a production installation on purpose, while a clinician goes on recording levels and reading advice.

Run `python -m tests.benchmarks.faults`. It starts its own PostgreSQL and Redis, and fails if any promise is broken.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import requests

from tests.benchmarks.hospital import Browser, begin_import, fill, hospital, level_form, row, staffed, table
from tests.services.production import EVERY
from tests.services.stack import wait_for

POOL, IMPORT = 200_000, 100_000


class Clinician(threading.Thread):
    """Records a level and reads the advice, twice a second, and remembers what was acknowledged."""

    def __init__(self, browser, chart):
        super().__init__(daemon=True)
        self.browser, self.chart, self.stopping = browser, chart, threading.Event()
        self.acknowledged, self.visits = [], []

    def run(self):
        start = datetime.now(UTC) - timedelta(days=3)
        for number in count():
            if self.stopping.wait(0.5):
                return
            value, advised = round(450 + number / 1000, 3), False
            form = level_form(start + timedelta(minutes=number), value) | {"taken_since": ""}
            with suppress(requests.RequestException):
                if self.browser.submit(self.chart.url("add", "clozapine", "level"), form).status_code == 302:
                    self.acknowledged.append(value)
                advised = "Stay on 300" in self.browser.get(self.chart.url("dosing", "clozapine")).text
            self.visits.append(advised)


class Drill:
    def __init__(self, installation):
        self.installation, self.sql, self.cast = installation, installation.sql, staffed(5)
        self.drug = fill(self.cast, POOL)
        self.chart = self.cast.patient("WATCHED").facts(days=99, SMOKER=0).arrives("clozapine", 100, 200).level(450, 9)
        installation.start(*EVERY)
        self.curator = Browser(installation, self.cast.curator)
        self.clinician = Clinician(Browser(installation, self.cast.clinician), self.chart)
        wait_for(lambda: self.sql("SELECT 1 FROM jobs_job WHERE task = 'refit' AND state = 'done'"), seconds=300)
        self.clinician.start()
        wait_for(lambda: self.clinician.acknowledged)

    def refit(self):
        assert self.curator.post("/curate/drugs/clozapine/refit/").status_code == 302
        return self.sql("SELECT max(id) FROM jobs_job WHERE task = 'refit'")[0][0]

    def job(self, pk):
        return self.sql("SELECT state, attempt, percent FROM jobs_job WHERE id = %s", pk)[0]

    def versions(self):
        return self.sql("SELECT count(*) FROM pool_version")[0][0]

    def ends_with_one_version(self, job, before):
        wait_for(lambda: self.job(job)[0] not in ("queued", "running"), seconds=300)
        assert (self.job(job)[0], self.versions()) == ("done", before + 1), self.job(job)

    def kill_a_worker_in_a_fit(self):
        before, job = self.versions(), self.refit()
        wait_for(lambda: self.job(job)[0] == "running" and self.job(job)[2] > 0)
        self.installation.kill("refits")
        assert (self.job(job)[0], self.versions()) == ("running", before)
        self.installation.start("refits")
        self.ends_with_one_version(job, before)
        assert self.job(job)[1] == 2

    def kill_a_worker_in_an_import(self):
        def imported():
            joined = "records_level JOIN records_patient p ON p.id = patient_id"
            return self.sql(f"SELECT count(*) FROM {joined} WHERE code LIKE 'K%'")[0][0]

        source = begin_import(self.cast, IMPORT, "K")
        copying = (
            "SELECT 1 FROM pg_stat_progress_copy WHERE command = 'COPY FROM' AND relid = 'records_level'::regclass"
        )
        wait_for(lambda: self.sql(copying), pause=0.01)
        self.installation.kill("imports")
        assert imported() == 0
        self.installation.start("imports")
        wait_for(lambda: source.refresh_from_db() or source.state == "done", seconds=300)
        assert imported() == IMPORT

    def crash_postgresql_in_a_fit(self):
        from django.db import connection

        before, job = self.versions(), self.refit()
        wait_for(lambda: self.job(job)[0] == "running" and self.job(job)[2] > 0)
        self.installation.kill("postgres")
        assert not self.installation.is_ready()
        time.sleep(5)
        self.installation.start("postgres")
        connection.close()
        self.ends_with_one_version(job, before)

    def stop_and_empty_redis(self):
        self.installation.kill("redis")
        before, job = self.versions(), self.refit()
        time.sleep(10)
        assert (self.job(job)[0], self.installation.is_ready()) == ("queued", True)
        self.installation.start("redis")
        self.ends_with_one_version(job, before)

    def stop_every_worker(self):
        self.installation.kill(*EVERY[1:])
        before, job = self.versions(), self.refit()
        time.sleep(10)
        self.installation.start(*EVERY[1:])
        self.ends_with_one_version(job, before)

    def run_two_beats(self):
        def jobs():
            return self.sql("SELECT count(*) FROM jobs_job WHERE task = 'refit'")[0][0]

        self.installation.start("beat-2", "housekeeping-2")
        time.sleep(8)
        before, earlier = self.versions(), jobs()
        self.sql("UPDATE drugs_drug SET refit_started_at = NULL")
        time.sleep(25)
        assert jobs() == earlier + 1
        self.ends_with_one_version(self.sql("SELECT max(id) FROM jobs_job WHERE task = 'refit'")[0][0], before)
        self.installation.kill("beat-2", "housekeeping-2")

    def deliver_a_task_five_times(self):
        from celery import current_app

        before, job = self.versions(), self.refit()
        for _ in range(4):
            current_app.send_task("refit", args=[job])
        self.ends_with_one_version(job, before)
        assert self.job(job)[1] == 1

    def two_people_correct_one_level(self):
        chart = self.cast.patient("SHARED").facts(days=99, SMOKER=0).arrives("clozapine", 100, 200).level(400, days=2)
        form = level_form(chart.last_level.at, 0) | {"taken_since": "", "why": "Misread"}
        url = chart.url("correct", "level", chart.last_level.pk)
        answers = self.at_once(self.cast.clinician, url, [form | {"result": 410}, form | {"result": 420}])
        current = self.sql(
            "SELECT value FROM records_level WHERE patient_id = %s AND retired_at IS NULL", chart.patient.pk
        )
        assert (answers.count(302), current) == (1, [([410, 420][answers.index(302)],)])

    def two_curators_publish_at_once(self):
        from farm.pool.models import live_version

        live = live_version(self.drug)
        others = [each for each in self.drug.versions.order_by("-number") if each != live][:2]
        urls = [f"/curate/drugs/clozapine/versions/{each.number}/" for each in others]
        form, before = {"reason": "A drill", "instead_of": live.number}, self.drug.publications.count()
        answers = self.at_once(self.cast.curator, urls, [form, form])
        assert (answers.count(302), self.drug.publications.count()) == (1, before + 1)
        assert live_version(self.drug) == others[answers.index(302)]

    def at_once(self, user, urls, forms):
        browsers, gate = [Browser(self.installation, user) for _ in forms], threading.Barrier(len(forms))

        def send(browser, url, form):
            gate.wait()
            return browser.post(url, data=form).status_code

        with ThreadPoolExecutor() as threads:
            return list(threads.map(send, browsers, [urls] * 2 if isinstance(urls, str) else urls, forms))

    def check_the_record(self):
        self.clinician.stopping.set()
        self.clinician.join()
        rows = self.sql("SELECT value FROM records_level WHERE patient_id = %s", self.chart.patient.pk)
        stored = Counter(value for (value,) in rows)
        assert all(stored[value] == 1 for value in self.clinician.acknowledged[1:])
        assert not self.sql("SELECT 1 FROM jobs_job WHERE state = 'failed'")
        assert "WATCHED" not in self.installation.logs()
        print(
            f"\nEach of the {len(self.clinician.acknowledged)} acknowledged levels is stored once, and no job failed."
        )


FAULTS = [
    Drill.kill_a_worker_in_a_fit,
    Drill.kill_a_worker_in_an_import,
    Drill.crash_postgresql_in_a_fit,
    Drill.stop_and_empty_redis,
    Drill.stop_every_worker,
    Drill.run_two_beats,
    Drill.deliver_a_task_five_times,
    Drill.two_people_correct_one_level,
    Drill.two_curators_publish_at_once,
]


def main():
    with hospital() as installation:
        drill = Drill(installation)
        table("Fault", "Over after", "Advice given meanwhile")
        for fault in FAULTS:
            began, seen = time.monotonic(), len(drill.clinician.visits)
            fault(drill)
            seconds = time.monotonic() - began
            wait_for(lambda seen=seen: drill.clinician.visits[seen:] and drill.clinician.visits[-1])
            visits = drill.clinician.visits[seen:]
            row(fault.__name__.replace("_", " ").capitalize(), f"{seconds:.0f} s", f"{sum(visits)} of {len(visits)}")
            assert all(visits) or fault is Drill.crash_postgresql_in_a_fit
        drill.check_the_record()


if __name__ == "__main__":
    main()
