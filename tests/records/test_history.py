"""From the record to the table that a model reads."""

from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

import farm
from farm.demo import published
from farm.demo.loading import load
from farm.demo.seed import use_reference_model
from farm.engine.regimen import Regimen
from farm.pool.snapshots import read_pool
from farm.records import actions
from farm.records.doses import due_times
from farm.records.timelines import Spans, Steps
from farm.sites.actions import set_agreement
from tests.cast import ago

ROWS = st.lists(st.tuples(st.integers(1, 3), st.integers(-5, 5), st.integers(0, 3)), max_size=12)


def columns(rows):
    table = np.array(rows, dtype=np.int64).reshape(-1, 3)
    return table[:, 0], table[:, 1].astype(float), table[:, 2].astype(float)


@given(ROWS, st.integers(0, 4), st.integers(-6, 6))
def test_timelines_agree_with_a_plain_search(rows, patient, time):
    who, start, value = columns(rows)
    ask = np.array([patient]), np.array([float(time)])
    earlier = sorted((row for row in rows if row[0] == patient and row[1] <= time), key=lambda row: row[1])
    assert Steps(who, start, value).at(*ask)[0] == pytest.approx(earlier[-1][2] if earlier else np.nan, nan_ok=True)
    covered = any(p == patient and at <= time < at + length for p, at, length in rows)
    assert np.nan_to_num(Spans(who, start, start + value).steps().at(*ask))[0] == covered


def test_the_quinidine_records_give_the_published_table(cast):
    data, names = read_pool(cast.quinidine_pool()).data, ["DV", "DOSE", "TAD", "AAG", "CLCR_GE50"]
    source = pd.read_csv(Path(farm.__file__).parent / "examples/quinidine.csv")
    assert np.column_stack([data.columns[name] for name in names]) == pytest.approx(source[names].to_numpy())
    assert (len(data.ids), len(data.sites)) == (97, 3)


def test_the_phenobarbital_records_give_nonmems_estimates(cast):
    drug = use_reference_model(cast.curator, cast.drug("phenobarbital"))
    load(list(published.phenobarbital(drug, [cast.site, cast.other_site], timezone.now())))
    assert cast.refit(drug).state == "done"
    version = drug.versions.latest("number")
    found = {row["path"]: row["estimate"] for row in version.report["estimates"]}
    # NONMEM 7.4.2, FOCE with interaction, as kept in Pharmpy's test data.
    assert (version.patients, version.levels) == (59, 155)
    assert version.report["minus2ll"] == pytest.approx(871.147, abs=0.05)
    assert [found["fixed.cl"], found["fixed.v"]] == pytest.approx([0.00469555, 0.984258], rel=0.005)
    assert found["variances.patient.CL"] == pytest.approx(0.0293508, rel=0.02)


def test_each_level_has_the_covariates_of_its_time(cast):
    chart = cast.patient(born=date(1980, 1, 1)).facts(days=50, SMOKER=1).arrives("clozapine", 100, 200, days=100)
    chart.level(300, days=70).facts(days=40, SMOKER=0).level(400, days=39).level(450, days=30)
    chart.takes("Prozac", days=25, until=ago(12)).level(600, days=15).level(460, days=2)
    data = read_pool(chart.drug).data
    assert data.columns["DV"].tolist() == [300, 450, 600, 460]
    assert data.columns["SMOKER"].tolist() == [1, 0, 0, 0]
    assert data.columns["FLUOXETINE"].tolist() == [0, 0, 1, 0]
    assert np.ptp(data.columns["AGE"]) == pytest.approx(68 / 365.25, abs=1e-4)


def test_a_level_came_before_a_change_at_the_same_time(cast):
    chart = cast.patient().facts(days=99, SMOKER=1).arrives("clozapine", 100, 200).level(400, days=10)
    at = chart.last_level.at
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.cast.ago", lambda *_: at)
        chart.regimen(200, 200).facts(SMOKER=0)
    data = read_pool(chart.drug).data
    assert (data.columns["DOSE"].tolist(), data.columns["SMOKER"].tolist()) == ([300], [1])


def test_the_pool_holds_only_what_was_agreed(cast):
    drug = cast.quinidine_pool()
    actions.set_pooling(actor=cast.clinician, patient=cast.site.patients.first(), in_pool=False)
    assert len(read_pool(drug).data.ids) == 96
    set_agreement(actor=cast.outsider, site=cast.other_site, agreement="")
    assert len(read_pool(drug).data.ids) == 64


def test_a_clock_change_moves_clock_doses_and_not_interval_doses():
    start, london = datetime(2026, 3, 28, 8, tzinfo=UTC).timestamp(), ZoneInfo("Europe/London")

    def gaps(pattern):
        return (np.diff([seconds for seconds, _ in islice(due_times(pattern, start, london), 4)]) / 3600).tolist()

    assert gaps(Regimen((1.0, 2.0), (8.0, 20.0))) == [12, 11, 12]
    assert gaps(Regimen((1.0,), (0.0,), 12)) == [12, 12, 12]
    assert gaps(Regimen((1.0,), (20.0,), 48)) == [47, 48, 48]


def test_exceptions_replace_the_regimens_doses(cast):
    chart = cast.patient(WT=80, SCR=80).course("vancomycin", hours=50).infusions(1000, 12, 2, hours=49)
    chart.dose("missed", hours=37).dose("given", hours=23, amount_mg=750, infusion_h=1.5)
    chart.dose("held", hours=14, until=ago()).dose("given", hours=48, amount_mg=500, infusion_h=1, extra=True)
    now = timezone.now().timestamp()
    found = [(round((now - each.seconds) / 3600), each.amount_mg, each.status) for each in chart.consult().case.intakes]
    assert found == [
        (49, 1000, "assumed"),
        (48, 500, "given"),
        (37, 1000, "missed"),
        (23, 750, "given"),
        (13, 1000, "held"),
        (1, 1000, "held"),
    ]
