import csv
import json
from pathlib import Path

import pytest

from tests.commands.models import COMPARTMENTAL, LOGLINEAR

LEVELS = "ID,DOSE\n" + "".join(f"{patient:03},{dose}\n" for patient in range(200) for dose in (100, 200, 400))
EVENTS = "ID,TIME,EVID,AMT\n" + "".join(
    f"{patient},{row}\n" for patient in range(200) for row in ("0,1,100", "1,0,", "6,0,", "18,0,")
)


@pytest.mark.parametrize(
    ("model", "design", "name", "truth"),
    [(LOGLINEAR, LEVELS, "dose", 1), (COMPARTMENTAL, EVENTS, "cl", 5)],
    ids=["loglinear", "compartmental"],
)
def test_a_fit_recovers_the_model_that_was_simulated(dosefarm, model, design, name, truth):
    Path("truth.toml").write_text(model)
    Path("design.csv").write_text(design)
    assert dosefarm("simulate truth.toml design.csv --seed 1 --out simulated.csv").status == 0
    result = json.loads(dosefarm("fit truth.toml simulated.csv --json").out)
    assert result["observations"] == 600
    assert result["fixed"][name]["estimate"] == pytest.approx(truth, rel=0.07)


def test_the_seed_decides_the_levels(dosefarm):
    Path("truth.toml").write_text(LOGLINEAR)
    Path("design.csv").write_text(LEVELS)
    first, again, other = (dosefarm(f"simulate truth.toml design.csv --seed {seed}").out for seed in (1, 1, 2))
    assert first == again != other
    assert [(row["ID"], row["DOSE"]) for row in csv.DictReader(first.splitlines())][:2] == [
        ("000", "100"),
        ("000", "200"),
    ]
    assert "one of the input files" in dosefarm("simulate truth.toml design.csv --seed 1 --out design.csv").err
