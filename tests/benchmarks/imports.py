"""A million simulated rows through the import, against PostgreSQL's bare COPY of the same rows.

    .ci/services .venv/bin/python -m tests.benchmarks.imports [ROWS] [--all]

`--all` adds the same file again, the export and the undoing. Without `.ci/services` it runs on SQLite.
"""

import os
import subprocess
import sys
import threading
import time

import django
import numpy as np

from tests.memory import peak_kb

LEVELS_EACH = 10
YEARS = 10


def laboratory_export(rows):
    """Each patient has ten levels, about two months apart, somewhere in the last ten years."""
    import pandas as pd

    random, count = np.random.default_rng(1), rows // LEVELS_EACH
    patient = np.repeat(np.arange(count), LEVELS_EACH)
    # One in six is still in treatment.
    last = np.where(random.random(count) < 1 / 6, random.uniform(1, 60, count), random.uniform(60, 365 * YEARS, count))
    gaps = random.uniform(30, 90, (count, LEVELS_EACH))
    days = last[:, None] + gaps.cumsum(axis=1) - gaps[:, :1]
    dose = 25 * (random.integers(8, 20, (count, 1)) + random.choice([-1, 0, 0, 0, 1], days.shape).cumsum(axis=1)).clip(
        4
    )
    level = 1.2 * dose * np.exp(random.normal(0, 0.4, (count, 1)) + random.normal(0, 0.2, days.shape))
    at = pd.Timestamp.now("UTC").tz_localize(None) - pd.to_timedelta(days.ravel(), "D")
    table = {"Patient": [f"{each:07}" for each in patient], "Collected": at.floor("min"), "Daily dose": dose.ravel()}
    table |= {"Clozapine (ng/mL)": level.ravel().round(), "Address": "1 Example Street, Exampleton"}
    return pd.DataFrame(table).sort_values("Collected").to_csv(index=False).encode()


def in_worker(task):
    """In a process of its own, as a worker is. Prints the job's seconds and the process's peak memory."""
    from farm.jobs.models import Job, State
    from farm.records.imports import jobs, undo  # noqa: F401
    from farm.tables.units import factor
    from tests.records.imports.importing import TASKS

    factor("mg/L", "ng/mL")
    job, begun = Job.objects.get(task=task, state=State.QUEUED), time.perf_counter()
    TASKS[task](job.pk)
    seconds = time.perf_counter() - begun
    job.refresh_from_db()
    assert job.state == State.DONE, job.message
    print(seconds, peak_kb() / 1024)


def timed(name, task):
    from django.db import connection

    env = os.environ | {"DOSEFARM_TEST_DATABASE": str(connection.settings_dict["NAME"])}
    waits, done = [0.0], threading.Event()
    pages = threading.Thread(target=open_pages, args=(waits, done))
    pages.start()
    try:
        output = subprocess.check_output([sys.executable, "-m", __spec__.name, task], env=env, text=True)
    finally:
        done.set()
        pages.join()
    seconds, memory = map(float, output.split())
    print(f"{name:52}{seconds:7.1f} s{memory:6.0f} MB   a page's write waited {max(waits):.1f} s at most", flush=True)
    return seconds


def open_pages(waits, done):
    from django.db import connection

    from farm.sites.access import audit

    while not done.wait(0.2):
        begun = time.perf_counter()
        audit(None, "opened a page")
        waits.append(time.perf_counter() - begun)
    connection.close()


def bare_copies(content):
    """Of the file into a table with no index and no constraint, and of the imported rows into their own tables."""
    from django.db import connection, transaction

    from farm.records.models import Course, Identity, Level, Patient, Regimen

    def copy(cursor, table, data, options=""):
        begun = time.perf_counter()
        with transaction.atomic(), cursor.cursor.copy(f"COPY {table} FROM STDIN {options}") as stream:
            stream.write(data)
        return time.perf_counter() - begun

    tables, dumps = [kind._meta.db_table for kind in (Patient, Identity, Course, Regimen, Level)], {}
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE bare (patient text, at timestamp, dose float8, level float8, address text)")
        plain = copy(cursor, "bare", content, "(FORMAT csv, HEADER)")
        for table in tables:
            with cursor.cursor.copy(f"COPY {table} TO STDOUT") as stream:
                dumps[table] = b"".join(stream)
        cursor.execute("TRUNCATE records_patient CASCADE")
        seconds = [copy(cursor, table, dumps[table]) for table in tables]
    return {
        "COPY of the levels alone into their table": seconds[-1],
        "COPY of all that was stored into its tables": sum(seconds),
        "COPY of the file into a table with no index or key": plain,
    }


def main(rows):
    from django.db import connection

    from farm.jobs import running
    from farm.records.exports.records import export_records
    from farm.records.imports import actions
    from farm.records.models import Level
    from farm.sites.models import Role
    from tests.cast import Cast, person, pooled_site
    from tests.records.imports.importing import start, uploaded

    running._send = lambda job: None
    site = pooled_site("North")
    cast = Cast(site=site, other_site=pooled_site("South"), manager=person("manager", (Role.MANAGER, site)))
    cast.curator = person("curator", (Role.CURATOR, None))
    cast.drug("clozapine")
    content = laboratory_export(rows)
    print(f"{rows:,} simulated rows, {len(content) / 1e6:.0f} MB, on {connection.vendor}", flush=True)

    def imported(name):
        begun, source = time.perf_counter(), uploaded(cast, content)
        seconds = time.perf_counter() - begun + timed(f"{name}: preview", actions.READ)
        source.refresh_from_db()
        start(source)
        seconds += timed(f"{name}: store", actions.STORE)
        return source, seconds, timed(f"{name}: then the recent levels' alerts", actions.ALERTS)

    source, seconds, alerts = imported("Import")
    assert Level.objects.count() == rows
    print(f"{'Import: upload, preview and store together':52}{seconds:7.1f} s")
    if "--all" in sys.argv:
        imported("The same file again")
        assert Level.objects.count() == rows
        begun, size = time.perf_counter(), sum(map(len, export_records(actor=cast.manager, site=site)))
        print(f"{f'Export of the records, {size / 1e6:.0f} MB':52}{time.perf_counter() - begun:7.1f} s", flush=True)
    for name, bare in bare_copies(content).items() if connection.vendor == "postgresql" else ():
        ratios = f"{seconds / bare:.1f} times as long, or {(seconds + alerts) / bare:.1f} with the alerts"
        print(f"{name:52}{bare:7.1f} s   the import takes {ratios}")
    if "--all" in sys.argv:
        actions.undo(actor=cast.manager, source=source)
        timed("Undo", actions.UNDO)
        assert Level.objects.count() == 0


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.conf import settings
    from django.db import connection as database

    settings.JOB_LEASE *= 15
    if sys.argv[1:] and sys.argv[1].startswith("import_"):
        in_worker(sys.argv[1])
    else:
        database.creation.create_test_db(verbosity=0)
        try:
            main(next((int(word) for word in sys.argv[1:] if word.isdigit()), 1_000_000))
        finally:
            database.creation.destroy_test_db(verbosity=0)
