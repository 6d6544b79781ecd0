import pytest

from farm.engine.errors import ModelError
from farm.engine.model_file import MAX_CHARACTERS, parse_model, write_model

START = 'family = "loglinear"\n'
TERMS = 'terms = { dose = "log(DOSE / 300)", smoker = "smoker", male = "MALE" }\n'
PRIOR = """
fixed = { intercept = { value = 6.1, prior_sd = 0.2 }, dose = { value = 1, hold = true }, smoker = 0, male = -0.2 }
residual = { log = 0.25 }
random.patient = { variances = { smoker = 0.0, intercept = 0.2 }, covariances = { "intercept,smoker" = 0.0 } }
"""
FOUR = "random.patient.variances = { intercept = 1, dose = 1, smoker = 1, male = 1 }\n"
RING = '{ "intercept,dose" = 0, "dose,smoker" = 0, "smoker,male" = 0, "male,intercept" = 0 }'


def test_a_model_round_trips_with_its_order_and_its_zeros():
    model = parse_model(START + TERMS + PRIOR)
    again = parse_model(write_model(model))
    assert again == model
    assert again.random.patient.names == ["smoker", "intercept"]
    assert again.fixed["smoker"].value == 0


def test_the_defaults_are_reml_with_safeguards():
    model = parse_model(START + TERMS)
    assert (model.method, model.safeguards, model.columns) == ("reml", True, {"DOSE", "SMOKER", "MALE"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("safeguard = false", "safeguard: unknown key"),
        ("fixed.dose = { value = 1, held = true }", "held: unknown key"),
        ("residual.additive = 1", "additive: unknown key"),
        ('method = "focei"', "method"),
        ("fixed.weight = 1", "fixed.weight: no term"),
        ("fixed.dose = nan", "finite"),
        ("fixed.dose = [1, 2]", "no classes"),
        ("fixed.dose = { value = 1, upper = 0.5 }", "above its upper bound"),
        ("fixed.dose = { value = 1, prior_sd = 0 }", "prior_sd"),
        ("residual.log = 0", "residual.log"),
        ("random.patient.variances.weight = 1", "weight: no term"),
        ("random.patient.variances.dose = -1", "negative"),
        ("random.site.variances.dose = 1", "only the intercept"),
        ("random.occasion.variances.intercept = 1", "random.occasion"),
        (FOUR + 'random.patient.covariances = { "dose,male" = 2 }', "correlation"),
        (FOUR + 'random.patient.covariances = { "dose,weight" = 0 }', "must name two effects"),
        (FOUR + 'random.patient.covariances = { "dose,male" = 0, "male,dose" = 0 }', "given twice"),
        (FOUR + f"random.patient.covariances = {RING}", "ring"),
        ("fixed = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * MAX_CHARACTERS, "characters at most"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_refused_by_name(text, message):
    with pytest.raises(ModelError, match=message):
        parse_model(START + TERMS + text)


@pytest.mark.parametrize("term", ['intercept = "WT"', '"a.b" = "WT"', 'level = "log(dv)"', 'run = "print(1)"'])
def test_an_unusable_term_is_refused(term):
    with pytest.raises(ModelError, match="terms"):
        parse_model(f"{START}terms.{term}")


@pytest.mark.parametrize("text", ["", 'family = "linear"', "family = [1]"])
def test_the_family_must_be_known(text):
    with pytest.raises(ModelError, match="family: must be one of"):
        parse_model(text)
