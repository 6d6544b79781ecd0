"""Times the API in this process: `pytest -s tests/benchmarks/api.py`. The levels are simulated."""

import cProfile
import os
import pstats
import statistics
import time

import pytest

from tests.api import resources as fhir
from tests.api.calls import Caller, level
from tests.api.test_cds import call

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def warm(cast):
    """The first request imports the pages and loads the units."""
    cast.drug("clozapine")
    group = {"code": "W", "details": {"label": "Simulated"}, "records": [level(0.4, kind="laboratory", unit="mg/L")]}
    Caller(cast.other_site).post("records", {"patients": [group]})


def timed(name, send):
    profile = cProfile.Profile() if os.environ.get("PROFILE") else None
    start, cpu = time.perf_counter(), time.process_time()
    profile.runcall(send) if profile else send()
    print(f"\n{name}: {time.perf_counter() - start:.2f} s, {time.process_time() - cpu:.2f} s of this process's CPU")
    if profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats("farm", 30)


def often(name, send):
    send()
    times, cpu = [], time.process_time()
    for _ in range(50):
        start = time.perf_counter()
        send()
        times.append(1000 * (time.perf_counter() - start))
    print(f"\n{name}: median {statistics.median(times):.0f} ms, 95th percentile {sorted(times)[47]:.0f} ms")
    print(f"{1000 * (time.process_time() - cpu) / len(times):.0f} ms of this process's CPU each")


@pytest.mark.parametrize("patients", [1, 100, 500])
def test_a_thousand_laboratory_rows(cast, patients):
    caller, each = Caller(cast.site), 1000 // patients
    rows = [level(400 + n % 7, days=1 + 14 * n, kind="laboratory") for n in reversed(range(each))]
    body = {
        "patients": [{"code": f"S{n}", "details": {"label": "Simulated"}, "records": rows} for n in range(patients)]
    }
    timed(f"REST, 1,000 levels of {patients} new patients", lambda: caller.post("records", body))
    timed("The same again", lambda: caller.post("records", body))


def test_a_bundle_of_a_thousand_levels(cast):
    caller, resources = Caller(cast.site), []
    for number in range(100):
        subject = {"subject": {"reference": f"Patient/s{number}"}}
        resources += [fhir.patient(f"S{number}", f"s{number}"), fhir.order(fhir.dosage(150), days=200, **subject)]
        resources += [fhir.observation(400 + n, 1 + 14 * n, **subject) for n in range(10)]
    timed("FHIR, 1,000 levels of 100 new patients", lambda: caller.post("/fhir", fhir.bundle(*resources)))
    timed("The same again", lambda: caller.post("/fhir", fhir.bundle(*resources)))


def test_single_calls(cast):
    caller = Caller(cast.site)
    body = call([fhir.observation(400 + n, 1 + 14 * n) for n in range(10)], [fhir.order(fhir.dosage(150), days=200)])
    often("patient-view, with 10 levels", lambda: caller.post("/cds-services/patient-view", body))
    patient, days = cast.site.patients.get().uuid, iter(range(200, 0, -1))
    often("Advice", lambda: caller.get(f"patients/{patient}/advice/clozapine"))
    often(
        "One new level",
        lambda: caller.post(f"patients/{patient}/records", {"records": [level(400, next(days) / 8 + 0.05)]}),
    )
