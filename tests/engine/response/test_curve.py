import json
from contextlib import suppress

import numpy as np
import pytest

from farm.engine.errors import ModelError, NotIdentifiable
from farm.engine.families import fit
from farm.engine.model_file import parse_model, write_model
from farm.engine.response.model import default_model
from tests.engine.response.cast import BINARY, SCORE, changed, design, drawn, grid, mean, model

YES_NO = default_model("binary", typical_exposure=150)


def average(truth, exposure, smoker=0):
    effects, weights = grid(truth, 61)
    return mean(truth, {"CONC": np.array(exposure)[:, None], "SMOKER": smoker}, effects) @ weights


def sloped(gamma):
    return model(BINARY, fixed={"gamma": gamma}, parameters={"LOGIT": "-0.5"}, variances={"LOGIT": 1.5})


def test_the_curve_averages_over_patient_effects_and_covariates():
    truth = model(BINARY, parameters={"C50": "c50 * exp(SMOKER)"}, variances={"C50": 0.5, "GAMMA": 0.1}, method="none")
    data = drawn(truth, design(50, 2))
    curve, smokers = fit(truth, data).details["curve"], data.columns["SMOKER"].mean()
    expected = smokers * average(truth, curve["exposure"], 1) + (1 - smokers) * average(truth, curve["exposure"], 0)
    assert curve["estimate"] == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("gamma", [0, 1.5])
def test_the_default_band_covers_a_flat_and_a_rising_outcome(gamma):
    covered = np.zeros((30, 40))
    for seed in range(30):
        # One flat study in 40 falls significantly by chance. It counts as a miss.
        with suppress(NotIdentifiable):
            curve = fit(YES_NO, drawn(sloped(gamma), design(50, 2, seed), seed)).details["curve"]
            truth = average(sloped(gamma), curve["exposure"])
            covered[seed] = (curve["low"] < truth) & (truth < curve["high"])
    assert 0.88 < covered.mean() < 1


def test_a_yes_that_falls_with_exposure_is_not_drawn():
    with pytest.raises(NotIdentifiable, match="falls with exposure"):
        fit(YES_NO, drawn(sloped(-1), design(60, 3)))


@pytest.mark.parametrize("score_range", [(0, 60), None])
@pytest.mark.parametrize("emax", [-18, 0, 18])
def test_the_default_score_follows_a_fall_a_rise_or_neither(emax, score_range):
    truth = model(SCORE, fixed={"emax": emax}, variances={"C50": 0.2, "E0": 0.02})
    given = parse_model(write_model(default_model("score", typical_exposure=150, score_range=score_range)))
    found = fit(given, drawn(truth, design(200, 3)))
    assert found.converged
    assert found.details["curve"]["estimate"] == pytest.approx(
        average(truth, found.details["curve"]["exposure"]), abs=1.2
    )


def test_the_default_counts_a_yes_on_no_drug():
    data = drawn(sloped(1), design(60, 3))
    found = fit(YES_NO, changed(data, CONC=data.columns["CONC"] * (data.columns["TIME"] > 0)))
    assert (found.converged, found.observations) == (True, 180)


@pytest.mark.parametrize(("patients", "each"), [(8, 12), (25, 1), (14, 6), (300, 2)])
def test_no_single_patient_shows(patients, each):
    data = drawn(sloped(1), design(patients, each))
    details = json.loads(json.dumps(fit(YES_NO, data).details, allow_nan=False))
    bins, exposure = details["bins"], details["curve"]["exposure"]
    assert len(exposure) == 40
    assert [exposure[0], exposure[-1]] == pytest.approx(np.quantile(data.columns["CONC"], [0.02, 0.98]), rel=0.05)
    assert not np.isin(data.columns["CONC"], exposure + bins["exposure"]).any()
    assert all(count >= 10 for count in bins["patients"])
    assert bool(bins["mean"]) == (patients >= 10)


def test_bins_hold_the_observed_means():
    data = changed(design(30, 2), CONC=np.tile([50, 200], 30), DV=np.arange(60) % 6 > 2)
    assert fit(YES_NO, data).details["bins"] == {"exposure": [50, 200], "mean": [1 / 3, 2 / 3], "patients": [30, 30]}


@pytest.mark.parametrize("given", [{"typical_exposure": 0}, {"typical_exposure": 1, "score_range": (5, 5)}])
def test_a_default_needs_a_scale(given):
    with pytest.raises(ModelError):
        default_model("score", **given)
