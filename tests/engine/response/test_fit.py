import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import norm

from farm.engine.families import fit
from farm.engine.model_file import parse_model, write_model
from farm.engine.response import search
from tests.engine.response.cast import BINARY, SCORE, VIRTUAL, changed, design, drawn, minus2ll, model

DATA = drawn(model(BINARY), design(60, 8))
SPARSE = drawn(model(BINARY), design(60, 1))


def textbook(keys, **changes):
    return model(keys, safeguards=False, **changes)


def values(result):
    return {path: one.estimate for path, one in result.estimates.items()}


@pytest.mark.parametrize("given", [textbook(BINARY), textbook(SCORE), textbook(BINARY, **VIRTUAL)])
def test_estimates_and_errors_are_those_of_the_brute_force_likelihood(given):
    data = drawn(given, design(40, 6))
    found = fit(given, data)
    best, errors = np.array([[one.estimate, one.se] for one in found.estimates.values()]).T

    def at(step):
        return minus2ll(given.with_values(dict(zip(found.estimates, best + step * errors, strict=True))), data, 161)

    steps = 0.01 * np.eye(len(best))
    hessian = np.array([[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]) / 4e-4
    assert found.converged
    assert found.minus2ll == pytest.approx(at(0), abs=0.005)
    assert [(at(step) - at(-step)) / 0.02 for step in steps] == pytest.approx([0] * len(best), abs=0.03)
    assert np.sqrt(np.linalg.inv(hessian / 2).diagonal()) == pytest.approx(1, abs=0.02)


def test_a_variance_of_zero_gives_logistic_regression():
    logistic = sm.Logit(DATA.columns["DV"], sm.add_constant(np.log(DATA.columns["CONC"]))).fit(disp=0)
    pooled = fit(textbook(BINARY, variances={"C50": 0}), DATA)
    assert pooled.minus2ll == pytest.approx(-2 * logistic.llf)
    assert pooled.estimates["fixed.gamma"].se == pytest.approx(logistic.bse[1], rel=1e-3)


def test_patients_who_are_all_alike_put_the_variance_on_its_boundary():
    data = changed(design(30, 6), CONC=np.tile([20, 50, 90, 120, 200, 400], 30), DV=np.tile([0, 1, 0, 1, 0, 1], 30))
    found = fit(textbook(BINARY), data)
    assert found.converged
    assert found.on_boundary == ["variances.patient.C50"]
    assert values(found) == pytest.approx(values(fit(textbook(BINARY, variances={"C50": 0}), data)), rel=1e-4)


def test_correlated_effects_of_a_score_are_recovered():
    truth = model(SCORE, variances={"C50": 0.25, "E0": 0.04}, covariances={"E0,C50": 0.05})
    start = model(SCORE, variances={"C50": 0.1, "E0": 0.1}, covariances={"E0,C50": 0})
    found = fit(start, drawn(truth, design(150, 6)))
    for path, value in truth.values.items():
        assert abs(found.estimates[path].estimate - value) < 3 * found.estimates[path].se


def test_far_starts_other_units_and_another_order_give_the_same_fit():
    expected = fit(model(BINARY), DATA).minus2ll
    far = model(BINARY, fixed={"c50": 1e5, "gamma": 10}, variances={"C50": 10})
    logs = model(BINARY, fixed={"c50": 0, "gamma": 0}, parameters={"C50": "exp(c50)", "GAMMA": "exp(gamma)"})
    shuffled = DATA.take(np.random.default_rng(1).permutation(len(DATA)))
    tiny = changed(DATA, CONC=DATA.columns["CONC"] * 1e-9)
    for given, data in [(far, DATA), (logs, DATA), (model(BINARY), shuffled), (model(BINARY), tiny)]:
        assert fit(given, data).minus2ll == pytest.approx(expected, abs=0.002)


def test_a_covariate_may_be_in_any_unit():
    given = textbook(BINARY, fixed={"b": 0}, parameters={"C50": "c50 * exp(b * SMOKER)"})
    plain, odd = (fit(given, changed(DATA, SMOKER=DATA.columns["SMOKER"] * unit)) for unit in (1, 1e6))
    assert odd.estimates["fixed.b"].high * 1e6 == pytest.approx(plain.estimates["fixed.b"].high, rel=1e-3)


def test_bounds_and_held_values():
    bounded = fit(textbook(BINARY, fixed={"c50": {"value": 50, "lower": 0, "upper": 70}}), DATA)
    held = fit(textbook(BINARY, fixed={"c50": {"value": 70, "hold": True}}), DATA)
    assert bounded.on_boundary == ["fixed.c50"]
    assert values(bounded) == pytest.approx(values(held), rel=1e-3)
    assert bounded.estimates["fixed.c50"].se is held.estimates["fixed.c50"].se is None
    assert values(fit(model(BINARY, hold=["variances.patient.C50"]), SPARSE))["variances.patient.C50"] == 0.25


def test_a_prior_is_weighed_against_the_data_and_left_out_of_minus2ll():
    given = textbook(BINARY, fixed={"gamma": {"value": 3, "prior_sd": 0.2}})
    found = fit(given, DATA)
    gamma = values(found)["fixed.gamma"]

    def posterior(value):
        return minus2ll(found.model.with_values({"fixed.gamma": value}), DATA) - 2 * norm.logpdf(value, 3, 0.2)

    assert posterior(gamma) < min(posterior(gamma - 0.01), posterior(gamma + 0.01))
    assert found.minus2ll == pytest.approx(minus2ll(found.model, DATA), abs=0.01)


def test_a_saved_fit_refits_to_itself_and_counts_nothing_twice():
    first = fit(model(BINARY, fixed={"gamma": {"value": 3, "prior_sd": 1}}), SPARSE)
    assert values(fit(parse_model(write_model(first.model)), SPARSE)) == pytest.approx(values(first), rel=1e-3)


def test_a_start_only_shortens_the_search():
    cold = fit(textbook(BINARY), DATA)
    warm = fit(textbook(BINARY), DATA, start=cold.model)
    wrong = fit(textbook(BINARY), DATA, start=model(BINARY, fixed={"c50": 1e-3, "gamma": -4}, variances={"C50": 0}))
    assert warm.optimiser["evaluations"] < cold.optimiser["evaluations"]
    assert values(warm) == pytest.approx(values(cold), rel=1e-3)
    assert values(wrong) == pytest.approx(values(cold), rel=1e-3)


@pytest.mark.parametrize("each", [1, 5])
def test_a_pilot_changes_no_result(each, monkeypatch):
    data = drawn(model(BINARY), design(500, each))
    whole = fit(model(BINARY), data)
    monkeypatch.setattr(search, "PILOT_PATIENTS", 100)
    assert values(fit(model(BINARY), data)) == pytest.approx(values(whole), rel=5e-3)


def test_no_outcome_at_no_exposure_tells_nothing_and_a_yes_needs_a_virtual_drug():
    unexposed = np.arange(len(DATA)) % 8 == 0
    quiet = changed(DATA, CONC=DATA.columns["CONC"] * ~unexposed, DV=DATA.columns["DV"] * ~unexposed)
    placebo = changed(quiet, DV=DATA.columns["DV"])
    expected = values(fit(model(BINARY), DATA.take(~unexposed)))
    assert values(fit(model(BINARY), quiet)) == pytest.approx(expected, rel=1e-3)
    assert "rules out at an exposure of 0" in fit(model(BINARY), placebo).notes[0]
    found = fit(model(BINARY, **VIRTUAL), placebo)
    assert (found.converged, found.observations) == (True, len(DATA))


def test_a_score_at_no_exposure_is_its_baseline():
    data = design(40, 5)
    data = drawn(model(SCORE), changed(data, CONC=data.columns["CONC"] * (data.columns["TIME"] > 0)))
    found = fit(model(SCORE), data)
    assert found.converged
    assert found.minus2ll == pytest.approx(minus2ll(found.model, data), abs=0.005)


def test_a_steep_score_with_few_outcomes_converges():
    truth = model(SCORE, fixed={"gamma": 5}, residual={"additive": 1.5})
    assert all(fit(truth, drawn(truth, design(60, 2, seed), seed)).converged for seed in (101, 106))
