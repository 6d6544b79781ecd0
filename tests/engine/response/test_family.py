import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from farm.engine.errors import ModelError
from farm.engine.families import fit
from farm.engine.model_file import parse_model
from farm.engine.response.family import FAMILY
from farm.tables.writer import write_csv
from tests.engine.response.cast import BINARY, SCORE, changed, design, drawn, mean, model

ROOT = Path(__file__).parents[3]
EXAMPLES = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/response.md").read_text(encoding="utf-8"), re.DOTALL)


def test_predictions_are_named_apart_and_stay_in_the_table_s_order():
    truth = model(SCORE, variances={"E0": 0.04, "C50": 0.25}, covariances={"E0,C50": 0.05}, method="none")
    data = drawn(truth, design(10, 3))
    data = changed(data, DV=np.where(data.patient == 9, np.nan, data.columns["DV"])).take(np.arange(30)[::-1])
    found, individuals = FAMILY.predict(truth, data), fit(truth, data).individuals
    modes = np.vstack([individuals.modes, [0, 0]])[data.patient]
    assert found.population == pytest.approx(mean(truth, data.columns, {}))
    assert found.patient == pytest.approx(mean(truth, data.columns, dict(zip(individuals.names, modes.T, strict=True))))


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_manual_s_models_are_recovered_from_their_own_simulation(text):
    truth = parse_model(text)
    found = fit(truth, FAMILY.simulate(truth, design(200, 8), np.random.default_rng(1)))
    for path, value in truth.values.items():
        assert abs(found.estimates[path].estimate - value) < 3 * found.estimates[path].se


def test_a_model_without_effects_simulates():
    data = FAMILY.simulate(
        model(BINARY, variances={}), changed(design(4000, 1), CONC=[200] * 4000), np.random.default_rng(1)
    )
    assert data.columns["DV"].mean() == pytest.approx(0.8, abs=0.02)


def test_it_never_doses():
    assert not FAMILY.can_dose(model(BINARY))
    with pytest.raises(ModelError, match="never sets a dose"):
        FAMILY.posterior(model(BINARY), design(1, 1))


def test_the_command_line_simulates_and_fits(tmp_path):
    (tmp_path / "model.toml").write_text(EXAMPLES[0])
    (tmp_path / "design.csv").write_bytes(write_csv(design(40, 6)))

    def run(line):
        command = [sys.executable, ROOT / "manage.py", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    run("simulate model.toml design.csv --seed 1 --out data.csv")
    found = json.loads(run("fit model.toml data.csv --json --save fitted.toml"))
    assert (found["converged"], found["observations"], len(found["individuals"])) == (True, 240, 40)
    assert parse_model((tmp_path / "fitted.toml").read_text()).fixed["c50"].value == found["fixed"]["c50"]["estimate"]
