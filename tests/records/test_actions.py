from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection

from farm.demo.loading import course_of, regimen_of
from farm.engine.errors import Refusal
from farm.engine.regimen import Regimen as Pattern
from farm.records import actions
from farm.records.models import Comedication, Course, Covariate, Identity, Level, Outcome, Patient, Regimen
from farm.records.writing import NeedsConfirmation, changed
from farm.sites.models import AuditEvent
from tests.cast import ago


@pytest.fixture
def chart(cast):
    return cast.patient(SMOKER=0, WT=70).arrives("clozapine", 100, 200).level(400, days=10)


def level(chart, **fields):
    return Level(**{"drug": chart.drug, "at": ago(), "value": 400.0, "unit": "ng/mL", "daily_mg": 300.0} | fields)


def regimen(chart, *amounts, at=None):
    return regimen_of(chart.drug, at or ago(), Pattern(amounts, (8.0, 20.0)[: len(amounts)]))


def add(chart, *entries, **more):
    actions.add_entries(actor=chart.cast.clinician, patient=chart.patient, entries=entries, **more)


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda chart: level(chart, at=ago(-1)), "at"),
        (lambda chart: level(chart, at=ago(100)), "at"),
        (lambda chart: level(chart, value=0.0), "value"),
        (lambda chart: level(chart, value=float("nan")), "value"),
        (lambda chart: level(chart, unit="furlongs"), "unit"),
        (lambda chart: level(chart, unit="kg"), "unit"),
        (lambda chart: level(chart, daily_mg=-300.0), "daily_mg"),
        (lambda chart: level(chart, last_dose_at=ago(-1)), "last_dose_at"),
        (lambda chart: regimen(chart, -100.0), "amounts_mg"),
        (lambda chart: course_of(chart.drug, ago(5), fresh=True), "at"),
        (lambda chart: Covariate(at=ago(), column="WT", value=-70.0, unit="kg"), "value"),
        (lambda chart: Covariate(at=ago(), column="SMOKER", value=2.0), "value"),
        (lambda chart: Covariate(at=ago(), column="SHOE", value=2.0), "column"),
        (lambda chart: Comedication(at=ago(), until=ago(1), name="aspirin"), "until"),
        (lambda chart: Comedication(at=ago(20_000), name="aspirin"), "at"),
        (lambda chart: Outcome(drug=chart.drug, at=ago(), scale="bprs", value=5.0), "value"),
    ],
)
def test_an_impossible_entry_is_refused_by_its_field_and_takes_the_others_with_it(chart, make, field):
    with pytest.raises(ValidationError) as refusal:
        add(chart, Comedication(at=ago(), name="first"), make(chart))
    assert field in refusal.value.message_dict
    assert not Comedication.objects.exists()


@pytest.mark.parametrize(
    "make",
    [
        lambda chart: level(chart, value=4000.0),
        lambda chart: level(chart, value=0.4),
        lambda chart: level(chart, value=40.0),
        lambda chart: level(chart, at=chart.last_level.at),
        lambda chart: regimen(chart, 1000.0, 2000.0),
        lambda chart: regimen(chart, 10.0, 20.0),
        lambda chart: Covariate(at=ago(), column="WT", value=700.0, unit="kg"),
        lambda chart: Covariate(at=ago(), column="WT", value=154.0, unit="kg"),
        lambda chart: Covariate(at=ago(), column="SCR", value=0.9, unit="µmol/L"),
    ],
)
def test_an_implausible_entry_is_saved_once_confirmed(chart, make):
    entry = make(chart)
    count = type(entry).objects.count()
    with pytest.raises(NeedsConfirmation) as question:
        add(chart, entry)
    assert type(entry).objects.count() == count
    add(chart, entry, confirmed=question.value.token)
    assert type(entry).objects.count() == count + 1


def test_a_confirmation_does_not_carry_over_to_another_value(chart):
    with pytest.raises(NeedsConfirmation) as question:
        add(chart, level(chart, value=4000.0))
    with pytest.raises(NeedsConfirmation):
        add(chart, level(chart, value=40000.0), confirmed=question.value.token)


def test_a_correction_keeps_the_old_row_and_is_audited(cast, chart):
    old = chart.last_level
    actions.correct(actor=cast.clinician, old=old, new=changed(old, {"value": 440.0}), why="Misread")
    rows = Level.objects.order_by("id").values_list("value", "retired_why", "replaces")
    assert list(rows) == [(400, "Misread", None), (440, "", old.pk)]
    events = AuditEvent.objects.filter(patient=chart.patient.uuid, actor=cast.clinician, site=cast.site)
    assert [event.action for event in events.order_by("-id")[:2]] == ["recorded level", "corrected level"]


def test_of_two_who_correct_one_entry_at_once_one_is_told(transactional_db, cast, chart):
    def correct(value):
        old = Level.objects.get(pk=chart.last_level.pk)
        try:
            actions.correct(actor=cast.clinician, old=old, new=changed(old, {"value": value}), why="Misread")
        except Refusal:
            return None
        finally:
            connection.close()
        return value

    with ThreadPoolExecutor(4) as threads:
        (winner,) = filter(None, threads.map(correct, [410.0, 420.0, 430.0, 440.0]))
    assert [row.value for row in chart.record.current(Level)] == [winner]


def test_a_level_confirms_the_dose_that_was_taken(cast, chart):
    write = {"actor": cast.clinician, "patient": chart.patient}
    with pytest.raises(ValidationError, match="The record has 300"):
        actions.add_level(**write, level=level(chart, daily_mg=200.0), taken_since=None)
    actions.add_level(**write, level=level(chart, daily_mg=200.0), taken_since=ago(7))
    case = chart.consult().case
    assert (case.daily_mg, case.latest.use.name) == (200, "USED")
    assert [row.source for row in chart.record.current(Regimen)] == ["prescribed", "reported"]


def test_a_prescription_that_was_never_taken_leaves_the_level_at_steady_state(cast, chart):
    chart.regimen(200, 200, days=1)
    actions.add_level(actor=cast.clinician, patient=chart.patient, level=level(chart), taken_since=ago(30))
    assert [each.use.name for each in chart.consult().case.levels] == ["USED", "USED"]


def test_a_dose_taken_before_the_course_moves_its_start_once_confirmed(cast):
    chart = cast.patient(SMOKER=0).course("clozapine")
    write = {"actor": cast.clinician, "patient": chart.patient, "level": level(chart), "taken_since": ago(9)}
    with pytest.raises(NeedsConfirmation, match="move its start") as question:
        actions.add_level(**write)
    actions.add_level(**write, confirmed=question.value.token)
    assert chart.record.current(Course)[0].at == write["taken_since"]
    assert chart.consult().case.latest.use.name == "USED"


def test_a_code_is_unique_in_its_site_whatever_its_case(cast, chart):
    def identity():
        return Identity(at=ago(), code="p-1", label="C.D.", sex="female")

    with pytest.raises(ValidationError, match="Another patient"):
        actions.add_patient(actor=cast.clinician, site=cast.site, identity=identity())
    actions.add_patient(actor=cast.outsider, site=cast.other_site, identity=identity())
    assert Patient.objects.count() == 2


def test_corrected_details_reach_the_patient(cast, chart):
    old = chart.record.identity
    new = changed(old, {"code": "P-2", "birth_date": date(1958, 3, 4)})
    actions.correct(actor=cast.clinician, old=old, new=new, why="Transposed")
    assert chart.record.patient.code == "P-2"
    assert chart.consult().case.values["AGE"] > 60


def test_a_course_with_levels_cannot_be_withdrawn_or_begin_after_them(cast, chart):
    (course,) = chart.record.current(Course)
    with pytest.raises(Refusal, match="Withdraw those first"):
        actions.withdraw(actor=cast.clinician, entry=course, why="Wrong patient")
    with pytest.raises(ValidationError, match="from before then"):
        actions.correct(actor=cast.clinician, old=course, new=changed(course, {"at": ago(1)}), why="Wrong date")


def test_a_new_course_can_follow_an_ended_one(cast, chart):
    actions.end(actor=cast.clinician, entry=chart.record.current(Course)[0], until=ago(8))
    advice = chart.course("clozapine").advice()
    assert advice.choice.steps[0].regimen.daily_mg == 12.5
    assert advice.choice.steps[-1].start - advice.choice.steps[0].start > timedelta(days=7)


@pytest.mark.parametrize("who", ["outsider", "manager", "curator", "operator"])
def test_only_the_sites_clinicians_write_or_open(cast, chart, who):
    actor = getattr(cast, who)
    for act in (
        lambda: actions.add_entries(actor=actor, patient=chart.patient, entries=[level(chart)]),
        lambda: actions.withdraw(actor=actor, entry=chart.last_level, why="No"),
        lambda: actions.set_pooling(actor=actor, patient=chart.patient, in_pool=False),
        lambda: actions.open_record(actor=actor, site=cast.site, uuid=chart.patient.uuid),
    ):
        with pytest.raises(PermissionDenied):
            act()
