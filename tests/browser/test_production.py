"""From nothing to a production system, as docs/operator.md says: it imports, refits, advises, and is restored."""

import re
from datetime import timedelta

import pytest
from aiosmtpd.controller import Controller
from django.utils import timezone
from playwright.sync_api import expect

from tests.browser.session import assert_usable, click, fill
from tests.cast import PASSWORD
from tests.operations.test_sign_in import code_for
from tests.services.production import EVERY, Installation, free_port
from tests.services.stack import wait_for

pytestmark = pytest.mark.servers
LEVELS = "Patient,Date of birth,Sex,Smoker,Date,Daily dose (mg),Clozapine level (ng/mL)\n" + "".join(
    f"CANARY-{n},1980-01-01,M,{n % 2},{timezone.now() - timedelta(days=days):%Y-%m-%d},"
    f"{dose},{dose * (90 + 7 * n + days % 23) // 100}\n"
    for n in range(14)
    for days, dose in ((70, 200), (40, 300), (9, 300))
)


@pytest.fixture
def mail():
    """A real SMTP server on loopback."""

    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos[0], envelope.content.decode().replace("=\r\n", "")))
            return "250 OK"

    server = Controller(Inbox(), hostname="127.0.0.1", port=free_port())
    server.start()
    yield server
    server.stop()


class Person:
    def __init__(self, browser, url, link, role):
        self.page, self.email = (
            browser.new_context(base_url=url, ignore_https_errors=True).new_page(),
            f"{role}@example.org",
        )
        self.page.goto(re.search(r"/join/[\w-]+/", link)[0])
        if role == "operator":
            fill(self.page, {"Email": self.email})
        fill(self.page, {"Your name": role.capitalize(), "Password": PASSWORD, "Password again": PASSWORD})
        click(self.page, "Create my account")
        self.page.locator("[name=password]").fill(PASSWORD)
        click(self.page, "Confirm")
        self.secret = self.page.locator("#authenticator_secret").inner_text()
        assert_usable(self.page)
        self.page.locator("[name=code]").fill(code_for(self.secret))
        click(self.page, "Activate")
        click(self.page, "Done")

    def invite(self, role, label):
        fill(self.page, {"Email": f"{role}@example.org", "Role": label})
        click(self.page, "Make the invitation")
        expect(self.page.locator("h1")).to_have_text("The invitation is on its way")
        click(self.page, "Done")


def test_an_installation_from_nothing_to_restored(browser, mail):
    with Installation(EMAIL_URL=f"smtp://127.0.0.1:{mail.port}") as system:
        system.run("dosefarm migrate")
        system.start(*EVERY, "proxy")
        first_link = system.run("dosefarm invite_operator")

        def joined(role):
            link = next((text for to, text in mail.handler if to.startswith(role)), first_link)
            return Person(browser, system.url, link, role)

        operator = joined("operator")
        click(operator.page, "New site")
        fill(operator.page, {"Name": "North", "Time zone": "Europe/London"})
        click(operator.page, "Save")
        operator.invite("manager", "Site manager")
        click(operator.page, "Invite a curator or operator")
        operator.invite("curator", "Curator")
        curator, manager = joined("curator").page, joined("manager")
        for step in ("Drugs", "Clozapine", "Activate"):
            click(curator, step)
        fill(curator, {"I have checked this entry's figures against their sources": True})
        click(curator, "Activate")

        click(manager.page, "Record the agreement")
        fill(manager.page, {"Agreement": "Pooling agreement 1"})
        click(manager.page, "Save")
        click(manager.page, "Invite someone")
        manager.invite("clinician", "Clinician")
        clinician = joined("clinician")
        click(manager.page, "Data")
        manager.page.locator("[type=file]").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": LEVELS.encode()}
        )
        click(manager.page, "Upload")
        click(manager.page, "Import")
        expect(manager.page.get_by_role("link", name="Undo this import")).to_be_visible()
        wait_for(lambda: not system.sql("SELECT 1 FROM jobs_job WHERE finished_at IS NULL"))
        curator.reload()
        click(curator, "Refit now")
        wait_for(lambda: system.sql("SELECT 1 FROM pool_version WHERE levels = 42"))

        page = clinician.page
        for step in ("Patients", "CANARY-3", "Add level"):
            page.get_by_role("link", name=step).first.click()
        fill(page, {"Level": 1150, "Hours since the last dose": 12})
        click(page, "Save")
        expect(page.locator("h1")).to_contain_text("Lower to")
        advice = page.locator(".answer").inner_text()
        wait_for(lambda: any("Alert level at North" in text for _, text in mail.handler))

        system.run("dosefarm backup backup.zip")
        system.kill(*EVERY)
        system.sql("DROP DATABASE dosefarm WITH (FORCE)", database="postgres")
        system.sql("CREATE DATABASE dosefarm", database="postgres")
        assert system.run("dosefarm restore backup.zip").strip() == "Restored."
        system.start("web")
        page.reload()
        fill(page, {"Email": clinician.email, "Password": PASSWORD})
        click(page, "Sign in")
        page.locator("[name=code]").fill(code_for(clinician.secret, ahead=30))
        click(page, "Sign In")
        assert page.locator(".answer").inner_text() == advice
        assert "CANARY" not in system.logs() + str(mail.handler)
        assert '"level": "ERROR"' not in system.logs()
