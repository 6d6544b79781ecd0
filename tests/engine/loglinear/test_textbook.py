import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from statsmodels.tools.numdiff import approx_hess

from tests.engine.loglinear import dense
from tests.engine.loglinear.simulated import (
    INTERCEPT,
    SITE,
    SLOPE,
    TERMS,
    TRUTH,
    fit,
    quinidine,
    textbook,
    trial,
    values,
)

THREE = {"intercept": 0.1, "dose": 0.1, "smoker": 0.1}
STAR = {"intercept,dose": 0.0, "intercept,smoker": 0.0}
STRUCTURES = {
    "intercept": INTERCEPT,
    "sites": INTERCEPT | SITE,
    "sites alone": SITE,
    "slope and sites": SLOPE | SITE,
    "slope alone": {"patient": {"variances": {"smoker": 0.1}}},
    "independent slopes": {"patient": {"variances": THREE}},
    "one pair held at zero": {"patient": {"variances": THREE, "covariances": STAR}},
    "every pair": {"patient": {"variances": THREE, "covariances": STAR | {"smoker,dose": 0.0}}} | SITE,
}
TABLE = trial(1, patients=45, levels=230, slope_sd=0.35, dose_sd=0.3, site_sd=0.3)


def variances_of(result):
    return {path: value for path, value in values(result).items() if not path.startswith("fixed")}


def test_quinidine_agrees_with_lme4():
    terms = {"dose": "log(DOSE)", "protein": "log(AAG)", "kidneys": "CLCR_GE50", "hours": "TAD"}
    result = fit(textbook(terms=terms), quinidine())
    lme4 = [
        (-3.771749, 0.645177),
        (0.697011, 0.098332),
        (0.613842, 0.088384),
        (-0.084483, 0.065945),
        (-0.010164, 0.008363),
    ]
    found = [result.estimates[f"fixed.{name}"] for name in ["intercept", *terms]]
    assert np.array([(one.estimate, one.se) for one in found]) == pytest.approx(np.array(lme4), abs=1e-5)
    assert (result.converged, result.patients, result.observations) == (True, 97, 194)
    assert result.minus2ll == pytest.approx(159.521648, abs=1e-5)
    assert list(variances_of(result).values()) == pytest.approx([0.056806, 0.285365], abs=1e-5)
    assert result.individuals.modes[:3, 0] == pytest.approx([0.035836, 0.129992, 0.102434], abs=1e-5)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_fit_is_the_optimum_of_the_dense_likelihood(structure, method):
    result = fit(textbook(random=STRUCTURES[structure], method=method), TABLE)
    best, found = variances_of(result), [result.estimates[f"fixed.{name}"] for name in dense.NAMES]
    estimates, errors = dense.least_squares(TABLE, best)
    assert result.converged
    assert not result.on_boundary
    assert result.minus2ll == pytest.approx(dense.minus2ll(TABLE, best, method), abs=1e-7)
    assert [one.estimate for one in found] == pytest.approx(estimates, abs=1e-9)
    assert [one.se for one in found] == pytest.approx(np.sqrt(errors.diagonal()), abs=1e-9)
    for path in best:
        for side in (-0.01, 0.01):
            assert (
                dense.minus2ll(TABLE, best | {path: best[path] + side * result.estimates[path].se}, method)
                > result.minus2ll
            )


def test_standard_errors_of_variances_follow_the_curvature():
    result = fit(textbook(random=SLOPE | SITE), TABLE)
    best = variances_of(result)
    hessian = approx_hess(
        np.array([*best.values()]), lambda x: dense.minus2ll(TABLE, dict(zip(best, x, strict=True)), "reml")
    )
    assert [result.estimates[path].se for path in best] == pytest.approx(
        np.sqrt(np.diag(2 * np.linalg.inv(hessian))), rel=2e-3
    )
    assert 0 < result.estimates["variances.site.intercept"].low < best["variances.site.intercept"]


def test_a_slope_agrees_with_statsmodels():
    x = dense.design(TABLE)
    theirs = sm.MixedLM(np.log(TABLE.DV.to_numpy()), x, TABLE.ID, x[:, [0, 2]]).fit(gtol=1e-9)
    ours = fit(textbook(random=SLOPE), TABLE)
    assert ours.minus2ll == pytest.approx(-2 * theirs.llf, abs=1e-6)
    assert ours.individuals.modes == pytest.approx(np.array([*theirs.random_effects.values()]), abs=1e-4)
    sds = [np.sqrt(np.diag(own)) for own in theirs.random_effects_cov.values()]
    assert ours.individuals.sds == pytest.approx(np.array(sds), abs=1e-4)


def test_site_effects_and_their_errors_solve_the_mixed_model_equations():
    result = fit(textbook(random=INTERCEPT | SITE), TABLE)
    found, x = values(result), dense.design(TABLE)
    inverse = np.linalg.inv(dense.covariance(TABLE, found))
    projection = inverse - inverse @ x @ dense.least_squares(TABLE, found)[1] @ x.T @ inverse
    variance = found["variances.site.intercept"]
    for name, site in result.sites.items():
        member = variance * (TABLE.SITE.to_numpy() == int(name))
        assert site["intercept"].estimate == pytest.approx(member @ projection @ np.log(TABLE.DV), abs=1e-8)
        assert site["intercept"].se ** 2 == pytest.approx(variance - member @ projection @ member, rel=1e-5)
    assert len(result.sites) == 5


def test_many_tiles_and_sites_recover_the_truth():
    result = fit(textbook(random=SLOPE | SITE), trial(2, patients=30_000, levels=130_000, sites=150, slope_sd=0.2))
    truth = {f"fixed.{name}": value for name, value in TRUTH.items()} | {"residual.log": 0.25}
    truth |= {"variances.patient.intercept": 0.45**2, "variances.patient.smoker": 0.04}
    truth |= {"covariances.patient.intercept,smoker": -0.6 * 0.45 * 0.2, "variances.site.intercept": 0.15**2}
    assert result.converged
    for path, estimate in result.estimates.items():
        assert abs(estimate.estimate - truth[path]) < 3.5 * estimate.se


def test_zero_variances_give_least_squares_and_are_marked():
    table = trial(6, patient_sd=0, site_sd=0)
    result = fit(textbook(random=INTERCEPT | SITE), table)
    plain = sm.OLS(np.log(table.DV.to_numpy()), dense.design(table)).fit()
    assert result.converged
    assert result.on_boundary == ["variances.patient.intercept", "variances.site.intercept"]
    assert dense.coefficients(values(result)) == pytest.approx(plain.params, abs=1e-9)
    assert result.estimates["variances.patient.intercept"].se is None
    assert not result.individuals.modes.any()


@pytest.mark.parametrize("seed", range(12))
def test_a_variance_is_zero_only_where_zero_is_the_optimum(seed):
    table = trial(seed, patients=40, levels=120, patient_sd=0.04, site_sd=0)
    result = fit(textbook(), table)

    def criterion(x):
        return dense.minus2ll(table, {"variances.patient.intercept": x[0] / 100, "residual.log": x[1]}, "reml")

    best = minimize(criterion, [1, 0.25], bounds=[(0, 9), (0.1, 1)], tol=1e-12)
    assert result.minus2ll <= best.fun + 1e-5
    assert bool(result.on_boundary) == (best.x[0] == 0)


def test_a_correlation_of_one_is_marked():
    result = fit(textbook(random=SLOPE), trial(0))
    found = values(result)
    bound = found["variances.patient.intercept"] * found["variances.patient.smoker"]
    assert found["covariances.patient.intercept,smoker"] ** 2 == pytest.approx(bound)
    assert result.on_boundary == ["covariances.patient.intercept,smoker"]


def test_the_order_of_rows_is_irrelevant():
    model = textbook(random=SLOPE | SITE)
    assert values(fit(model, TABLE.sample(frac=1, random_state=0))) == pytest.approx(
        values(fit(model, TABLE)), rel=1e-6
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 2020), (1e3, 1e7)])
def test_the_units_of_a_covariate_are_irrelevant(scale, shift):
    plain = fit(textbook(random=SLOPE), TABLE)
    odd = fit(textbook(random=SLOPE), TABLE.assign(SMOKER=TABLE.SMOKER * scale + shift))
    assert odd.converged
    assert odd.estimates["fixed.smoker"].se * scale == pytest.approx(plain.estimates["fixed.smoker"].se, rel=1e-5)
    for path, power in (("fixed.smoker", 1), ("variances.patient.smoker", 2), ("residual.log", 0)):
        assert values(odd)[path] * scale**power == pytest.approx(values(plain)[path], rel=1e-4)


def test_the_method_none_keeps_the_values_and_estimates_the_patients():
    random = {"patient": {"variances": {"smoker": 0.1, "intercept": 0.3}, "covariances": {"smoker,intercept": -0.05}}}
    model = textbook(method="none", fixed=TRUTH, random=random | SITE, residual={"log": 0.3})
    result = fit(model, TABLE)
    found, x = values(result), dense.design(TABLE)
    pulls = np.linalg.solve(dense.covariance(TABLE, found), np.log(TABLE.DV) - x @ dense.coefficients(found))
    first = dense.patient_covariance(found) @ x.T @ (pulls * (TABLE.ID == 0))
    assert result.model == model
    assert found["covariances.patient.smoker,intercept"] == pytest.approx(-0.05)
    assert result.minus2ll == pytest.approx(dense.minus2ll(TABLE, found, "none"))
    assert result.individuals.modes[0] == pytest.approx(first[[2, 0]])


@pytest.mark.parametrize(("name", "value"), [("dose", 0.8), ("intercept", 6.4)])
def test_a_held_value_stays_and_the_rest_are_best_given_it(name, value):
    result = fit(textbook(method="ml", fixed={name: {"value": value, "hold": True}}), TABLE)
    found = values(result)
    assert (found[f"fixed.{name}"], result.estimates[f"fixed.{name}"].se) == (value, None)
    assert result.minus2ll == pytest.approx(dense.minus2ll(TABLE, found, "none"))
    for path in found.keys() - {f"fixed.{name}"}:
        for side in (-1e-3, 1e-3):
            assert dense.minus2ll(TABLE, found | {path: found[path] + side}, "none") > result.minus2ll


def test_a_bound_binds_only_when_passed():
    free, held = fit(textbook(), TABLE), fit(textbook(fixed={"dose": {"value": 0.7, "hold": True}}), TABLE)
    tight = fit(textbook(fixed={"dose": {"value": 0.5, "upper": 0.7}}), TABLE)
    assert values(tight) == pytest.approx(values(held))
    assert tight.on_boundary == ["fixed.dose"]
    assert values(fit(textbook(fixed={"dose": {"value": 1, "lower": 0, "upper": 2}}), TABLE)) == values(free)


def test_a_bound_is_let_go_when_another_makes_it_needless():
    free = values(fit(textbook(), TABLE))
    lowest, highest = free["fixed.intercept"] + 0.01, free["fixed.male"] - 0.5
    fixed = {"intercept": {"value": 9, "lower": lowest}, "male": {"value": -9, "upper": highest}}
    result = fit(textbook(fixed=fixed), TABLE)
    assert result.on_boundary == ["fixed.male"]
    assert values(result)["fixed.intercept"] > lowest


def test_priors_are_integrated_over_under_reml():
    means, sds = np.array([6.5, 0.7, 0.0, 0.0]), np.array([0.1, 0.05, 0.3, 1.0])
    fixed = {name: {"value": mean, "prior_sd": sd} for name, mean, sd in zip(dense.NAMES, means, sds, strict=True)}
    result = fit(textbook(fixed=fixed), TABLE)
    x, y = dense.design(TABLE), np.log(TABLE.DV.to_numpy())
    whole = dense.covariance(TABLE, values(result)) + x * sds**2 @ x.T
    assert result.minus2ll == pytest.approx(-2 * multivariate_normal(x @ means, whole).logpdf(y))
    assert dense.coefficients(values(result)) == pytest.approx(
        means + sds**2 * (x.T @ np.linalg.solve(whole, y - x @ means))
    )


@pytest.mark.parametrize(("formula", "sign"), [("log(DOSE)", 1), ("log10(DOSE)", 1), ("log(DOSE)", -1)])
def test_a_dose_factor_undoes_its_effect(formula, sign):
    plain = values(fit(textbook(), TABLE))
    result = fit(textbook(terms=TERMS | {"dose": formula}), TABLE.assign(DOSE=TABLE.DOSE**sign))
    percent, factor = result.effects["smoker"].percent, result.effects["smoker"].dose_factor
    assert percent.estimate == pytest.approx(100 * np.expm1(plain["fixed.smoker"]))
    assert percent.low == pytest.approx(100 * np.expm1(result.estimates["fixed.smoker"].low))
    assert factor.estimate == pytest.approx(np.exp(-sign * plain["fixed.smoker"] / plain["fixed.dose"]))
    assert factor.low < factor.estimate < factor.high


def test_intervals_cover_the_truth_at_their_rate():
    covered = []
    for seed in range(150):
        result = fit(textbook(), trial(seed, patients=1100, levels=3000, site_sd=0))
        intervals = [
            result.effects["smoker"].dose_factor,
            *map(result.estimates.get, ("variances.patient.intercept", "residual.log")),
        ]
        covered.append(
            [one.low < truth < one.high for one, truth in zip(intervals, (np.exp(0.4), 0.45**2, 0.25), strict=True)]
        )
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.045)


def test_without_a_dose_term_there_is_no_dose_factor():
    assert fit(textbook(terms={"smoker": "SMOKER"}), TABLE).effects["smoker"].dose_factor is None
