import numpy as np
import pytest
from pydantic import ValidationError

from farm.engine.errors import DataError, NotIdentifiable
from farm.engine.families import fit
from farm.tables.reader import read_dataset
from tests.engine.response.cast import BINARY, SCORE, changed, design, drawn, model

DATA = drawn(model(BINARY), design(40, 4))
CONC, DV, SMOKER, TIME = (DATA.columns[name] for name in ("CONC", "DV", "SMOKER", "TIME"))
SMOKING = {"fixed": {"smoking": 0}, "parameters": {"C50": "c50 * exp(smoking * SMOKER)"}}


@pytest.mark.parametrize("safeguards", [True, False])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed(DATA, DV=DV * 0), "never varies: it is always no"),
        (changed(DATA, DV=DV * 0 + 1), "never varies: it is always yes"),
        (changed(DATA, DV=DV * np.nan), "no outcome to fit"),
        (changed(DATA, DV=CONC > 100), "separated"),
        (changed(DATA, DV=np.maximum(DV, SMOKER)), "separated.*estimate of smoking"),
        (changed(DATA, CONC=np.where(TIME < 2, 50, 200), DV=DV * (TIME >= 2)), "separated"),
        (changed(DATA, CONC=CONC * 0 + 80), "exposure never varies"),
        (changed(DATA, SMOKER=SMOKER * 0), "cannot tell smoking"),
        (changed(DATA, SMOKER=SMOKER * 0 + 1), "cannot tell c50 and smoking apart"),
        (changed(DATA, DV=1 - DV), "does not rise with exposure"),
        (changed(DATA, DV=TIME % 2).take(DATA.patient == 0), "one patient"),
    ],
)
def test_what_the_data_cannot_tell_is_named_and_no_patient_is(data, cause, safeguards):
    with pytest.raises(NotIdentifiable, match=cause) as refusal:
        fit(model(BINARY, safeguards=safeguards, **SMOKING), data)
    assert not any(patient in str(refusal.value) for patient in data.ids)


def test_a_score_that_never_varies():
    with pytest.raises(NotIdentifiable, match="never varies"):
        fit(model(SCORE), changed(DATA, DV=DV * 0 + 12))


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("DV", 2, "must be 1 or 0"), ("CONC", -1, "EXPOSURE must be 0 or more"), ("CENS", 1, "cannot be censored")],
)
def test_a_wrong_cell_is_refused_by_its_row(column, value, cause):
    values = DATA.columns.get(column, DV * 0).copy()
    values[7] = value
    with pytest.raises(DataError, match=f"row 9.*{cause}"):
        fit(model(BINARY), changed(DATA, **{column: values}))


def test_rows_that_cannot_count_are_left_out_and_counted():
    row = np.arange(len(DATA))
    gaps = {"DV": np.where(row == 2, np.nan, DV), "MDV": row == 9, "CONC": np.where(row == 4, np.nan, CONC)}
    found = fit(model(BINARY, **SMOKING), changed(DATA, SMOKER=np.where(TIME == 0, SMOKER, np.nan), **gaps))
    assert found.notes[:2] == ["Rows left out, with no outcome: 2.", "Rows left out, with no value of CONC yet: 1."]
    assert found.minus2ll == pytest.approx(fit(model(BINARY, **SMOKING), DATA.take(~np.isin(row, [2, 4, 9]))).minus2ll)


@pytest.mark.parametrize(
    ("keys", "changes", "cause"),
    [
        (BINARY, {"parameters": {"EMAX": "1"}}, "EMAX is unknown"),
        (BINARY, {"outcome": "score"}, "E0 is required"),
        (BINARY, {"residual": {"additive": 1}}, "no residual"),
        (SCORE, {"residual": None}, "a score needs additive"),
        (BINARY, {"fixed": {"spare": 1}}, "no parameter uses spare"),
        (BINARY, {"fixed": {"c50": [1, 2]}}, "no mixture"),
        (BINARY, {"parameters": {"EXPOSURE": "dv"}}, "DV cannot be a covariate"),
        (BINARY, {"variances": {"E0": 1}}, "E0 can have no effect"),
        (SCORE, {"variances": dict.fromkeys(["C50", "GAMMA", "E0", "EMAX"], 1)}, "3 effects at most"),
        (BINARY, {"random": {"site": {"variances": {"C50": 1}}}}, "patient effects only"),
        (BINARY, {"hold": ["variances.patient.GAMMA"]}, "hold:"),
    ],
)
def test_a_wrong_model_is_refused_by_its_key(keys, changes, cause):
    with pytest.raises(ValidationError, match=cause):
        model(keys, **changes)


def test_an_outcome_may_be_written_as_yes_or_no(tmp_path):
    columns = sorted(model(BINARY).columns)
    rows = [["ID", "DV", *columns], ["a", "Yes", *"1" * len(columns)], ["b", "no", *"2" * len(columns)]]
    (path := tmp_path / "outcomes.csv").write_text("\n".join(map(",".join, rows)))
    assert read_dataset(path, model(BINARY)).columns["DV"].tolist() == [1, 0]
