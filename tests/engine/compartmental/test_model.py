import pytest

from farm.engine.compartmental.family import FAMILY
from farm.engine.errors import ModelError
from farm.engine.model_file import parse_model
from farm.engine.regimen import Regimen
from tests.engine.compartmental.cast import VANCOMYCIN, changed, level, model, table

VALID = 'parameters = { CL = "cl", V = "10" }', "fixed.cl = 1", "residual.log = 0.2"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("methd = 1", "methd"),
        ('method = "saem"', "method"),
        ('parameters = { CL = "cl" }', "V is required"),
        ('parameters = { CL = "cl", V = "1", VMAX = "1" }', "VMAX"),
        ('parameters = { CL = "cl", V = "1", Q = "1", K21 = "1" }', "second compartment"),
        ('parameters = { CL = "cl * AMT", V = "1" }', "AMT"),
        ('parameters = { CL = "CL", V = "1" }', "no parameter uses cl"),
        ("fixed.cl = [1, 2]", "fixed.cl"),
        ("residual.log = 0", "above 0"),
        ("residual.additive = 1", "log alone"),
        ("random.patient.variances.KA = 0.1", "KA"),
        ("mixture = [0.5, 0.6]", "add up to 1"),
        ('hold = ["residual.additive"]', "residual.additive"),
    ],
)
def test_a_bad_model_is_refused_by_name(line, named):
    others = [other for other in VALID if other.split(" = ")[0] != line.split(" = ")[0]]
    with pytest.raises(ModelError, match=named):
        parse_model("\n".join(['family = "compartmental"', line, *others]))


GOTI = model({"CL": "4.5 * (min(CRCL, 150) / 120) ** 0.8", "V": "58.4 * WT / 70", "V2": "38.4", "Q": "6.5"})
XUAN = model({"CL": "0.047 * CRCL", "V": "0.28 * WT", "K12": "0.092", "K21": "0.071"})
ANDREWS = model({"CL": "23", "V": "692", "V2": "5340", "Q": "11.6", "KA": "3.58", "LAG": "0.38"}, scale=1000)
ANTIGNAC = model(
    {"CL": "1.81 * (1 + POD**2.54 / (POD**2.54 + 3.81**2.54))", "V": "98.4", "F": "0.137", "KA": "4.5"}, scale=1000
)
VOLLER = model({"CL": "0.00909", "V": "2.38", "F": "0.594", "KA": "50"})
THOMSON = changed(VANCOMYCIN, random={})


@pytest.mark.parametrize(
    ("published", "covariates", "regimen", "measure", "expected"),
    [
        (THOMSON, {"CRCL": 90}, Regimen((1000,), (0,), 12, 1), "trough", "12.86"),
        (THOMSON, {"CRCL": 90}, Regimen((1000,), (0,), 12, 1), "auc24", "488"),
        (GOTI, {"CRCL": 90}, Regimen((1000,), (0,), 12, 1), "trough", "17.57"),
        (GOTI, {"CRCL": 90}, Regimen((1000,), (0,), 12, 1), "auc24", "559"),
        (XUAN, {"CRCL": 92}, Regimen((490,), (0,), 24, 1), "peak", "22.50"),
        (XUAN, {"CRCL": 92}, Regimen((490,), (0,), 24, 1), "trough", "1.06"),
        (ANDREWS, {}, Regimen((3, 3), (8, 20)), "trough", "9.09"),
        (ANTIGNAC, {"POD": 30}, Regimen((3, 3), (8, 20)), "trough", "7.61"),
        (VOLLER, {}, Regimen((54,), (0,), 24_000, 0.01), "peak", "22.7"),
    ],
)
def test_published_models_give_their_typical_patients_levels(published, covariates, regimen, measure, expected):
    posterior = FAMILY.posterior(published, table(level(0, WT=70, **covariates)))
    found = posterior.forecast([regimen], measure).quantile(0.5)[0]
    assert f"{found:.{len(expected.partition('.')[2])}f}" == expected
