import numpy as np
import pytest

from farm.engine.errors import Refusal
from farm.studies.bootstrap import Part, Sampler, bootstrap, bootstrap_part, combine_bootstrap
from farm.studies.cohort import Cohort
from tests.studies.simulated import TERMS, care, dataset, infusions, model, people

TEXTBOOK = model(safeguards=False)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    patients = people(rng, 120).assign(SITE=np.arange(120) % 4, RARE=1 * (np.arange(120) < 8))
    return care(rng, patients, rng.normal(0, 0.4, 120), 400)


def estimates(report):
    return {row["Parameter"]: row for row in report.table("Estimates").records()}


def test_the_result_does_not_depend_on_the_split(table):
    parts = [bootstrap_part(TEXTBOOK, dataset(table), part, 3, replicates=40, seed=7) for part in (2, 0, 1)]
    parts = [Part.model_validate_json(part.model_dump_json()) for part in parts]
    assert combine_bootstrap([*parts, parts[0]]) == bootstrap(TEXTBOOK, dataset(table), replicates=40, seed=7)
    with pytest.raises(Refusal, match="one whole"):
        combine_bootstrap(parts[1:])
    with pytest.raises(Refusal, match="one whole"):
        combine_bootstrap([*parts[1:], parts[0].model_copy(update={"seed": 8})])


def test_where_the_model_is_true_the_errors_are_its_own_and_no_prior_narrows_them(table):
    given = model(safeguards=False, fixed={"smoker": {"value": 0, "prior_sd": 0.001}})
    for row in estimates(bootstrap(given, dataset(table), replicates=120)).values():
        assert row["Bootstrap SE"] == pytest.approx((row["Model-based"].high - row["Model-based"].low) / 3.92, rel=0.3)
        assert row["Bootstrap"].low < row["Bootstrap"].estimate < row["Bootstrap"].high


def test_patients_are_drawn_whole_within_their_sites_whatever_the_order_of_rows(table):
    shuffled = table.sample(frac=1, random_state=0)
    first, second = (Sampler(Cohort(dataset(rows)), True).draw(np.random.default_rng(1)) for rows in (table, shuffled))
    assert sorted(first.column("DV")) == sorted(second.column("DV"))
    whole = {tuple(rows.DV) for _, rows in table.groupby("ID")}
    assert all(tuple(first.column("DV")[first.patient == code]) in whole for code in range(120))
    assert [len(set(first.patient[first.site == code])) for code in range(4)] == [30] * 4


def test_what_rests_on_a_few_patients_or_on_the_sites_is_not_shown(table):
    random = {"patient": {"variances": {"intercept": 0.1}}, "site": {"variances": {"intercept": 0.1}}}
    given = model(safeguards=False, terms=TERMS | {"rare": "RARE"}, random=random)
    shown = set(estimates(bootstrap(given, dataset(table), replicates=40)))
    assert shown == {"fixed.dose", "fixed.smoker", "fixed.male", "variances.patient.intercept", "residual.log"}


def test_a_compartmental_model():
    given, events = infusions(patients=30, effect=0.0)
    clearance = estimates(bootstrap(given, dataset(events), replicates=40))["fixed.cl"]["Bootstrap"]
    assert 4 < clearance.low < 5 < clearance.high < 6.5
