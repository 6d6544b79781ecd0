from pathlib import Path

import numpy as np
import pytest

from farm.demo import published
from farm.demo.seed import use_reference_model
from farm.engine.families import fit
from farm.pool.snapshots import read_pool
from farm.records.models import Course, Dose, Level, Regimen
from farm.tables.reader import read_dataset
from tests.records.imports.importing import facts, imported, previewed, unanswered

START = {"start": "2024-01-01T08:00"}
VANCOMYCIN = START | {"drug": "vancomycin", "unit:level:Vancomycin": "mg/L"}
HEADER = "ID,TIME,EVID,AMT,RATE,SS,II,ADDL,DV,MDV,CENS,WT"


@pytest.mark.parametrize("name", ["quinidine", "phenobarbital"])
def test_a_published_data_set_gives_the_fit_that_the_command_gives(cast, name):
    drug, path = cast.drug(name), Path(published.EXAMPLES / f"{name}.csv")
    if name == "phenobarbital":
        drug = use_reference_model(cast.curator, drug)
    answers = START | {"drug": name, f"unit:level:{drug}": "mg/L", f"salt:{drug}": "own", "prefix": "N-"}
    assert "start" in unanswered(previewed(cast, path.read_bytes()))
    assert imported(cast, path.read_bytes(), answers).counts["rejected"] == 0
    model = drug.revision.model
    ours, theirs = fit(model, read_pool(drug).data), fit(model, read_dataset(path, model))
    assert (ours.patients, ours.observations) == (theirs.patients, theirs.observations)
    assert ours.minus2ll == pytest.approx(theirs.minus2ll, abs=1e-4)
    before = facts(cast.site)
    imported(cast, path.read_bytes(), answers)
    assert facts(cast.site) == before


def events(cast, *rows):
    cast.drug("vancomycin")
    return imported(cast, "\n".join([HEADER, *rows]), VANCOMYCIN)


def hours(rows):
    return [(row.at.timestamp() - 1704096000) / 3600 for row in rows.order_by("at", "id")]


def test_further_doses_infusions_limits_and_missing_levels(cast):
    events(
        cast,
        "1,0,1,1000,500,0,12,2,0,1,0,80",
        "1,11,0,.,.,.,.,.,5,0,1,80",
        "1,23,0,.,.,.,.,.,14,1,0,80",
        "1,30,2,.,.,.,.,.,.,1,.,78",
        "1,36,0,.,.,.,.,.,12,0,0,78",
        "1,36,1,750,0,0,0,0,0,1,0,78",
        "1,36,0,.,.,.,.,.,30,0,0,78",
    )
    assert hours(Dose.objects) == [0, 12, 24, 36]
    assert list(Dose.objects.order_by("at").values_list("amount_mg", "infusion_h")) == [(1000, 2)] * 3 + [(750, 0)]
    # In the file's order, the last level came after the dose.
    assert hours(Level.objects) == [11, 23, 36, 36 + 1 / 3600]
    assert [(row.comparator, bool(row.set_aside)) for row in Level.objects.order_by("at")][:2] == [
        ("<", False),
        ("", True),
    ]
    assert Course.objects.get().fresh


def test_a_dose_at_steady_state_is_how_a_patient_arrives_or_is_built_up(cast):
    rows = ["1,0,1,1000,1000,1,12,1,.,1,.,80", "1,20,0,.,.,.,.,.,15,0,0,80"]
    rows += ["1,600,1,750,750,1,8,0,.,1,.,80", "1,607,0,.,.,.,.,.,15,0,0,80"]
    cast.drug("vancomycin")
    content = "\n".join([f"{HEADER},SCR,AGE,MALE", *(f"{row},80,60,1" for row in rows)])
    imported(cast, content, VANCOMYCIN)
    data = read_pool(cast.drug("vancomycin")).data.columns
    dosed = data["EVID"] == 1
    assert (list(data["SS"][dosed][:2]), data["II"][dosed][0]) == ([1, 0], 12)
    assert np.array_equal(data["TIME"][dosed], [0, 12, *range(600 - 144, 601, 8)])
    assert Regimen.objects.latest("at").daily_mg == 0
    assert imported(cast, content, VANCOMYCIN).counts["other_entries"] == 0


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("1,12,1,1000,-2,0,0,0,.,1,.,80", "give the rate itself"),
        ("1,12,1,1000,0,2,12,0,.,1,.,80", "cannot be recorded"),
        ("1,12,1,1000,0,0,0,3,.,1,.,80", "II must be"),
        ("1,12,1,1000,0,0,12,9999999,.,1,.,80", "in the future"),
        ("1,12,1,lots,0,0,0,0,.,1,.,80", "not a number"),
        ("1,12,4,1000,0,0,0,0,.,1,.,80", "reset so soon"),
    ],
)
def test_a_dose_that_cannot_be_taken_takes_its_patient_along(cast, row, words):
    good = ["{},0,1,1000,0,0,0,0,.,1,.,80", "{},23,0,.,.,.,.,.,14,0,0,80"]
    source = events(cast, good[0].format(1), row, good[1].format(1), *(each.format(2) for each in good))
    assert [found[0] for found in source.preview["rejected"]] == [2, 3, 4]
    assert words in source.preview["rejected"][1][2]
    assert list(Level.objects.values_list("patient__code", flat=True)) == ["2"]


def test_equal_rows_are_separate_observations_and_an_id_has_one_site(cast):
    cast.drug("clozapine")
    content = "ID,SITE,TIME,DOSE,DV\n1,A,0,300,400\n1,A,0,300,400\n2,A,0,300,400\n2,B,99,300,400\n"
    source = imported(cast, content, START | {"drug": "clozapine", "unit:level:Clozapine": "ng/mL"})
    assert (source.counts["levels"], source.counts["rejected"]) == (2, 2)
