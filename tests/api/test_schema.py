"""Generated requests find no server error, and no answer that breaks the OpenAPI document."""

import copy
import json
import os

import pytest
import schemathesis
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, transaction
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from farm.api import limits
from tests.api import resources as fhir
from tests.api.calls import level, valid
from tests.api.test_cds import call, draft

EXAMPLES = int(os.environ.get("API_EXAMPLES", 8))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
ODD = [
    None,
    "",
    " ",
    "x",
    0,
    -1,
    0.5,
    1e-300,
    9e14,
    True,
    [],
    {},
    [{}],
    [[]],
    "1900",
    "2199-12-31T23:59:59-14:00",
    "9" * 999,
]


@pytest.fixture(autouse=True)
def no_rate_limit(monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_A_MINUTE", 10**9)


@pytest.fixture
def application():
    """As Django's own client does, it leaves the test's connection open."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def test_schemathesis(caller, chart, application):
    chart.level(400, days=3)
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", application)
    real = {"patient": str(chart.patient.uuid), "drug": "clozapine", "entry": chart.last_level.pk}
    statuses = set()
    for result in schema.get_all_operations():
        modes = st.one_of([result.ok().as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(modes, st.integers(0, 3))
        def run(case, draw):
            if draw < 3:
                case.path_parameters = {
                    name: real.get(name, each) for name, each in (case.path_parameters or {}).items()
                }
                for record in (
                    case.body.get("records", [])
                    if isinstance(case.body, dict) and case.meta.generation.mode.is_positive
                    else []
                ):
                    record.update({"drug": "clozapine"} if "drug" in record else {}, at=level(0)["at"].isoformat())
            with transaction.atomic():
                response = case.call_and_validate(headers={"Authorization": f"Bearer {caller.secret}"}, checks=CHECKS)
                transaction.set_rollback(True)
            statuses.add(response.status_code)

        run()
    assert {200, 404, 422} <= statuses


def places(value, place=()):
    yield place
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(inner, (*place, key))


def batch():
    of_drug = {"drug": "clozapine", "at": fhir.when(5)}
    records = [
        {"kind": "regimen", "amounts_mg": [100, 200], "offsets_h": [8, 20], "cycle_h": 24, "infusion_h": 0, **of_drug},
        {"kind": "dose", "status": "given", "amount_mg": 100, "until": None, **of_drug},
        level(1400, taken_since=fhir.when(9), metabolite=300, comparator=""),
        level(400, 20, kind="laboratory", formulation="tablets"),
    ]
    return {"patients": [{"code": "P-1", "details": {"label": "X", "birth_date": "1985-03-04"}, "records": records}]}


def whole_chart():
    bounded = fhir.TWICE_A_DAY | {"boundsPeriod": {"start": fhir.when(50), "end": fhir.when(20)}, "count": 99}
    return [
        fhir.observation(1400, status="corrected", meta={"lastUpdated": fhir.when(1)}),
        fhir.observation(200, loinc="10992-6"),
        fhir.observation(70, loinc="29463-7", unit="kg"),
        fhir.order(fhir.dosage(150, bounded), status="stopped", meta={"lastUpdated": fhir.when(9)}),
        fhir.order(fhir.dosage(1, bounded), rxnorm="42355"),
        fhir.statement(fhir.dosage(300, {"timeOfDay": ["20:00:00"], "boundsDuration": fhir.quantity(9, "d")}), days=5),
        fhir.administration(150, fhir.when(3)),
    ]


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("/api/v1/records", batch),
        ("/fhir", lambda: fhir.bundle(fhir.patient(), *whole_chart(), type="batch")),
        ("/cds-services/order-select", lambda: call(whole_chart(), drafts=[draft(fhir.dosage(200))])),
    ],
)
def test_a_sound_body_with_one_odd_value_is_no_server_error(caller, chart, path, make):
    sound = json.loads(json.dumps(make(), default=lambda at: at.isoformat()))

    @settings(max_examples=4 * EXAMPLES, phases=[Phase.generate])
    @given(st.sampled_from(list(places(sound))[1:]), st.sampled_from(ODD))
    def run(place, odd):
        body = parent = copy.deepcopy(sound)
        for key in place[:-1]:
            parent = parent[key]
        parent[place[-1]] = odd
        with transaction.atomic():
            response = caller.client.post(path, body, "application/json")
            transaction.set_rollback(True)
        assert response.status_code in (200, 409, 412, 422)
        assert path != "/fhir" or valid(response.json())

    run()
    caller.post(path, sound)
