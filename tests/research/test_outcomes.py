import csv
from datetime import timedelta

import numpy as np
import pytest
from django.core.exceptions import ValidationError
from django.db.models import F
from scipy.special import expit

from farm.demo import planted
from farm.engine.errors import Refusal
from farm.engine.model_file import parse_model
from farm.jobs.models import Job, State
from farm.pool.models import live_version
from farm.pool.snapshots import read_pool
from farm.records.models import Outcome, Patient
from farm.research import responses, scales
from farm.research.exposure import Exposures
from farm.sites.models import Notification
from tests.cast import ago, signed_in
from tests.research.working import drain, planted_pool, studied, waiting

VIRTUAL = """
family = "response"
outcome = "binary"
fixed = { c50 = 20.0, gamma = 2.0, virtual = { value = 5.0, prior_sd = 5.0, lower = 0 } }
parameters = { EXPOSURE = "CONC + virtual * exp(-0.03 * DAYS)", C50 = "c50", GAMMA = "gamma" }
random.patient.variances = { C50 = 0.1 }
"""


def refit(cast, drug):
    scales.refit_now(actor=cast.curator, drug=drug)
    return drain()


def set_model(cast, drug, text, seen=None):
    scale = drug.definition.scale("response")
    scales.set_model(actor=cast.curator, drug=drug, scale=scale, seen=seen, model_toml=text, reason="To see")


def outcome(chart, days=0, hours=0, scale="response"):
    return chart.add(Outcome(drug=chart.drug, at=ago(days, hours), scale=scale, value=1))


def exposures(drug, scale="response", live=True):
    return Exposures(read_pool(drug), [], live_version(drug).model if live else None).table(scale)


def test_an_outcome_takes_a_level_near_it_or_else_the_patient_s_prediction(cast):
    chart = cast.patient(SMOKER=0, WT=70).course("olanzapine", days=200).regimen(0, 10, days=200)
    chart.level(60, days=150).level(64, days=120).level(99, days=90, set_aside="Haemolysed").regimen(0, 5, days=50)
    for days in (198, 153, 120, 90, 48, 20):
        outcome(chart, days)
    data = exposures(chart.drug)
    assert data.column("DAYS") == pytest.approx([47, 80, 110, 180], abs=0.01)
    assert data.column("MEASURED").tolist() == [1, 1, 0, 0]
    assert data.column("DOSE").tolist() == [10, 10, 10, 5]
    first, second, same_dose, half_dose = data.column("CONC")
    assert (first, second) == (60, 64)
    # The prior's typical level is 28, and two levels pull most of the way to their own.
    assert 48 < same_dose < 62
    assert half_dose == pytest.approx(same_dose / 2, rel=0.1)
    assert exposures(chart.drug, live=False).column("CONC").tolist() == [60, 64]


def test_where_levels_are_drawn_at_any_time_the_exposure_is_a_trough(cast):
    chart = cast.patient(WT=80, HT=178, SCR=80).course("vancomycin", hours=200).infusions(1000, 12, 2, hours=200)
    chart.level(14, hours=153).level(33, hours=77)
    for hours in (150, 76, 10):
        outcome(chart, hours=hours, scale="kidney-injury")
    data = exposures(chart.drug, "kidney-injury")
    assert data.column("MEASURED").tolist() == [1, 0, 0]
    assert data.column("CONC") == pytest.approx([14, 15, 15], rel=0.3)


def test_the_curves_follow_the_simulated_truth_and_every_role_reads_them(cast):
    drug = planted_pool(cast, variants=140)
    assert refit(cast, drug).state == State.DONE
    draws = np.random.default_rng(0).normal(0, planted.C50_SD, 20_000)
    for scale, (half, steepness) in planted.OUTCOMES.items():
        curve = scales.last_fits(drug, scale)[1].report["curve"]
        truth = [expit(steepness * (np.log(level / half) + draws)).mean() for level in curve["exposure"]]
        # Error in the measured levels flattens a curve a little.
        assert curve["estimate"] == pytest.approx(truth, abs=0.08)
    client = signed_in(cast.clinician)
    page = client.get("/drugs/olanzapine/outcomes/").text
    assert all(words in page for words in ("These are associations", "Level (ng/mL)", 'class="window"', "doubt line1"))
    assert "Refit now" not in page
    rows = list(csv.reader(client.get("/drugs/olanzapine/outcomes/?csv=response").text.splitlines()))[1:]
    assert {(row[1], row[2]) for row in rows} == {(k, f) for k in ("benefit", "harm") for f in ("Fitted", "Observed")}
    assert all(int(row[-1]) % 10 == 0 for row in rows if row[2] == "Observed")
    assert (drug.versions.count(), live_version(drug).is_prior) == (1, True)


def test_a_refit_is_skipped_when_unchanged_and_a_failure_keeps_the_last_curve(cast):
    drug = planted_pool(cast, 60, 140)
    refit(cast, drug)
    good = scales.last_fits(drug, "sedation")[1]
    assert (refit(cast, drug).state, drug.response_fits.count()) == (State.SKIPPED, 2)
    Outcome.objects.filter(scale="sedation").update(value=0)
    job = refit(cast, drug)
    assert job.state == State.FAILED
    assert "Troublesome sedation" in job.message
    assert "never varies" in job.message
    assert scales.last_fits(drug, "sedation")[1] == good
    assert "The curve is an earlier one" in signed_in(cast.manager).get("/drugs/olanzapine/outcomes/").text
    assert refit(cast, drug).state == State.SKIPPED
    assert Notification.objects.filter(subject__contains="response model failed").count() == 1


def test_under_ten_patients_give_no_curve(cast):
    drug = planted_pool(cast, 30, 140)
    Patient.objects.exclude(code__lt="OLZ-010").update(in_pool=False)
    assert refit(cast, drug).state == State.SKIPPED
    assert {(fit.problem, fit.input_hash) for fit in drug.response_fits.all()} == {(responses.TOO_FEW, "")}


def test_an_outcome_that_falls_with_the_level_has_a_falling_curve(cast):
    drug = planted_pool(cast, 100, 140)
    refit(cast, drug)
    rising = scales.last_fits(drug, "response")[1].report["curve"]
    Outcome.objects.filter(scale="response").update(value=1 - F("value"))
    refit(cast, drug)
    last = scales.last_fits(drug, "response")[0]
    assert last.report["curve"]["low"] == pytest.approx(1 - np.array(rising["high"]), abs=1e-3)
    assert responses.REVERSED in last.report["notes"]
    assert responses.REVERSED in studied(cast, drug, "estimators", "response").finding.report.notes


def test_a_score_has_a_chart_of_its_own(cast):
    rng = np.random.default_rng(1)
    for number, level in enumerate(np.geomspace(150, 900, 14)):
        chart = cast.patient(f"P-{number}", f"L{number}", SMOKER=0).arrives("clozapine", 100, 200).level(level, days=2)
        score = round(70 - 35 * level / (level + 350) + rng.normal(0, 2))
        chart.add(Outcome(drug=chart.drug, at=ago(2), scale="bprs", value=score))
    assert refit(cast, chart.drug).message == "Refitted: BPRS total."
    curve = scales.last_fits(chart.drug, "bprs")[1].report["curve"]
    assert curve["estimate"][0] - curve["estimate"][-1] == pytest.approx(14, abs=5)
    assert "Score (points)" in signed_in(cast.curator).get("/drugs/clozapine/outcomes/").text


def test_a_curator_gives_a_scale_a_virtual_drug_and_takes_it_away(cast):
    drug = planted_pool(cast, 60, 140)
    set_model(cast, drug, VIRTUAL)
    drain()
    fit = scales.last_fits(drug, "response")[0]
    assert "virtual" in parse_model(fit.model_toml).fixed
    assert fit.report["against_level"]
    with pytest.raises(Refusal, match="meanwhile"):
        set_model(cast, drug, "")
    set_model(cast, drug, VIRTUAL.replace("CONC +", "CONC * 70 / WT +"), scales.own_model(drug, "response").pk)
    drain()
    assert not scales.last_fits(drug, "response")[0].report["against_level"]
    set_model(cast, drug, "", scales.own_model(drug, "response").pk)
    drain()
    assert not scales.last_fits(drug, "response")[0].report["own"]
    offered = signed_in(cast.curator).get("/curate/drugs/olanzapine/outcomes/response/model/").context["form"].initial
    assert parse_model(offered["model_toml"]).fixed["gamma"].value == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (VIRTUAL.replace("DAYS", "WEEKS"), "WEEKS is no column"),
        (VIRTUAL.replace("CONC", "DOSE"), "must read CONC"),
        ('family = "loglinear"', "this scale needs"),
        ("[", "not valid TOML"),
    ],
)
def test_a_model_that_does_not_fit_the_scale_is_refused(cast, text, words):
    with pytest.raises(ValidationError, match=words):
        set_model(cast, cast.drug("olanzapine"), text)


def test_the_schedule_is_the_drug_s_own(cast):
    chart = cast.patient(SMOKER=0, WT=70).arrives("olanzapine", 0, 10)
    scales.start_due_refits()
    assert waiting() == []
    outcome(chart)
    for _ in range(2):
        scales.start_due_refits()
        drain()
    assert Job.objects.count() == 1
    Job.objects.update(created_at=F("created_at") - chart.drug.refit_every - timedelta(seconds=1))
    scales.start_due_refits()
    assert len(waiting(scales.REFIT)) == 1
