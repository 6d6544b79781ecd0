"""A manager's day with files, and a hand-over, in a browser and with real workers."""

from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from farm.records.models import Level, Patient
from tests.browser.session import DESKTOP, PHONE, assert_usable, click, fill, photograph
from tests.records.imports.quinidine import untidy_workbook

UNTIDY = """Patient;Date;Daily dose;Clozapine level;Address
007;03/04/2025;300;412,5;1 Canary Street
007;05/06/2025;3000;<10;1 Canary Street
008;05/06/2025;300;haemolysed;2 Canary Street
"""


def upload(page, site, name, content):
    page.goto(reverse("imports", args=[site.pk]))
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    click(page, "Upload")
    expect(page.get_by_role("button", name="Update the preview")).to_be_visible()


def import_quinidine(page, drug, site, now):
    """As the site's manager, who is signed in."""
    upload(page, site, "quinidine.xlsx", untidy_workbook(drug, site, now))
    page.get_by_label("Needs no conversion").check()
    click(page, "Update the preview")
    expect(page.get_by_role("heading", name="As it was understood")).to_be_visible()
    look(page, "import-preview")
    for confirmation in page.get_by_label("I have checked these rows").all():
        confirmation.check()
    click(page, "Import")
    expect(page.get_by_role("link", name="Undo this import")).to_be_visible()


def look(page, name):
    for size, suffix in ((PHONE, "-phone"), (DESKTOP, "")):
        page.set_viewport_size(size)
        assert_usable(page)
        photograph(page, name + suffix)


def test_files_go_in_and_out_and_a_patient_is_handed_over_and_erased(stack, cast, visit):
    drug = cast.drug("quinidine")
    cast.drug("clozapine")
    with stack() as server:
        page = visit(server.url, cast.manager)
        import_quinidine(page, drug, cast.site, timezone.now())
        assert (Level.objects.count(), Patient.objects.count()) == (194, 97)

        upload(page, cast.site, "clozapine.csv", UNTIDY.encode("cp1252"))
        fill(
            page,
            {"Day first: 03/04/2026 is 3 April": True, "In which unit is “Clozapine level”, for Clozapine?": "ng/mL"},
        )
        click(page, "Update the preview")
        expect(page.get_by_text("3 Apr 2025")).to_be_visible()
        click(page, "Import")
        expect(page.get_by_text("Choose one.")).to_be_visible()
        look(page, "import-doubts")
        fill(page, {"Leave them out": True})
        click(page, "Import")
        expect(page.get_by_role("link", name="Undo this import")).to_be_visible()
        look(page, "import-done")
        with page.expect_download() as download:
            click(page, "Download them to mend")
        rejected = download.value.path().read_text("utf-8-sig")
        assert (len(rejected.splitlines()), "Canary" in rejected, Level.objects.count()) == (3, False, 195)
        click(page, "Undo this import")
        click(page, "Undo it")
        expect(page.get_by_text("taken out again")).to_be_visible()
        click(page, "All imports")
        look(page, "imports")
        with page.expect_download() as download:
            click(page, "Quinidine for NONMEM")
        assert len(download.value.path().read_text().splitlines()) == 1 + 194

        sender = visit(server.url, cast.clinician)
        sender.goto(reverse("record", args=[cast.site.pk, Patient.objects.get(code="QUIN-004").uuid]))
        click(sender, "Hand over to another site")
        fill(sender, {"To": "South"})
        click(sender, "Offer the patient")
        look(sender, "hand-overs")
        receiver = visit(server.url, cast.outsider)
        receiver.goto(reverse("handovers", args=[cast.other_site.pk]))
        click(receiver, "Accept")
        assert "QUIN" not in receiver.content()
        fill(receiver, {"Code at this site": "S-1"})
        look(receiver, "hand-over-accept")
        click(receiver, "Accept")
        expect(receiver.get_by_text("Handed over from North")).to_be_visible()

        click(page, "Erase a patient")
        fill(page, {"Patient's code": "quin-003"})
        click(page, "Find the patient")
        fill(page, {"I have checked this, and it is right": True})
        look(page, "erase")
        click(page, "Erase for good")
        expect(page.get_by_text("The patient was erased.")).to_be_visible()
        assert (cast.site.patients.count(), cast.other_site.patients.count()) == (95, 1)
