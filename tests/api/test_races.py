"""Requests that run at the same time."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import connection
from django.test import Client

from farm.records.models import Level, Patient
from tests.api.calls import level


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "one"}])
def test_twins_store_each_level_once(cast, caller, headers):
    cast.drug("clozapine")
    groups = [
        {"code": f"C{n}", "details": {"label": "X"}, "records": [level(400, kind="laboratory")]} for n in range(4)
    ]
    start = Barrier(4)

    def send(number):
        body = {"patients": groups[::-1] if number % 2 and not headers else groups}
        client = Client(headers={"Authorization": f"Bearer {caller.secret}", **headers})
        start.wait()
        try:
            return client.post("/api/v1/records", body, "application/json")
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(send, range(4)))
    assert [response.status_code for response in responses] == [200] * 4
    assert (Patient.objects.count(), Level.objects.count()) == (4, 4)
    assert sum("stored" in response.text for response in responses) == (4 if headers else 1)
