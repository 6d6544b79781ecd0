import json
import math
from pathlib import Path

import pytest

from tests.commands.models import COMPARTMENTAL, LOGLINEAR


@pytest.fixture(autouse=True)
def visits(dosefarm):
    Path("published.toml").write_text(LOGLINEAR)
    Path("events.toml").write_text(COMPARTMENTAL)
    Path("visits.csv").write_text("ID,DOSE,DV\n007,300,200\n007,,\n7,,\n")


def test_doses_are_those_of_the_textbook_formula(dosefarm):
    advice = json.loads(dosefarm("advise published.toml visits.csv --window 350 600 --json").out)
    first = math.sqrt(350 * 600) / math.exp(0.5)
    shift = 0.16 / (0.16 + 0.25**2) * (math.log(200 / 300) - 0.5)
    assert advice["7"]["dose"] == pytest.approx(first, rel=1e-4)
    assert advice["007"]["dose"] == pytest.approx(first / math.exp(shift), rel=1e-4)
    assert list(advice["7"]) == ["dose", "p_below", "p_window", "p_above"]


def test_the_report(dosefarm):
    rows = [line.split() for line in dosefarm("advise published.toml visits.csv --window 350 600").out.splitlines()]
    assert ["7", "277.9", "28%", "43%", "28%"] in rows


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("published.toml visits.csv --window 600 350", 1, "the first level must be below the second"),
        ("published.toml visits.csv --window nan 350", 2, "“nan” is not a number above 0"),
        ("published.toml visits.csv", 2, "required: --window"),
        ("events.toml visits.csv --window 350 600", 1, "events.toml: this command doses from log-linear models only"),
        ("model.toml data.csv --window 2 5", 1, "dosefarm advise: model.toml: "),
        ("published.toml data.csv --window 2 5", 1, "dosefarm advise: data.csv: row "),
    ],
)
def test_refusals(dosefarm, line, status, message):
    outcome = dosefarm(f"advise {line}")
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
