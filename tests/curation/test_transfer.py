from datetime import date

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone

from farm.advice.models import Alert
from farm.curation import transfer
from farm.engine.errors import Refusal
from farm.pool.snapshots import read_pool
from farm.records.actions import add_entries
from farm.records.models import Comedication, Level, Patient
from farm.records.writing import NeedsConfirmation
from farm.sites.models import AuditEvent, Notification
from tests.cast import Cast, signed_in
from tests.records.imports.importing import day, imported, undone

BORN = date(1971, 6, 7)


@pytest.fixture
def chart(cast):
    chart = cast.patient("CANARY", "Canary", BORN).facts(days=60, SMOKER=1)
    return chart.arrives("clozapine", 100, 200).level(1234, days=1)


@pytest.fixture
def offered(cast, chart):
    return transfer.offer(actor=cast.clinician, patient=chart.patient, receiver=cast.other_site)


@pytest.fixture
def south(cast):
    return Cast(**vars(cast) | {"site": cast.other_site, "clinician": cast.outsider})


def test_the_receiver_sees_nothing_of_the_patient_before_it_agrees(cast, chart, offered):
    client, pages = signed_in(cast.outsider), f"/clinic/{cast.other_site.pk}/hand-overs/"
    shown = [client.get(pages).text, client.get(f"{pages}{offered.pk}/accept/").text]
    shown += [f"{mail.subject} {mail.body}" for mail in Notification.objects.filter(recipient=cast.outsider)]
    assert ["North" in text for text in shown] == [True] * 3
    assert not any(word in text.lower() for text in shown for word in ("canary", "clozapine", "1971"))
    assert not AuditEvent.objects.filter(site=cast.other_site).exclude(patient=None).exists()


def test_once_both_agree_the_record_moves_with_its_alerts_and_counts_once(cast, chart, offered):
    advice = chart.advice()
    with pytest.raises(PermissionDenied):
        transfer.accept(actor=cast.clinician, transfer=offered, code="S-1")
    patient = transfer.accept(actor=cast.outsider, transfer=offered, code="S-1")
    data = read_pool(chart.drug).data
    assert (len(data.ids), list(data.sites), patient.code) == (1, [str(cast.other_site.pk)], "S-1")
    assert set(Alert.objects.filter(closed_at=None).values_list("site", flat=True)) == {cast.other_site.pk}
    assert signed_in(cast.clinician).get(chart.url("record")).status_code == 404
    cast.clinician = cast.outsider
    assert chart.advice().choice.kind == advice.choice.kind
    with pytest.raises(Refusal, match="no longer open"):
        transfer.accept(actor=cast.outsider, transfer=offered, code="S-2")


def test_the_old_sites_files_neither_bring_the_patient_back_nor_reach_them(cast, chart, offered):
    content = f"Patient,Date,Dose,Clozapine (ng/mL)\ncanary,{day(30)},300,400\n"
    source = imported(cast, content)
    transfer.accept(actor=cast.outsider, transfer=offered, code="S-1")
    undone(source)
    assert "handed to another site" in imported(cast, content).preview["rejected"][0][2]
    assert (Patient.objects.count(), Level.objects.filter(retired_at=None).count()) == (1, 2)


@pytest.mark.parametrize("closed", ["withdraw", "decline"])
def test_either_site_can_call_it_off(cast, offered, closed):
    getattr(transfer, closed)(actor=cast.clinician if closed == "withdraw" else cast.outsider, transfer=offered)
    with pytest.raises(Refusal, match="no longer open"):
        transfer.accept(actor=cast.outsider, transfer=offered, code="S-1")
    assert Patient.objects.get().site == cast.site


def test_a_code_in_use_is_refused_and_so_is_joining_another_person(cast, south, offered):
    south.patient("S-1")
    for same_person, words in ((False, "has this code"), (True, "same date of birth")):
        with pytest.raises(ValidationError, match=words):
            transfer.accept(actor=cast.outsider, transfer=transfer.offers().get(), code="s-1", same_person=same_person)


def test_a_patient_who_was_registered_already_becomes_one_record(cast, south, chart, offered):
    south.patient("S-1", "canary", BORN).takes("sertraline")
    with pytest.raises(NeedsConfirmation, match="count once"):
        transfer.accept(actor=cast.outsider, transfer=transfer.offers().get(), code="S-2")
    transfer.accept(actor=cast.outsider, transfer=transfer.offers().get(), code="S-1", same_person=True)
    assert list(Patient.objects.values_list("pk", "code")) == [(chart.patient.pk, "S-1")]
    assert [row.name for row in chart.record.current(Comedication)] == ["sertraline"]


def test_a_write_that_began_before_the_hand_over_does_not_land(cast, chart, offered):
    opened = Patient.objects.get(pk=chart.patient.pk)
    transfer.accept(actor=cast.outsider, transfer=offered, code="S-1")
    late = Comedication(name="omeprazole", at=timezone.now())
    with pytest.raises(PermissionDenied):
        add_entries(actor=cast.clinician, patient=opened, entries=[late])
