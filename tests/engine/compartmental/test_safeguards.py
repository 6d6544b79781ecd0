"""The safeguards of a fit."""

import numpy as np
import pytest

from farm.engine.compartmental.family import FAMILY
from farm.engine.compartmental.model import with_values
from farm.engine.dataset import Dataset
from farm.engine.families import fit
from farm.engine.model_file import parse_model, write_model
from tests.engine.compartmental.cast import (
    SIMPLE,
    VANCOMYCIN,
    changed,
    dose,
    frame_of,
    level,
    simulated,
    single_dose,
    table,
)

GUARDED = changed(SIMPLE, safeguards=True)
WITH_SITES = changed(GUARDED, random={"patient": SIMPLE.random.patient, "site": {"variances": {"CL": 0.04}}})


def troughs(patient):
    covariates = {"WT": 50 + patient * 7 % 50, "CRCL": 30 + patient * 37 % 100}
    return [dose(0, 1000, RATE=1000, II=12, ADDL=9, **covariates), level(47.5), level(95.5)]


def at_sites(count):
    return lambda patient: [row | {"SITE": f"site {patient % count}"} for row in single_dose(patient)]


@pytest.mark.parametrize("seed", range(4))
def test_ten_patients_move_clearance_and_leave_what_troughs_cannot_tell(seed):
    result = fit(VANCOMYCIN, simulated(with_values(VANCOMYCIN, {"fixed.cl": 2.0}), 10, troughs, seed))
    moved = {path: value / VANCOMYCIN.values[path] for path, value in result.model.values.items()}
    assert result.converged
    assert moved["fixed.cl"] < 0.87
    for path in ("fixed.q", "variances.patient.V", "variances.patient.Q", "residual.additive"):
        assert 0.85 < moved[path] < 1.18, path


def test_a_large_pool_overrules_a_wrong_prior():
    result = fit(changed(GUARDED, fixed={"cl": 20, "v": 8}), simulated(SIMPLE, 300, single_dose))
    assert result.model.values == pytest.approx(SIMPLE.values, rel=0.2)
    assert result.model.values["fixed.cl"] == pytest.approx(4, rel=0.05)


def test_neither_a_start_nor_a_saved_fit_becomes_the_prior():
    data = simulated(with_values(VANCOMYCIN, {"fixed.cl": 2.0}), 10, troughs)
    first = fit(VANCOMYCIN, data)
    saved = parse_model(write_model(first.model))
    for again in (fit(VANCOMYCIN, data, start=saved), fit(saved, data)):
        assert again.model.values == pytest.approx(first.model.values, rel=0.005)
        assert again.model.fitted.prior == VANCOMYCIN.values
    assert "first given" in again.notes[-1]


@pytest.mark.parametrize("sites", [1, 2])
def test_few_sites_fit_and_a_known_site_is_forecast_more_narrowly_than_a_new_one(sites):
    result = fit(WITH_SITES, simulated(WITH_SITES, 80, at_sites(sites)))
    assert result.converged
    assert 0.025 < result.model.values["variances.site.CL"] < 0.06
    known, new = (
        np.log(FAMILY.posterior(result.model, table(level(0), SITE=site)).parameters()["CL"])
        for site in ("site 0", "new")
    )
    between = result.model.values["variances.patient.CL"]
    assert known.var() == pytest.approx(between, abs=0.008)
    assert new.var() > between + 0.03


def test_contaminated_levels_and_missed_doses_do_not_spoil_the_fit():
    frame = frame_of(simulated(SIMPLE, 200, single_dose))
    clean = fit(GUARDED, Dataset.from_frame(frame))
    factors = np.random.default_rng(0).choice([1, 8, 0.2], len(frame), p=[0.95, 0.02, 0.03])
    spoiled = Dataset.from_frame(frame.assign(DV=frame.DV * factors))
    assert clean.observations >= 995
    assert fit(SIMPLE, spoiled).model.values["residual.proportional"] > 0.3
    assert fit(GUARDED, spoiled).model.values == pytest.approx(clean.model.values, rel=0.15)


def test_a_level_long_after_the_last_recorded_dose_does_not_spoil_the_fit():
    frame = frame_of(simulated(SIMPLE, 40, single_dose))
    result = fit(GUARDED, Dataset.from_frame(frame.assign(TIME=frame.TIME.mask(frame.index == 5, 5000))))
    assert result.converged
    assert result.model.values == pytest.approx(fit(GUARDED, Dataset.from_frame(frame.drop(5))).model.values, rel=0.01)
