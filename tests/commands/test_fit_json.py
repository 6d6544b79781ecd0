import json

import numpy as np

from farm.commands.files import show_json
from farm.commands.fit_json import fit_as_json
from farm.commands.reports import fit_report
from farm.engine.model_file import parse_model
from farm.engine.results import Effect, Estimate, Fit, Individuals
from tests.commands.models import COMPARTMENTAL

FIT = Fit(
    model=parse_model(COMPARTMENTAL),
    converged=np.True_,
    patients=np.int64(2),
    observations=4,
    minus2ll=np.float64("nan"),
    estimates={
        "fixed.cl": (Estimate(5, 1, 3, 7), Estimate(20)),
        "variances.patient.CL": Estimate(0.0),
        "covariances.patient.CL,V": Estimate(0.01, 0.5, -1, np.inf),
        "residual.log": Estimate(0.25, 0.1, 0.1, 0.4),
        "mixture": (Estimate(0.75), Estimate(0.25)),
    },
    individuals=Individuals(["007", "7"], ["CL"], np.array([[0.5], [-0.5]]), None, np.array([[1, 0], [0.25, 0.75]])),
    fit_seconds=0.1,
    optimiser={"gradient": np.zeros(2)},
    effects={"smoker": Effect(Estimate(-30), Estimate(1.5)), "male": Effect(Estimate(5), None)},
    on_boundary=["variances.patient.CL"],
    suspect_sites=["Bern\x1b"],
)


def test_the_shape_of_the_json(capsys):
    show_json(fit_as_json(FIT))
    result = json.loads(capsys.readouterr().out)
    assert result["converged"] is True
    assert result["minus2ll"] is None
    assert result["fixed"] == {"cl": {"estimate": [5, 20], "se": [1, None], "low": [3, None], "high": [7, None]}}
    assert (result["variances"], result["residual"]) == ({"patient": {"CL": 0}}, {"log": 0.25})
    assert result["mixture"] == [0.75, 0.25]
    assert result["intervals"]["covariances"]["patient"]["CL,V"] == {
        "estimate": 0.01,
        "se": 0.5,
        "low": -1,
        "high": None,
    }
    assert result["effects"] == {"smoker": {"percent": -30, "dose_factor": 1.5}, "male": {"percent": 5}}
    assert result["individuals"]["7"] == {"CL": -0.5, "class_probabilities": [0.25, 0.75]}
    assert result["optimiser"] == {"gradient": [0, 0]}


def test_the_report_shows_classes_boundaries_and_suspect_sites():
    lines = [" ".join(line.split()) for line in fit_report(FIT).splitlines()]
    assert {"cl class 2 20 - -", "patient: CL 0 - - on its boundary", "class 1 0.75 - -"} <= set(lines)
    assert "- Sites left out as suspect: Bern\\x1b." in lines
