import numpy as np
import pytest
import statsmodels.formula.api as smf

from farm.engine.model_file import parse_model
from farm.studies.interactions import study_interactions
from tests.studies.simulated import (
    CLOZAPINE,
    OLANZAPINE,
    TERMS,
    comedicated,
    coverage,
    dataset,
    infusions,
    model,
    notes,
    outcomes,
)

DRUGS = list(CLOZAPINE["effects"])


@pytest.fixture(scope="module")
def table():
    return comedicated(0, **CLOZAPINE | {"patients": 600, "levels": 1400})


def effects(report):
    return {row["Co-medication"]: row for row in report.table("Effects").records()}


def test_effects_and_strata_are_those_of_statsmodels(table):
    report = study_interactions(model(safeguards=False), dataset(table), DRUGS, modifiers=["smoker"])
    formula = f"np.log(DV) ~ np.log(DOSE) + SMOKER + MALE + {' + '.join(DRUGS)}"
    peer = smf.mixedlm(formula, table, groups="ID").fit()
    for name, row in effects(report).items():
        assert row["Change in level"].estimate == pytest.approx(100 * np.expm1(peer.params[name]), abs=0.01)
        assert row["Change in level"].low == pytest.approx(100 * np.expm1(peer.conf_int()[0][name]), abs=0.1)
        assert row["Dose factor"].estimate == pytest.approx(np.exp(-peer.params[name] / peer.params.iloc[1]), rel=1e-4)
        assert row["Patients"] == table[table[name] == 1].ID.nunique()
    rows = list(effects(report).values())
    assert [row["Holm p"] for row in rows] == pytest.approx([row["p"] * (5 - at) for at, row in enumerate(rows)], abs=0)
    peer = smf.mixedlm(f"{formula} + VALPROATE:SMOKER", table, groups="ID").fit()
    without, smokers = report.table("Modification").records()[:2]
    sizes = np.cumsum(peer.params[["VALPROATE", "VALPROATE:SMOKER"]].to_numpy())
    assert [row["Change in level"].estimate for row in (without, smokers)] == pytest.approx(
        100 * np.expm1(sizes), abs=0.01
    )
    assert np.log(smokers["p"]) == pytest.approx(np.log(peer.pvalues["VALPROATE:SMOKER"]), rel=0.01)
    assert parse_model(report.proposed_model).terms["valproate_smoker"] == "VALPROATE * SMOKER"


@pytest.mark.parametrize(("design", "modifiers", "runs"), [(CLOZAPINE, [], 15), (OLANZAPINE, ["SMOKER"], 12)])
def test_the_intervals_cover_on_routine_data(design, modifiers, runs):
    covered = []
    for seed in range(runs):
        data = dataset(comedicated(seed, **design, routine=True))
        report = study_interactions(model(), data, list(design["effects"]), modifiers=modifiers)
        covered += coverage(report, design["effects"]).values()
    # Three standard errors, where the effect and its dose factor count as one.
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / (len(covered) / 2)))


def test_a_comedication_that_the_model_holds_is_estimated(table):
    known = model(
        safeguards=False,
        terms=TERMS | {"inhibitor": "FLUVOXAMINE"},
        fixed={"inhibitor": {"value": 0.1, "hold": True}},
    )
    report = study_interactions(known, dataset(table), DRUGS)
    plain = study_interactions(model(safeguards=False), dataset(table), DRUGS)
    assert effects(report)["FLUVOXAMINE"]["p"] == pytest.approx(effects(plain)["FLUVOXAMINE"]["p"], rel=1e-3, abs=0)
    assert report.notes == ("The model's own terms for FLUVOXAMINE were replaced by the study's.",)
    assert list(parse_model(report.proposed_model).terms.values()).count("FLUVOXAMINE") == 1


def test_bad_columns_are_named_and_the_rest_goes_on(table):
    number = table.ID.str.removeprefix("patient-").astype(int)
    table = table.assign(
        RARE=1 * (number < 3),
        NOBODY=0,
        ALMOST_ALL=1 * (number > 4),
        TWIN=table.FLUVOXAMINE,
        AMOUNT=7.25 * table.FLUOXETINE,
        GAPS=table.VALPROATE.where(number < 100),
        ONLY_SMOKERS=table.PAROXETINE * table.SMOKER,
    )
    bad = ["RARE", "NOBODY", "ALMOST_ALL", "TWIN", "AMOUNT", "GAPS", "ABSENT"]
    report = study_interactions(model(), dataset(table), ["FLUVOXAMINE", "ONLY_SMOKERS", *bad], modifiers=["SMOKER"])
    assert list(effects(report)) == ["FLUVOXAMINE", "ONLY_SMOKERS"]
    assert {note.partition(" was set aside")[0] for note in report.notes} == {*bad, "ONLY_SMOKERS by SMOKER"}
    assert "7.25" not in notes(report)


def test_with_nothing_to_study_the_report_says_so(table):
    report = study_interactions(model(), dataset(table.assign(NOBODY=0)), ["NOBODY"])
    assert report.summary.startswith("No co-medication could be studied")
    assert report.proposed_model is None


def test_an_inducer_of_clearance_lowers_the_level_and_raises_the_dose():
    fixed = {"cl": {"value": 5.0, "lower": 0}, "v": {"value": 50.0, "lower": 0}, "induced": 0.2}
    given, events = infusions(fixed=fixed, parameters={"CL": "cl * (1 + induced * INDUCER)", "V": "v"})
    row = effects(study_interactions(given, dataset(events), ["INDUCER"]))["INDUCER"]
    assert row["Dose factor"].low < np.exp(0.5) < row["Dose factor"].high
    assert row["Change in level"].low < 100 * np.expm1(-0.5) < row["Change in level"].high < 0


def test_an_outcome_gets_odds_and_no_dose_factor():
    given, table = outcomes()
    row = effects(study_interactions(given, dataset(table), ["SMOKER"], modifiers=["MALE"]))["SMOKER"]
    assert 0 < row["Change in odds"].low < 100 * np.expm1(1.2) < row["Change in odds"].high
    assert row["Dose factor"] is None


def test_two_comedications_that_separate_the_outcomes_together_cost_only_one():
    given, table = outcomes()
    # Among those who take A and not B, the outcome is always yes.
    table = table.assign(B=table.MALE, A=np.maximum(table.MALE, table.DV * (table.OWN > 0)))
    report = study_interactions(given, dataset(table), ["SMOKER", "A", "B"])
    assert list(effects(report)) in (["SMOKER", "A"], ["A", "SMOKER"])
    assert "B was set aside: the outcomes are separated" in notes(report)
