"""Whole or not at all, whatever happens meanwhile; what is kept of a file; and the limits."""

import io
import os
import signal
import subprocess
import sys
import threading
import zipfile
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone
from openpyxl import Workbook

from farm.engine.errors import Refusal
from farm.jobs import running
from farm.jobs.models import Job, State
from farm.records.imports import actions, jobs, limits, loading
from farm.records.imports.template import template
from farm.records.models import Import, ImportPiece, Level, Patient
from farm.sites.models import AuditEvent
from tests.cast import signed_in
from tests.records.imports.importing import imported, previewed, start, unanswered, uploaded, work
from tests.records.imports.walking import tables_holding
from tests.services.stack import ROOT

FILE = "Patient,Date,Dose,Clozapine (ng/mL),Canary heading\n" + "".join(
    f"P{n},2025-03-0{1 + k},300,{400 + n},Canary Street\n" for n in range(20) for k in range(3)
)


@pytest.fixture(autouse=True)
def clozapine(cast, monkeypatch):
    monkeypatch.setattr(running, "_send", lambda job: None)
    return cast.drug("clozapine")


def started(cast, content=FILE):
    source = previewed(cast, content)
    start(source)
    return source, actions.last_job(source)


def in_thread(function, *arguments):
    def run():
        try:
            function(*arguments)
        finally:
            connection.close()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


@pytest.mark.parametrize("ending", ["imported", "abandoned", "forgotten"])
def test_nothing_keeps_an_unmapped_column_once_the_import_has_ended(cast, ending):
    source = previewed(cast, FILE + "P0,soon,300,400,Canary Street\n")
    assert tables_holding("Canary") == {"records_import", "records_importpiece"}
    if ending == "imported":
        start(source)
        work()
        assert tables_holding("soon") == {"records_import", "records_importpiece"}
    elif ending == "abandoned":
        actions.abandon(actor=cast.manager, source=source)
    with time_machine.travel(timezone.now() + timedelta(hours=25 * (ending == "forgotten"))):
        actions.tidy()
    assert tables_holding("Canary") == set()
    with time_machine.travel(timezone.now() + timedelta(days=31)):
        actions.tidy()
    assert tables_holding("soon") == set()


def test_a_failure_at_the_very_end_stores_nothing_and_the_import_can_be_started_again(cast, monkeypatch):
    source, job = started(cast)
    with monkeypatch.context() as patch:
        patch.setattr(jobs.mappings, "remember", lambda *_: 1 / 0)
        running.run(job.pk, jobs.store)
    assert (Patient.objects.count(), Level.objects.count(), actions.last_job(source).state) == (0, 0, State.FAILED)
    start(source)
    work()
    assert Level.objects.count() == 60


def test_a_record_that_changes_while_the_file_is_planned_is_planned_with(cast, monkeypatch):
    source, _ = started(cast)
    plan, typed = jobs.make_plan, []

    def overtaken(*arguments, **options):
        made = plan(*arguments, **options)
        typed.append(typed or cast.patient("p3"))
        return made

    monkeypatch.setattr(jobs, "make_plan", overtaken)
    work()
    source.refresh_from_db()
    assert (len(typed), source.counts["known_patients"], Patient.objects.count()) == (2, 1, 20)


def test_an_import_that_is_abandoned_while_it_runs_stores_nothing(cast, monkeypatch):
    source, _ = started(cast)
    plan = jobs.make_plan
    monkeypatch.setattr(
        jobs, "make_plan", lambda *a, **k: (actions.abandon(actor=cast.manager, source=source), plan(*a, **k))[1]
    )
    work()
    assert (Level.objects.count(), ImportPiece.objects.count()) == (0, 0)


def test_a_preview_that_someone_else_changed_is_not_imported(cast):
    source = previewed(cast, FILE)
    seen = actions.fingerprint(source)
    actions.choose(actor=cast.manager, source=source, columns={"patient": 0, "date": 1, "level": 3}, answers={})
    work()
    with pytest.raises(Refusal, match="changed the columns"):
        actions.start(actor=cast.manager, source=source, seen=seen)


@pytest.mark.django_db(transaction=True)
def test_two_imports_of_one_site_at_once_double_nothing(cast, monkeypatch):
    both, staged = threading.Barrier(2, timeout=20), loading.Load.staged
    sources = [previewed(cast, content) for content in (FILE, FILE.lower() + "new,2025-03-01,300,400,\n")]
    for source in sources:
        start(source)
    queued = list(map(actions.last_job, sources))
    waited = set()

    def together(load):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            both.wait()
        return staged(load)

    monkeypatch.setattr(loading.Load, "staged", together)
    for thread in [in_thread(running.run, job.pk, jobs.store) for job in queued]:
        thread.join()
    assert list(Import.objects.values_list("state", flat=True)) == ["done", "done"]
    assert (Patient.objects.count(), Level.objects.count()) == (21, 61)


@pytest.mark.django_db(transaction=True)
def test_while_rows_are_handed_over_progress_shows_and_pages_work(cast, monkeypatch):
    source, job = started(cast)
    manager, clinician, parts, seen = signed_in(cast.manager), signed_in(cast.clinician), loading.Load._parts, []
    monkeypatch.setattr(running, "SECONDS_BETWEEN_REPORTS", 0)

    def look():
        # The list of patients writes an audit row.
        assert clinician.get(f"/clinic/{cast.site.pk}/patients/").status_code == 200
        page = manager.get(f"/manage/{cast.site.pk}/data/imports/{source.pk}/progress/").text
        seen.append(("Saving the entries" in page, Patient.objects.count()))

    def watched(load, kind, *rest):
        yield from parts(load, kind, *rest)
        if kind is Level:
            in_thread(look).join()

    monkeypatch.setattr(loading.Load, "_parts", watched)
    running.run(job.pk, jobs.store)
    assert (seen, Level.objects.count()) == ([(True, 0)], 60)


WORKER = """
import os, signal, sys, django
django.setup()
from farm.jobs import running
from farm.records.imports import jobs
from tests.memory import peak_kb
if sys.argv[1] == "store":
    jobs.mappings.remember = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
for job in sys.argv[2:]:
    running.run(int(job), getattr(jobs, sys.argv[1]))
print(peak_kb())
"""


def worker(task, queued, *caps):
    database = {"DOSEFARM_TEST_DATABASE": str(connection.settings_dict["NAME"])}
    env = os.environ | database | {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    command = [*caps, sys.executable, "-c", WORKER, task, *(str(job.pk) for job in queued)]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.django_db(transaction=True)
def test_a_killed_workers_import_is_taken_up_again_and_doubles_nothing(cast):
    _, job = started(cast)
    assert worker("store", [job]).returncode == -signal.SIGKILL
    assert (Level.objects.count(), Job.objects.get(pk=job.pk).state) == (0, State.RUNNING)
    with time_machine.travel(timezone.now() + timedelta(minutes=1)):
        running.sweep()
    work()
    running.run(job.pk, jobs.store)
    assert (Level.objects.count(), AuditEvent.objects.filter(action="imported file").count()) == (60, 1)


def workbook(**sheets):
    book, content = Workbook(), io.BytesIO()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for place, value in cells.items():
            sheet[place] = value
    book.save(content)
    return content.getvalue()


def bomb():
    content = io.BytesIO()
    with (
        zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a", "w") as part,
    ):
        for _ in range(51):
            part.write(bytes(10**7))
    return content.getvalue()


@pytest.mark.django_db(transaction=True)
def test_past_the_limits_a_file_is_refused_under_a_cap_on_memory_and_time(cast):
    header = "Patient,Date,Level\n"
    files = {
        "2,000,000 rows": header + "P,1,2\n" * (limits.ROWS + 1),
        "30,000,000 cells": header + "P,1,2\n" * 100_000 + "," * 10_000 + "\n",
        "500 columns": header.strip() + ",x" * 600 + "\nP,1,2\n",
        "500,000,000 unpacked bytes": bomb(),
        "10,000,000 cells": workbook(Far={"A1": "Patient", "B1": "Date", "Z900000": 1}),
        "neither a text table nor a workbook": bytes(range(256)) * 100,
        "not a workbook": b"PK\x03\x04 and no more",
    }
    sources = [uploaded(cast, content) for content in files.values()]
    done = worker("read", map(actions.last_job, sources), "prlimit", "--cpu=30", "--data=2000000000")
    assert int(done.stdout) < 600_000, done.stderr
    for words, source in zip(files, sources, strict=True):
        source.refresh_from_db()
        assert words in source.preview["problem"]


def test_a_file_that_is_too_large_is_refused_before_it_is_read(cast):
    with pytest.raises(Refusal, match="200 MB at most"):
        actions.upload(actor=cast.manager, site=cast.site, name="big", file=None, size=limits.FILE_BYTES + 1)


def test_of_several_sheets_with_a_table_the_manager_chooses(cast):
    table = {"A1": "Patient", "B1": "Date", "C1": "Clozapine (ng/mL)", "A2": "P", "B2": "2025-03-04"}
    content = workbook(Old=table | {"C2": 400}, New=table | {"C2": 500})
    assert previewed(cast, content).preview["sheets"]["options"] == [["Old", "Old"], ["New", "New"]]
    imported(cast, content, {"sheet": "New"})
    assert Level.objects.get().value == 500


@pytest.mark.parametrize("name", ["clozapine", "quinidine", "tacrolimus", "lithium", "vancomycin"])
def test_every_column_of_a_template_is_recognised(cast, name):
    header = b"".join(template(cast.drug(name)))
    source = previewed(cast, header + b"P,A.B.,1980-01-01,F,2025-03-04 08:00,,1\n")
    assert sorted(source.choices["columns"].values()) == list(range(len(source.preview["columns"])))
    assert unanswered(source) == []
