import json
import logging

import pytest
from django.db import OperationalError
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from farm.curation.actions import refit_now
from farm.operations.logs import JsonFormatter, PlainFormatter
from tests.cast import signed_in


def test_readiness_follows_the_database_and_reports_the_broker(db, client, monkeypatch):
    assert client.get("/health/ready").json() == {"database": True, "broker": True}

    def away():
        raise OperationalError

    with monkeypatch.context() as patch:
        patch.setattr("farm.operations.health.connection", type("Away", (), {"cursor": staticmethod(away)}))
        assert (client.get("/health/ready").status_code, client.get("/health/live").status_code) == (503, 200)


def test_metrics_need_their_token_and_tell_of_queues_and_models(cast, settings):
    drug = cast.quinidine_pool()
    cast.refit(drug)
    refit_now(actor=cast.curator, drug=cast.drug("lithium"))
    assert Client().get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.METRICS_TOKEN = "token"
    assert Client().get("/metrics", headers={"Authorization": "Bearer wrong"}).status_code == 404
    text = Client().get("/metrics", headers={"Authorization": "Bearer token"}).text
    found = {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}
    assert found["dosefarm_jobs", "queued", "refit"] == 1
    assert found["dosefarm_job_failures", "refit"] == 0
    for key in (("queue_age", "refit"), ("model_age", "lithium"), ("refit", "quinidine")):
        assert found[f"dosefarm_{key[0]}_seconds", key[1]] > 0


@pytest.mark.parametrize("formatter", [JsonFormatter, PlainFormatter])
def test_no_log_quotes_an_address_or_an_error(cast, caplog, monkeypatch, formatter):
    def broken(request, rows):
        raise ValueError("CANARY" + " has a level")

    monkeypatch.setattr("farm.portal.views.patients.paged", broken)
    client = signed_in(cast.clinician)
    client.raise_request_exception = False
    with caplog.at_level(logging.INFO, "farm"):
        response = client.get(f"/clinic/{cast.site.pk}/patients/?q=CANARY")
        client.get("/CANARY/", headers={"Host": "canary.example"})
    lines = [formatter().format(record) for record in caplog.records]
    assert response.status_code == 500
    assert "canary" not in (response.text + "".join(lines)).lower()
    assert any("ValueError" in line and "patients.py" in line and "<int:site>" in line for line in lines)
    assert formatter is PlainFormatter or json.loads(lines[1])["status"] == 500
