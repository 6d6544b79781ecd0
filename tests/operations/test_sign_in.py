"""Second factors, single sign-on, mailed links and idle sessions."""

import json
import re
import threading
import time
from base64 import b32decode
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import time_machine
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from farm.sites.actions import invite
from farm.sites.models import AuditEvent, Role, User
from tests.cast import PASSWORD, signed_in


def code_for(secret, ahead=0):
    return TOTP(b32decode(secret), 6, SHA1(), 30).generate(time.time() + ahead).decode()


def by_password(user, password=PASSWORD):
    client = Client()
    client.post("/sign-in/", {"login": user.email, "password": password})
    return client


def lands_on(client):
    return client.get("/", follow=True).request["PATH_INFO"]


def test_production_opens_nothing_without_a_second_factor(transactional_db, cast, settings):
    settings.NEEDS_SECOND_FACTOR = True
    client, earlier, worklist = by_password(cast.clinician), by_password(cast.clinician), f"/clinic/{cast.site.pk}/"
    assert client.get(worklist).url == "/account/app/"
    client.post("/account/confirm/", {"password": PASSWORD})
    secret = client.get("/account/app/").context["form"].secret
    client.post("/account/app/", {"code": code_for(secret)})
    assert lands_on(client) == worklist
    assert secret not in json.dumps(list(Authenticator.objects.values_list("data")))
    assert lands_on(earlier) == "/sign-in/"

    again = by_password(cast.clinician)
    assert lands_on(again) == "/sign-in/code/"
    again.post("/sign-in/code/", {"code": "000000"})
    assert "_auth_user_id" not in again.session
    again.post("/sign-in/code/", {"code": code_for(secret, ahead=30)})
    assert lands_on(again) == worklist

    call_command("reset_second_factor", cast.clinician.email)
    assert lands_on(by_password(cast.clinician)) == "/account/confirm/"
    assert {"signed in", "added second factor", "reset second factor"} <= {e.action for e in AuditEvent.objects.all()}


def test_a_session_ends_when_idle_and_polling_does_not_keep_it(cast):
    client = signed_in(cast.curator)
    with time_machine.travel(timezone.now()) as clock:
        for _ in range(3):
            assert client.get("/drugs/").status_code == 200
            clock.shift(timedelta(minutes=20))
        assert client.get("/drugs/", headers={"HX-Request": "true"}).status_code == 200
        clock.shift(timedelta(minutes=20))
        assert lands_on(client) == "/sign-in/"


def link_in(mail):
    return urlsplit(re.search(r"http\S+", mail.body)[0]).path


def test_a_forgotten_password_is_reset_by_a_link_that_works_once(cast, settings, mailoutbox):
    settings.SENDS_MAIL, client, new = True, Client(), "another long password"
    answers = [client.post("/sign-in/reset/", {"email": each}).url for each in (cast.clinician.email, "no@example.org")]
    (mail,) = mailoutbox
    assert answers[0] == answers[1]
    client.post(client.get(link_in(mail)).url, {"password1": new, "password2": new})
    assert lands_on(by_password(cast.clinician, new)).startswith("/clinic/")
    assert Client().get(link_in(mail), follow=True).context["token_fail"]


@pytest.mark.parametrize("mail", [True, False])
def test_an_invitation_is_mailed_or_else_shown(cast, settings, mailoutbox, mail):
    settings.SENDS_MAIL = mail
    page = signed_in(cast.manager).post(
        f"/manage/{cast.site.pk}/invite/", {"email": "n@example.org", "role": "clinician"}
    )
    assert ("/join/" in page.text, len(mailoutbox)) == (not mail, mail)
    link, client = link_in(mailoutbox[0]) if mail else urlsplit(page.context["link"]).path, Client()
    client.post(link, {"name": "New", "password": PASSWORD, "again": PASSWORD})
    assert lands_on(client) == f"/clinic/{cast.site.pk}/"


@pytest.fixture
def provider(settings):
    """A mock of an OpenID provider on loopback. Whoever signs in is the person in the dictionary that is returned."""
    person = {"sub": "42", "name": "Provider's user", "email_verified": True}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            endpoints = {f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token", "userinfo")}
            answer = {"/token": {"access_token": "token"}, "/userinfo": person}.get(self.path, endpoints)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        issuer = f"http://127.0.0.1:{server.server_port}"
        app = {"provider_id": "organisation", "client_id": "id", "secret": "secret", "settings": {"server_url": issuer}}
        settings.SOCIALACCOUNT_PROVIDERS, settings.NEEDS_SECOND_FACTOR = {"openid_connect": {"APPS": [app]}}, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield person
        server.shutdown()


def through_provider(client):
    state = parse_qs(urlsplit(client.get("/sign-in/organisation/").url).query)["state"][0]
    return client.get("/sign-in/organisation/back/", {"code": "code", "state": state})


def test_single_sign_on_needs_no_second_factor_and_ends_the_password(cast, provider):
    provider["email"], client = cast.clinician.email.upper(), Client()
    through_provider(client)
    assert lands_on(client) == f"/clinic/{cast.site.pk}/"
    assert lands_on(by_password(cast.clinician)) == "/sign-in/"
    through_provider(later := Client())
    assert lands_on(later) == f"/clinic/{cast.site.pk}/"


@pytest.mark.parametrize(
    "person", [{"email": "stranger@example.org"}, {"email": "clinician@example.org", "email_verified": False}]
)
def test_single_sign_on_lets_in_no_stranger_and_no_unverified_address(cast, provider, person):
    provider.update(person)
    assert through_provider(client := Client()).status_code == 403
    assert lands_on(client) == "/sign-in/"


def test_an_invited_person_joins_through_the_provider(cast, provider):
    provider["email"], client = "new@example.org", Client()
    client.get(f"/join/{invite(actor=cast.manager, email='new@example.org', role=Role.CLINICIAN, site=cast.site)}/")
    through_provider(client)
    assert lands_on(client) == f"/clinic/{cast.site.pk}/"
    assert User.objects.get(email="new@example.org").name == "Provider's user"


def test_a_manager_searches_the_sites_audit_log(cast):
    first, _ = cast.patient("P-1", SMOKER=1), cast.patient("P-2", SMOKER=0)

    def found(**asked):
        events = signed_in(cast.manager).get(f"/manage/{cast.site.pk}/audit/", asked).context["events"]
        return [(event.action, event.patient) for event in events]

    wanted = [("recorded covariate", first.patient.uuid)]
    assert found(patient="p-1", did="covariate") == found(patient=first.patient.uuid.hex[:8], did="COV") == wanted
    assert len(found(who="clinician", day=timezone.now().date())) == 4
    assert found(who="outsider") == found(patient="P-3") == found(day="2001-01-01") == []
