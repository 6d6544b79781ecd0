from datetime import timedelta

import pytest
import time_machine
from django.core.exceptions import ValidationError
from django.utils import timezone

from farm.advice.actions import acknowledge, decide
from farm.advice.models import Alert, open_alerts
from farm.records import actions
from farm.sites.notifications import send_waiting_mail


def kinds():
    return [Alert.Kind(alert.kind).name for alert in open_alerts()]


@pytest.fixture
def chart(cast):
    return cast.patient("CANARY", "Canary").facts(days=99, SMOKER=1).arrives("clozapine", 100, 200)


def test_an_alert_level_mails_the_site_without_patient_data(cast, chart, settings, mailoutbox):
    settings.SENDS_MAIL = True
    chart.level(3.4, unit="µmol/L")
    send_waiting_mail()
    send_waiting_mail()
    (mail,) = mailoutbox
    assert mail.to == [cast.clinician.email]
    assert not any(word in (mail.subject + mail.body).lower() for word in ("canary", "clozapine", "3.4", "1,111"))


def test_an_alert_stays_until_it_is_acknowledged_whatever_else_happens(cast, chart):
    chart.facts(PREGNANT=1).level(1200)
    assert chart.advice().kind == "withheld"
    actions.amend_level(actor=cast.clinician, level=chart.last_level, why="Bad tube", set_aside="Bad tube")
    assert kinds().count("ALERT_LEVEL") == 1
    with pytest.raises(ValidationError):
        acknowledge(actor=cast.clinician, alert=open_alerts().first(), response=" ")
    acknowledge(actor=cast.clinician, alert=open_alerts().first(), response="Seen, no toxicity")
    assert "ALERT_LEVEL" not in kinds()


def test_a_correction_up_to_an_alert_level_alerts(cast, chart):
    old = chart.level(400).last_level
    actions.correct(actor=cast.clinician, old=old, new=actions.changed(old, {"value": 1400.0}), why="A digit was lost")
    assert kinds()[0] == "ALERT_LEVEL"


def test_a_level_beyond_the_assays_range_alerts_and_one_below_its_limit_does_not(chart):
    chart.level(1000, days=2, comparator="<")
    assert "ALERT_LEVEL" not in kinds()
    chart.level(800, comparator=">")
    assert "ALERT_LEVEL" in kinds()


def test_the_list_follows_the_record(cast, chart):
    assert kinds() == ["OVERDUE"]
    chart.level(430, days=9).level(450, days=1).level(470, days=20)
    assert kinds() == ["NEW_LEVEL"]
    chart.facts(SMOKER=0)
    assert kinds() == ["INTERACTION", "NEW_LEVEL"]
    decide(actor=cast.clinician, recommendation=chart.recommendation(), decision="accepted")
    assert kinds() == []
    with time_machine.travel(timezone.now() + timedelta(days=6)):
        assert kinds() == ["OVERDUE"]
