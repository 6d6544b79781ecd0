import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import bernoulli, multivariate_normal

from farm.engine.families import fit
from farm.engine.response.likelihood import Likelihood
from farm.engine.response.rows import outcomes
from farm.engine.response.space import Space
from tests.engine.response.cast import BINARY, SCORE, VIRTUAL, design, drawn, mean, minus2ll, model

THREE = {"variances": {"E0": 9, "C50": 0.25, "EMAX": 0.05}, "covariances": {"E0,C50": 0.5, "E0,EMAX": 0.2}}
# Each with the points along an axis that brute force needs, and the error allowed for 12 patients.
MODELS = {
    "binary": (model(BINARY), 401, 0.002),
    "almost a step": (model(BINARY, fixed={"gamma": 25}), 2001, 0.002),
    "virtual drug": (model(BINARY, **VIRTUAL), 401, 0.002),
    "logit": (model(BINARY, parameters={"LOGIT": "SMOKER"}, variances={"LOGIT": 2}), 401, 0.002),
    "two effects": (model(BINARY, variances={"C50": 0.25, "GAMMA": 0.1}, covariances={"C50,GAMMA": 0.05}), 101, 0.01),
    "score": (model(SCORE), 801, 0.002),
    "two peaks": (model(SCORE, fixed={"gamma": 8}, residual={"additive": 1.5}), 4001, 0.002),
    "baseline": (model(SCORE, variances={"C50": 0.25, "E0": 0.04}, covariances={"E0,C50": -0.05}), 151, 0.01),
    "three effects": (model(SCORE, **THREE, additive_effects=["E0"]), 37, 0.03),
}


@pytest.mark.parametrize(("truth", "points", "allowed"), MODELS.values(), ids=MODELS)
def test_quadrature_equals_brute_force(truth, points, allowed):
    data = drawn(truth, design(12, 3))
    found = fit(truth.model_copy(update={"method": "none"}), data)
    assert found.minus2ll == pytest.approx(minus2ll(truth, data, points), abs=allowed)
    assert found.model.values == truth.values


@pytest.mark.parametrize("method", ["quadrature", "laplace"])
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_that_of_the_rule_in_use(name, method):
    truth = MODELS[name][0].model_copy(update={"method": method})
    rows = outcomes(truth, drawn(truth, design(12, 3)))
    likelihood = Likelihood(Space(truth, rows), rows)
    point = likelihood.space.point({})
    likelihood.refine(point)
    differences = [(likelihood(point + s)[0] - likelihood(point - s)[0]) / 2e-5 for s in 1e-5 * np.eye(len(point))]
    assert likelihood(point)[1] == pytest.approx(differences, rel=1e-3, abs=1e-3)


def test_laplace_and_the_mode_equal_their_definitions():
    truth = model(BINARY, method="laplace")
    data = drawn(truth, design(1, 6))

    def fall(effect):
        chance = mean(truth, data.columns, {"C50": effect})
        return -bernoulli.logpmf(data.columns["DV"], chance).sum() + effect**2 / (2 * 0.25)

    mode = minimize_scalar(fall).x
    curvature = (fall(mode + 1e-3) - 2 * fall(mode) + fall(mode - 1e-3)) / 1e-6
    found = fit(model(BINARY, method="laplace", safeguards=False, hold=list(truth.values)), data)
    assert found.minus2ll == pytest.approx(2 * fall(mode) + np.log(0.25 * curvature), abs=1e-5)
    assert found.individuals.modes[0, 0] == pytest.approx(mode, abs=1e-6)
    assert found.individuals.sds[0, 0] == pytest.approx(curvature**-0.5, rel=1e-4)


def test_an_added_baseline_is_a_multivariate_normal():
    truth = model(SCORE, variances={"E0": 16}, additive_effects=["E0"], method="none")
    data = drawn(truth, design(20, 4))
    errors = (data.columns["DV"] - mean(truth, data.columns, {})).reshape(20, 4)
    assert fit(truth, data).minus2ll == pytest.approx(
        -2 * multivariate_normal(cov=9 * np.eye(4) + 16).logpdf(errors).sum()
    )
