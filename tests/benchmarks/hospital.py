"""A production installation with simulated records, and people who use it over HTTP, for the benchmarks."""

import os
from contextlib import contextmanager
from importlib import import_module
from statistics import quantiles

import requests

from tests.services.production import Installation


@contextmanager
def hospital(**env):
    """Django in this process is set up on the installation's database, to fill it and to check it."""
    with Installation(**env) as installation:
        installation.run("dosefarm warm_up")
        installation.run("dosefarm migrate")
        os.environ["DATABASE_URL"] = installation.env["DATABASE_URL"]
        import_module("tests.benchmarks.refit")
        import_module("django.conf").settings.SECRET_KEY = installation.env["SECRET_KEY"]
        yield installation


def staffed(sites):
    """A cast whose site is the first, and a clinician for each site."""
    from farm.sites.models import Role
    from tests.cast import Cast, person, pooled_site

    places = [pooled_site(f"Site {number + 1}") for number in range(sites)]
    clinicians = [person(f"clinician-{site.pk}", (Role.CLINICIAN, site)) for site in places]
    manager, curator = person("manager", (Role.MANAGER, places[0])), person("curator", (Role.CURATOR, None))
    return Cast(site=places[0], clinician=clinicians[0], clinicians=clinicians, manager=manager, curator=curator)


def fill(cast, levels):
    """With a clozapine pool over the sites, and with alerts for a tenth of its patients."""
    from django.db import connection

    from tests.benchmarks import refit

    drug, (people, table) = cast.drug("clozapine"), refit.simulated(levels)
    people["SITE"] = 1 + people.ID % len(cast.clinicians)
    refit.load_patients(drug, people)
    refit.load_levels(drug, table)
    with connection.cursor() as cursor:
        cursor.execute("SELECT setval(pg_get_serial_sequence('records_patient', 'id'), %s)", [len(people)])
        cursor.execute(
            "INSERT INTO advice_alert (site_id, patient_id, drug_id, kind, cause, text, due_at, response) "
            "SELECT site_id, id, %s, 1 + id / 7 %% 4, '', 'Simulated', now() - id * interval '1 s', '' "
            "FROM records_patient WHERE random() < 0.1",
            [drug.pk],
        )
        cursor.execute("VACUUM ANALYZE")
    return drug


class Browser(requests.Session):
    """Signed in, with a second factor, and speaking to gunicorn as the TLS proxy would."""

    def __init__(self, installation, user):
        from farm.portal.sessions import BACKED
        from tests.cast import signed_in

        super().__init__()
        session, token = signed_in(user).session, "a" * 32
        session[BACKED] = True
        session.save()
        self.base, self.trust_env = f"http://127.0.0.1:{installation.ports['web']}", False
        self.headers.update(
            {
                "Host": "localhost",
                "Origin": "https://localhost",
                "X-Forwarded-Proto": "https",
                "X-CSRFToken": token,
                "Cookie": f"sessionid={session.session_key}; csrftoken={token}",
            }
        )

    def request(self, method, url, **more):
        return super().request(method, self.base + url, **more | {"allow_redirects": False, "timeout": 60})


def percentiles(seconds):
    cuts = quantiles(seconds, n=20, method="inclusive")
    return f"{1000 * cuts[9]:.0f} ms", f"{1000 * cuts[18]:.0f} ms"


def table(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
