import json
from dataclasses import asdict

import numpy as np
import pytest

from farm.engine import families
from farm.engine.checks import screening
from farm.engine.checks.screening import screen, screen_sites
from farm.engine.checks.steps import likeliest_step
from farm.engine.dataset import Dataset
from farm.engine.errors import DataError
from tests.engine.checks.pools import MODEL, WARD, Region, spoiled, ward
from tests.engine.loglinear.simulated import guarded, published, textbook, values


def found(table, model=MODEL):
    return {int(one.site): one for one in screen_sites(model, Dataset.from_frame(table))}


def pool(sizes=(200,) * 6, **keys):
    return Region(sizes, **keys).table()


@pytest.mark.parametrize(
    ("fault", "kind", "factor"),
    [
        ({"levels": 1000}, "unit", 1000),
        ({"levels": 0.001}, "unit", 0.001),
        ({"levels": 3.06}, "unit", 3.06),
        ({"doses": 1 / 2}, "dose", 2),
        ({"doses": 1 / 3}, "dose", 3),
        ({"levels": 3.06, "last": 0.2}, "switch", 3.06),
        ({"doses": 1 / 2, "last": 0.4}, "switch", 2),
    ],
)
def test_a_fault_is_named_and_sized(fault, kind, factor):
    suspects = found(spoiled(pool(site_sd=0.05), 2, **fault))
    assert {site: one.kind for site, one in suspects.items()} == {2: kind}
    assert suspects[2].factor == pytest.approx(factor, rel=0.2)
    assert json.loads(json.dumps(asdict(suspects[2])))["site"] == "2"


def test_a_switch_is_dated():
    table = pool()
    day = table.DAY[table.SITE == 2].quantile(0.8)
    assert found(spoiled(table, 2, levels=3.06, last=0.2))[2].since_day == pytest.approx(day, abs=10)


@pytest.mark.parametrize(("factor", "last", "order"), [(3.06, 0.3, "ID"), (3.06, 0.1, "DAY"), (1000, 0.05, "DOSE")])
def test_a_switch_is_found_without_a_calendar(factor, last, order):
    table = spoiled(pool([300] * 5), 1, levels=factor, last=last).sort_values(order, kind="stable")
    assert [(site, one.since_day) for site, one in found(table.drop(columns="DAY")).items()] == [(1, None)]


def test_wild_levels_are_found_with_one_level_a_patient():
    table = spoiled(pool().query("TIME == 0"), 1, levels=1000, last=0.1).drop(columns=["DAY", "TIME"])
    assert found(table)[1].reason.startswith("Some of its levels")


@pytest.mark.parametrize("fault", [{"levels": 3.06}, {"levels": 0.001}, {"doses": 0.5}, {"levels": 3.06, "last": 0.3}])
def test_two_bad_sites_of_five_with_most_of_the_patients(fault):
    table = spoiled(spoiled(pool([1500, 400, 150, 150, 150], site_sd=0.07), 0, **fault), 1, **fault)
    assert set(found(table)) == {0, 1}


@pytest.mark.parametrize("seed", range(4))
def test_honest_sites_stay_in(seed):
    table = pool([200, 200, 100, 100, 50, 12, 5, 2, 1], seed=seed, site_sd=0.15, missed=0.15)
    assert not found(spoiled(spoiled(table, 0, levels=1.2), 1, levels=1.2, last=0.5))


def test_a_site_with_its_own_case_mix_stays_in():
    table = pool()
    inhibited = np.random.default_rng(0).random(1200)[table.ID] < np.where(table.SITE == 0, 0.9, 0.05)
    table = table.assign(INHIBITOR=inhibited, DV=table.DV * np.where(inhibited, 3.5, 1))
    assert set(found(table)) == {0}
    assert not found(table, guarded(terms=MODEL.terms | {"inhibitor": "INHIBITOR"}))


def test_what_all_sites_share_accuses_none():
    table = pool([600, 200, 60, 60])
    assert not found(table.sort_values("DV"))
    assert not found(table.assign(DV=table.DV * np.where(table.TIME > 0, 0.45, 1)))
    assert not found(table.assign(DV=table.DV * np.where(table.TIME > 0, 2.2, 1)))


def test_a_tiny_site_is_accused_only_of_a_gross_fault():
    table = pool([2, 100, 100, 100])
    assert not found(spoiled(table, 0, levels=0.3))
    assert set(found(spoiled(table, 0, levels=1000))) == {0}


@pytest.mark.parametrize("factor", [3.06, 0.001])
def test_of_two_sites_only_a_publication_can_tell(factor):
    table = spoiled(pool([200, 200]), 1, levels=factor)
    alone = screen(MODEL, Dataset.from_frame(table))
    assert not alone.suspects
    assert "cannot be told" in alone.notes[0]
    assert set(found(table, published())) == {1}


def test_a_sample_keeps_small_sites_and_the_latest_levels(monkeypatch):
    monkeypatch.setattr(screening, "SAMPLE_LEVELS", 1000)
    table = spoiled(spoiled(pool([5000, 3000, 3000, 3000, 20]), 0, levels=3.06, last=0.002), 4, levels=3.06)
    assert {site: one.kind for site, one in found(table).items()} == {0: "switch", 4: "unit"}


def test_the_fit_leaves_suspects_out():
    data = Dataset.from_frame(spoiled(spoiled(pool([400] * 6), 0, levels=1000), 3, levels=3.06, last=0.4))
    fit = families.fit(MODEL, data)
    assert fit.suspect_sites == [one.site for one in fit.suspects] == ["0", "3"]
    assert (fit.patients, set(fit.sites)) == (1600, {"1", "2", "4", "5"})
    assert values(fit)["fixed.intercept"] == pytest.approx(6.1, abs=0.15)
    assert values(fit)["residual.log"] == pytest.approx(0.25, abs=0.02)
    assert families.fit(MODEL, data, suspects=()).patients == 2400
    assert families.fit(MODEL, data, suspects=fit.suspects[:1]).patients == 2000
    assert families.fit(textbook(), data).patients == 2400


def test_a_wrong_row_is_still_named_by_the_fit():
    table = pool()
    table.loc[7, "DOSE"] = 0
    with pytest.raises(DataError, match="row 8, column DOSE"):
        families.fit(MODEL, Dataset.from_frame(table))


def test_a_model_without_terms():
    assert set(found(spoiled(pool(), 0, levels=10), guarded(terms={}))) == {0}


def test_compartmental_sites():
    table = spoiled(spoiled(ward([60] * 6), 0, levels=1000), 1, levels=3.06, last=0.4)
    assert {site: one.kind for site, one in found(table, WARD).items()} == {0: "unit", 1: "switch"}
    assert not found(ward([60] * 6, site_sd=0.15), WARD)


def test_a_step_is_that_of_dense_least_squares():
    rng = np.random.default_rng(0)
    patient, clock = rng.integers(15, size=60), rng.random(60)
    levels = rng.normal(size=15)[patient] + rng.normal(0, 0.5, 60) + (clock > 0.6)
    step = likeliest_step(levels, patient, clock, (1.0, 0.25), 3)
    inverse = np.linalg.inv((patient[:, None] == patient) + 0.25 * np.eye(60))
    design = np.column_stack([np.ones(60), clock >= step.at])
    covariance = np.linalg.inv(design.T @ inverse @ design)
    assert step.size == pytest.approx((covariance @ design.T @ inverse @ levels)[1])
    assert step.error == pytest.approx(covariance[1, 1] ** 0.5)
    assert step.at == pytest.approx(0.6, abs=0.05)
