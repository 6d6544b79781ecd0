import json
from pathlib import Path

import pytest

from tests.commands.models import COMPARTMENTAL, LOGLINEAR
from tests.engine.checks.pools import Region, spoiled


def test_the_example_is_scored(dosefarm):
    fitted = json.loads(dosefarm("fit model.toml data.csv --save fitted.toml --json").out)
    found = json.loads(dosefarm("evaluate fitted.toml data.csv --json").out)
    assert found["forecasts"] == fitted["observations"] == found["first"]["forecasts"] + found["later"]["forecasts"]
    assert 0.87 < found["coverage90"] < 0.93
    assert found["beside_usual"]["rmse"] < found["usual"]["rmse"]
    line = next(line for line in dosefarm("evaluate fitted.toml data.csv").out.splitlines() if "All levels" in line)
    assert line.split()[2:] == ["194", f"{found['bias']:+.3f}", f"{found['rmse']:.3f}", f"{found['coverage90']:.1%}"]


def test_a_compartmental_model(dosefarm):
    Path("model.toml").write_text(COMPARTMENTAL)
    Path("data.csv").write_text("ID,TIME,AMT,DV\n1,0,100,\n1,0.01,0,1\n")
    found = json.loads(dosefarm("evaluate model.toml data.csv --json").out)
    assert (found["forecasts"], found["coverage90"], found["usual"]["forecasts"]) == (1, 0, 0)
    assert found["bias"] == pytest.approx(0.69, abs=0.02)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (LOGLINEAR, "ID,DOSE,DV\n1,100,\n", "data.csv: there is no level to forecast"),
        (LOGLINEAR, "ID,DOSE,DV\n1,100,50\n2,100,-3\n", "data.csv: row 3, column DV"),
        ('family = "loglinear"', "ID,DV\n1,5\n", "model.toml: the model lacks fixed.intercept"),
    ],
)
def test_refusals(dosefarm, model, data, message):
    Path("model.toml").write_text(model)
    Path("data.csv").write_text(data)
    outcome = dosefarm("evaluate model.toml data.csv")
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


def test_fit_names_a_bad_site_and_evaluate_warns_of_it(dosefarm):
    spoiled(Region([100] * 4).table(), 2, levels=3.06).to_csv("data.csv", index=False)
    terms = 'terms = { dose = "log(DOSE)", smoker = "SMOKER" }\n'
    effects = "".join(f"random.{level}.variances.intercept = 0.1\n" for level in ("patient", "site"))
    Path("model.toml").write_text(f'family = "loglinear"\n{terms}{effects}')
    assert json.loads(dosefarm("fit model.toml data.csv --save fitted.toml --json").out)["suspect_sites"] == ["2"]
    assert "Site 2: Levels run" in dosefarm("evaluate fitted.toml data.csv").out
