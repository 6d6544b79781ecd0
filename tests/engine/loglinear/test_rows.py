"""How a fit reads a table, and what it refuses."""

import numpy as np
import pandas as pd
import pytest

from farm.engine.dataset import Dataset
from farm.engine.errors import DataError, ModelError, NotIdentifiable
from farm.engine.loglinear.family import FAMILY
from tests.engine.loglinear.simulated import INTERCEPT, SITE, SLOPE, TERMS, fit, guarded, textbook, trial, values

TABLE = trial(5).astype({"SMOKER": float, "MALE": float, "TIME": float})
BOTH = pytest.mark.parametrize("model", [textbook(), guarded()], ids=["textbook", "safeguards"])


def with_cell(row, column, value):
    table = TABLE.assign(CENS=0.0, FRESH=0.0, CONFIRMED=0.0)
    table.loc[row - 1, column] = value
    return table


def test_empty_levels_are_dropped_and_counted():
    empty = TABLE.index % 7 == 3
    result = fit(textbook(), TABLE.assign(DV=TABLE.DV.mask(empty)))
    assert values(result) == pytest.approx(values(fit(textbook(), TABLE[~empty])))
    assert result.observations == (~empty).sum()
    assert f"Rows left out for an empty DV: {empty.sum()}." in result.notes


@BOTH
def test_an_excluded_level_changes_the_likelihood_and_nothing_else(model):
    first = TABLE.TIME == 0
    excluded = TABLE.assign(MDV=1.0 * first, DV=TABLE.DV.mask(first, 0.0), MALE=TABLE.MALE.where(first))
    result = fit(model, excluded)
    assert values(result) == pytest.approx(values(fit(model, TABLE.assign(DV=TABLE.DV.mask(first)))))
    assert "Levels left out for MDV = 1: 60." in result.notes


@BOTH
def test_a_patient_without_a_level_is_left_out_and_gets_the_populations_values(model):
    extra = pd.DataFrame({"ID": [999], "SITE": 0, "TIME": 0.0, "DOSE": 900.0, "SMOKER": 1.0, "MALE": 0.0})
    result = fit(model, pd.concat([extra, TABLE]))
    assert values(result) == pytest.approx(values(fit(model, TABLE)))
    assert (result.patients, result.individuals.ids[0], result.individuals.modes[0, 0]) == (60, "999", 0)
    assert any("no level" in note for note in result.notes)


@BOTH
def test_a_covariate_is_carried_forward_in_time_whatever_the_order_of_rows(model):
    unchanged = TABLE.groupby("ID").SMOKER.shift() == TABLE.SMOKER
    result = fit(model, TABLE.assign(SMOKER=TABLE.SMOKER.mask(unchanged)).sample(frac=1, random_state=0))
    assert values(result) == pytest.approx(values(fit(model, TABLE)), rel=1e-5)
    assert f"Empty cells of SMOKER that took the patient's last value: {unchanged.sum()}." in result.notes


def test_a_covariate_is_never_taken_from_another_patient_or_a_later_row():
    row = int(np.argmax(TABLE.ID == 7)) + 1
    with pytest.raises(DataError, match="no earlier one") as caught:
        fit(textbook(), with_cell(row, "SMOKER", np.nan))
    assert (caught.value.row, caught.value.column) == (row, "SMOKER")


@pytest.mark.parametrize(
    ("column", "value"),
    [("DV", 0), ("DV", -1), ("DV", np.inf), ("DOSE", 0), ("DOSE", -5), ("CENS", -1), ("FRESH", 2), ("CONFIRMED", 0.5),
     ("SITE", 77), ("SMOKER", np.inf), ("SMOKER", 1e200), ("TIME", np.nan)],
)  # fmt: skip
def test_an_impossible_cell_is_refused_by_row_and_column(column, value):
    row = int(np.argmax(TABLE.TIME == 2)) + 1
    with pytest.raises(DataError) as caught:
        fit(guarded(), with_cell(row, column, value))
    assert (caught.value.row, caught.value.column) == (row, column)


@pytest.mark.parametrize("column", ["DV", "DOSE", "SITE"])
def test_a_missing_column_is_named(column):
    with pytest.raises(DataError, match=f"column {column} is missing"):
        fit(textbook(random=INTERCEPT | SITE), TABLE.drop(columns=column))


def test_the_method_none_names_the_values_that_it_lacks():
    with pytest.raises(ModelError, match=r"fixed\.dose.*residual\.log"):
        fit(textbook(method="none", fixed={"intercept": 6}), TABLE)


def test_part_of_a_table_is_fitted_alone():
    data, kept = Dataset.from_frame(TABLE), (TABLE.SITE != 2).to_numpy()
    result = FAMILY.fit(guarded(random=INTERCEPT | SITE), data.take(kept), lambda share, stage: None, None)
    assert values(result) == pytest.approx(values(fit(guarded(random=INTERCEPT | SITE), TABLE[kept])), rel=1e-5)
    assert "2" not in result.sites
    assert len(result.individuals.ids) == result.patients


BY_SEX = {"patient": {"variances": {"intercept": 0.1, "male": 0.1}, "covariances": {"intercept,male": 0.0}}}
UNIDENTIFIED = {
    "term dose .* one and the same dose": ({}, TABLE.assign(DOSE=250.0)),
    "term smoker .* the same value for every level": ({}, TABLE.assign(SMOKER=0.0)),
    "term third .* the same value": ({"terms": TERMS | {"third": "DOSE * 0.1 / DOSE / 0.3"}}, TABLE),
    "term both .* collinear with smoker, male": ({"terms": TERMS | {"both": "1 - SMOKER + 3 * MALE"}}, TABLE),
    "variance of intercept .* one level": ({}, TABLE[TABLE.TIME == 0]),
    "variance of intercept .* too few": ({"terms": {"dose": "log(DOSE)"}}, TABLE.assign(ID=1, SITE=1)),
    "covariance of intercept and male .* varies too little": ({"random": BY_SEX}, TABLE),
    "site variance .* one site": ({"random": SLOPE | SITE}, TABLE.assign(SITE=1)),
    "site variance .* constant within a site": ({"random": INTERCEPT | SITE}, TABLE.assign(SITE=TABLE.MALE)),
    "site variance .* one patient": ({"random": INTERCEPT | SITE}, TABLE.assign(SITE=TABLE.ID)),
    "levels are too few": ({}, TABLE[:4]),
    "no level": ({}, TABLE.assign(DV=np.nan)),
    "every level is censored": ({}, TABLE.assign(CENS=1.0)),
    "term smoker .* not censored": ({}, TABLE.assign(CENS=TABLE.SMOKER)),
    "residual .* exactly": ({}, TABLE.assign(DV=TABLE.DOSE * 1.5)),
    "residual .* copies": ({}, pd.concat([TABLE[TABLE.TIME == 0]] * 2)),
}


@pytest.mark.parametrize("safeguards", [False, True])
@pytest.mark.parametrize("message", UNIDENTIFIED)
def test_what_the_data_cannot_tell_is_refused_with_the_reason(message, safeguards):
    keys, table = UNIDENTIFIED[message]
    with pytest.raises(NotIdentifiable, match=message) as caught:
        fit(textbook(safeguards=safeguards, **keys), table.assign(ID="code" + table.ID.astype(str)))
    assert "code" not in str(caught.value)


def test_one_dose_can_be_fitted_with_its_coefficient_held():
    assert fit(guarded(fixed={"dose": {"value": 1, "hold": True}}), TABLE.assign(DOSE=250.0)).converged
