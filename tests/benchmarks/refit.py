"""The whole refit job on a million simulated levels in PostgreSQL, against lme4's bare fit with sites.

Run `.ci/services python -m tests.benchmarks.refit [LEVELS]`. Rscript is taken from the variable RSCRIPT or from PATH.
"""

import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import django
import numpy as np
import pandas as pd

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402
from django.utils import timezone  # noqa: E402

from farm.curation import actions  # noqa: E402
from farm.drugs.models import all_drugs  # noqa: E402
from farm.pool.models import live_version  # noqa: E402
from farm.records.models import Course, Covariate, Identity, Level, Patient, Regimen  # noqa: E402
from farm.sites.models import Role, User  # noqa: E402
from tests.benchmarks.loglinear import LEVELS, PATIENTS, SITES, heading, lme4, row  # noqa: E402
from tests.cast import Cast, person, pooled_site, signed_in  # noqa: E402
from tests.memory import peak_kb  # noqa: E402

DAYS, ROUNDS = 1500, 3


def simulated(levels):
    """A row for each level, in order of time, as a laboratory exports them. Six in a hundred follow missed doses."""
    rng, count = np.random.default_rng(0), levels * PATIENTS // LEVELS
    people = pd.DataFrame({"ID": np.arange(count) + 1, "SITE": rng.integers(1, SITES + 1, count)})
    people = people.assign(SMOKER=rng.integers(0, 2, count), MALE=rng.integers(0, 2, count))
    people["own"] = 6.3 - 0.4 * people.SMOKER - 0.2 * people.MALE + rng.normal(0, 0.45, count)
    people["own"] += rng.normal(0, 0.08, SITES + 1)[people.SITE]
    people["start"] = rng.uniform(0, DAYS - 400, count)
    people["born"] = pd.Timestamp("1960-01-01") + pd.to_timedelta(rng.integers(0, 14000, count), "D")
    people["usual"] = 0.6 * (6.1 - people.own) + rng.normal(0, 0.2, count)
    table = people.iloc[np.sort(np.append(np.arange(count), rng.integers(0, count, levels - count)))].copy()
    visit, visits = table.groupby("ID").cumcount(), table.groupby("ID").ID.transform("size")
    table["day"] = table.start + 10 + 390 * (visit + rng.uniform(0, 0.5, levels)) / visits
    table["DOSE"] = (12 * np.exp(table.usual + rng.normal(0, 0.15, levels))).round().clip(2, 36) * 25
    missed = (rng.random(levels) < 0.06) * rng.uniform(0.7, 1.6, levels)
    table["DV"] = (np.exp(table.own + rng.normal(0, 0.22, levels) - missed) * table.DOSE / 300).round(1)
    return people, table.sort_values("day", kind="stable").reset_index(drop=True)


def copy(kind, frame, **shared):
    """Every other field gets its default."""
    given = {*frame, *shared, "id"}
    defaults = {each.column: each.get_default() for each in kind._meta.fields if each.column not in given}
    frame = frame.assign(**shared, **{name: value for name, value in defaults.items() if value is not None})
    names = ", ".join(f'"{name}"' for name in frame)
    with connection.cursor() as cursor:
        with cursor.copy(f"COPY {kind._meta.db_table} ({names}) FROM STDIN (FORMAT csv, NULL 'NULL')") as stream:
            stream.write(frame.to_csv(index=False, header=False))
        cursor.execute(f"ANALYZE {kind._meta.db_table}")


def moments(days):
    began = np.datetime64(timezone.now().date()) - np.timedelta64(DAYS + 1, "D")
    return (began + (days.to_numpy() * 86400).astype("timedelta64[s]")).astype(str)


def load_patients(drug, people):
    ids = people.ID.to_numpy()
    named = {"code": ids.astype(str), "label": "Simulated"}
    uuids = [f"{each:032x}" for each in ids]
    copy(Patient, pd.DataFrame({"id": ids, "uuid": uuids, "site_id": people.SITE, **named}))
    each = pd.DataFrame({"patient_id": ids, "at": moments(people.start)})
    copy(Identity, each, birth_date=people.born, sex=np.where(people.MALE, "male", "female"), **named)
    copy(Covariate, each, column="SMOKER", value=people.SMOKER)
    copy(Course, each, drug_id=drug.pk, indication="schizophrenia", formulation="tablets", fresh=False)


def load_levels(drug, table):
    """With a regimen for each level."""
    each = pd.DataFrame({"patient_id": table.ID, "at": moments(table.day), "drug_id": drug.pk, "daily_mg": table.DOSE})
    copy(Level, each, value=table.DV, unit="ng/mL", verified=False)
    amounts = "[" + table.DOSE.astype(str) + "]"
    copy(Regimen, each, formulation="tablets", amounts_mg=amounts, offsets_h="[20]", source="reported")


def job(database):
    """In a new process that has loaded its kernels, as a worker has: the seconds, peak GB and the job's message."""
    connection.settings_dict["NAME"] = database
    actions.warm_up()
    cast, drug = Cast(curator=User.objects.get()), all_drugs().get(slug="clozapine")
    began = time.perf_counter()
    message = cast.refit(drug).message
    return time.perf_counter() - began, peak_kb() / 1e6, message


def refit_beside_pages(client):
    """The job's figures, and the slowest of the pages that were opened meanwhile, one a second."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        future, seconds = fresh.submit(job, connection.settings_dict["NAME"]), []
        while not future.done():
            began = time.perf_counter()
            assert client.get("/drugs/clozapine/").status_code == 200
            seconds.append(time.perf_counter() - began)
            time.sleep(1)
        return *future.result(), max(seconds)


def prepared(levels):
    call_command("migrate", verbosity=0)
    cast = Cast(curator=person("curator", (Role.CURATOR, None)))
    for number in range(SITES):
        pooled_site(f"Site {number + 1}")
    drug, (people, table) = cast.drug("clozapine"), simulated(levels)
    load_patients(drug, people)
    return cast, drug, table


def main(levels):
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if not rscript or connection.vendor != "postgresql":
        sys.exit("This needs an empty PostgreSQL in DATABASE_URL, and Rscript with lme4 on PATH or in RSCRIPT.")
    cast, drug, table = prepared(levels)
    client, batch, times = signed_in(cast.curator), levels // 200, []
    client.get("/drugs/clozapine/")
    heading("Levels", "The whole job", "Peak memory", "Slowest page meanwhile", "Result")
    for start, stop in zip(
        [0, *range(-ROUNDS * batch, 0, batch)], [*range(-ROUNDS * batch, 0, batch), None], strict=True
    ):
        load_levels(drug, table[start:stop])
        seconds, gigabytes, message, page = refit_beside_pages(client)
        row(f"{len(table[:stop]):,}", f"{seconds:.1f} s", f"{gigabytes:.2f} GB", f"{1000 * page:.0f} ms", message)
        times.append(seconds)
        if (last := drug.versions.latest("number")) != (live := live_version(drug)):
            actions.publish(actor=cast.curator, version=last, instead_of=live.number, reason="For the benchmark.")
    with tempfile.TemporaryDirectory() as folder:
        table[["ID", "SITE", "DV", "DOSE", "SMOKER", "MALE"]].to_csv(data := Path(folder, "data.csv"), index=False)
        theirs, _, _ = lme4(rscript, "(1 | ID) + (1 | SITE)", data)
    print(f"\nlme4's bare fit: {theirs:.1f} s. The job, by its median, takes {median(times[1:]) / theirs:.0%} of that.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else LEVELS)
