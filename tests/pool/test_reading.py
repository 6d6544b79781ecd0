"""The pool's quick read gives what the ORM gives, and counts each level once."""

from datetime import UTC, date, datetime

import numpy as np
import pytest

from farm.pool.snapshots import read_pool
from farm.records import columns
from farm.records.history import FIELDS, History
from farm.records.models import Comedication, Level
from tests.cast import ago


@pytest.mark.parametrize("ids_at_a_time", [2, 10**6])
def test_the_bulk_read_agrees_with_the_patients_own(cast, monkeypatch, ids_at_a_time):
    monkeypatch.setattr(columns, "IDS_AT_A_TIME", dict.fromkeys(["sqlite", "postgresql"], ids_at_a_time))
    chart = cast.patient(born=date(1931, 2, 3), SMOKER=1).arrives("clozapine", 100, 200).takes("naïve, “50%”\n", 9)
    chart.dose("missed", days=30).level(400, days=20).level(1.2, days=10, unit="µmol/L", comparator="<")
    Level.objects.filter(pk=chart.last_level.pk).update(last_dose_at=None, set_aside="100% 'wrong'")
    Comedication.objects.update(at=datetime(1969, 12, 31, 23, 59, 58, 999_900, tzinfo=UTC))
    own, pooled = History.of_patient(chart.record, chart.drug), History.of_pool(chart.drug)
    for kind in FIELDS:
        assert len(own[kind]["id"])
        np.testing.assert_equal(pooled[kind], own[kind])
    np.testing.assert_equal(pooled.patients, own.patients)


def test_an_empty_pool_is_read(cast):
    pool = read_pool(cast.drug("vancomycin"))
    assert (len(pool.data), pool.left_out, len(pool.snapshot().data_hash)) == (0, {}, 64)


def patient(cast, code, values, born=date(1980, 1, 1)):
    chart, start = cast.patient(code, born=born, SMOKER=0).arrives("clozapine", 100, 200), ago(40).replace(second=0)
    for number, value in enumerate(values):
        at = start.replace(hour=8, minute=number)
        Level.objects.create(patient=chart.patient, drug=chart.drug, at=at, value=value, unit="ng/mL", daily_mg=300)
    return chart


@pytest.mark.parametrize(
    ("changes", "counted"),
    [
        ({}, 1),
        ({"value": 1224, "unit": "nmol/L"}, 1),
        ({"hour": 0, "verified": False}, 1),
        ({"hour": 0}, 2),
        ({"value": 420}, 2),
    ],
)
def test_a_level_that_a_record_holds_twice_counts_once(cast, changes, counted):
    chart = patient(cast, "A", [400])
    copy = Level.objects.get()
    first, copy.pk, copy.at = copy.pk, None, copy.at.replace(hour=changes.get("hour", 8))
    vars(copy).update(changes)
    copy.save()
    pool = read_pool(chart.drug)
    assert (len(pool.data), first in pool.data.lines) == (counted, True)
    assert pool.left_out == ({"DUPLICATE": 1} if counted == 1 else {})


@pytest.mark.parametrize(
    ("values", "born", "counted"),
    [([400, 500, 450], date(1980, 1, 1), 3), ([400, 500], date(1980, 1, 2), 4), ([401, 501], date(1980, 1, 1), 4)],
)
def test_a_patient_under_two_codes_counts_once(cast, values, born, counted):
    patient(cast, "A", [400, 500])
    assert len(read_pool(patient(cast, "B", values, born).drug).data) == counted


@pytest.mark.parametrize(("values", "counted"), [([400, 500], 2), ([400], 2)])
def test_without_a_birth_date_only_whole_records_of_several_levels_are_taken_for_one(cast, values, counted):
    drug = cast.drug("clozapine")
    for code in "AB":
        patient(cast, code, values, born=None)
    ageless = drug.revision.model.model_copy(update={"terms": {"dose": "log(DOSE)"}})
    assert len(read_pool(drug, ageless).data) == counted
