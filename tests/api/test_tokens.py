from datetime import timedelta

import pytest
import time_machine
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from farm.api import limits, tokens
from farm.api.models import Token
from farm.api.rest.api import api
from farm.sites.models import AuditEvent, Notification, User
from tests.api.calls import Caller, level
from tests.cast import signed_in


def test_the_secret_is_stored_nowhere_and_its_user_cannot_sign_in(caller):
    stored = [*Token.objects.values(), *User.objects.values(), *AuditEvent.objects.values()]
    assert caller.secret.removeprefix("dosefarm_") not in str(stored)
    user = caller.token.user
    assert (user.is_service, user.has_usable_password(), user.email.endswith(".invalid")) == (True, False, True)


def test_only_the_sites_manager_issues_and_revokes(cast, caller):
    wanted = {"site": cast.site, "name": "X", "scopes": ["read"], "life": timedelta(1)}
    for actor in (cast.clinician, cast.operator, cast.outsider, caller.token.user):
        with pytest.raises(PermissionDenied):
            tokens.issue(actor=actor, **wanted)
        with pytest.raises(PermissionDenied):
            tokens.revoke(actor=actor, token=caller.token)
    for bad in ({"scopes": []}, {"scopes": ["all"]}, {"life": timedelta(731)}, {"name": ""}):
        with pytest.raises(ValidationError):
            tokens.issue(actor=cast.manager, **wanted | bad)


def test_a_token_stops_when_it_expires_and_when_it_is_revoked(cast, caller):
    caller.get("patients")
    with time_machine.travel(timezone.now() + timedelta(days=31)):
        caller.get("patients", 401)
    tokens.revoke(actor=cast.manager, token=caller.token)
    assert caller.get("patients", 401)["code"] == "unauthorized"
    assert caller.response["WWW-Authenticate"] == "Bearer"


def test_a_session_opens_nothing_and_is_not_redirected(cast):
    client = signed_in(cast.clinician)
    assert client.get("/api/v1/patients").status_code == 401
    assert {client.post(path).status_code for path in ("/fhir", "/cds-services/patient-view")} == {401}


def test_each_operation_needs_its_scope(cast, chart):
    values = {
        "patient": chart.patient.uuid,
        "drug": "clozapine",
        "kind": "course",
        "entry": 1,
        "number": 1,
        "job_id": 1,
    }
    scopes = {"read", "write", "advice", "models", "cds"}
    lacking = {scope: Caller(cast.site, sorted(scopes - {scope})) for scope in scopes}
    for path, methods in api.get_openapi_schema()["paths"].items():
        for method, operation in methods.items():
            assert method == "get" or operation["x-scope"] == "write"
            lacking[operation["x-scope"]].post(path.format(**values), {}, 403, method.upper())
    lacking["write"].fhir({}, 403)
    lacking["cds"].post("/cds-services/patient-view", {}, 403)


def test_another_sites_token_finds_nothing(cast, chart):
    chart.level(400, days=1)
    stranger, base = Caller(cast.other_site), f"patients/{chart.patient.uuid}"
    for path in ("", "/records/level", "/advice/clozapine"):
        stranger.get(base + path, 404)
    stranger.add(chart, level(300), status=404)
    stranger.post(f"{base}/records/level/{chart.last_level.pk}/withdrawal", {"why": "x"}, 404)
    for name in ({"id": str(chart.patient.uuid)}, {"code": "P-1"}):
        stranger.post("records", {"patients": [name | {"records": [level(3000)]}]}, 422)
    own = stranger.post("patients", {"code": "P-1", "label": "X"})["patient"]
    stranger.post(f"patients/{own}/records/level/{chart.last_level.pk}/withdrawal", {"why": "x"}, 404)
    assert [each["id"] for each in stranger.get("patients")["items"]] == [own]
    assert not chart.patient.alerts.filter(kind=1)
    assert not Notification.objects.filter(recipient=cast.clinician)


def test_the_rate_is_shared_by_processes_and_seldom_written(cast, caller, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_A_MINUTE", 60)
    processes = [{}, {}, {}]
    with time_machine.travel(timezone.now().replace(second=10), tick=False) as clock:
        with CaptureQueriesContext(connection) as queries:
            for count in range(75):
                monkeypatch.setattr(limits, "_permits", processes[count % 3])
                caller.get("drugs", 200 if count < 60 else 429)
        assert caller.response["Retry-After"] == "50"
        assert sum(query["sql"].startswith("UPDATE") for query in queries) == 6
        Caller(cast.site).get("drugs")
        clock.shift(60)
        caller.get("drugs")
