"""Calling as another system does."""

import json
from datetime import timedelta

from django.test import Client
from fhir.resources.R4B import get_fhir_model_class

from farm.api.models import Scope
from farm.api.tokens import issue
from farm.sites.models import Role
from tests.cast import ago, person


class Caller:
    def __init__(self, site, scopes=Scope.values, name="Laboratory", **options):
        managers = site.memberships.filter(role=Role.MANAGER)
        self.manager = managers[0].user if managers else person(f"manager-{site.pk}", (Role.MANAGER, site))
        life = timedelta(days=30)
        self.token, self.secret = issue(actor=self.manager, site=site, name=name, scopes=scopes, life=life, **options)
        self.client = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {self.secret}"})

    def get(self, path, status=200, **query):
        return self._read(self.client.get(_whole(path), query), status)

    def post(self, path, body, status=200, method="POST", **headers):
        text = body if isinstance(body, str | bytes) else json.dumps(body, default=lambda value: value.isoformat())
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self._read(self.client.generic(method, _whole(path), text, "application/json", headers=headers), status)

    def add(self, chart, *records, status=200, **more):
        return self.post(f"patients/{chart.patient.uuid}/records", {"records": records, **more}, status)

    def fhir(self, bundle, status=200, **headers):
        return valid(self.post("/fhir", bundle, status, **headers))

    def _read(self, response, status):
        self.response = response
        assert response.status_code == status, response.content
        assert "no-store" in response["Cache-Control"]
        return json.loads(response.content)


def _whole(path):
    return path if path.startswith("/") else f"/api/v1/{path}"


def valid(resource):
    """By an independent library, whose R4B models are those of R4 for these resources."""
    text = json.dumps(resource, default=lambda value: value.isoformat())
    get_fhir_model_class(resource["resourceType"]).model_validate_json(text)
    return resource


def level(value, days=1, **more):
    at = ago(days).replace(minute=0, second=0)
    timing = {"at": at, "last_dose_at": at - timedelta(hours=12)}
    return {"kind": "level", "drug": "clozapine", "value": value, "unit": "ng/mL", "daily_mg": 300, **timing, **more}
