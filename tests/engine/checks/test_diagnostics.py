import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from farm.engine import families
from farm.engine.checks.diagnostics import diagnose
from farm.engine.dataset import Dataset
from tests.engine.checks.pools import MODEL, moved, spoiled
from tests.engine.compartmental.cast import dose, level, model, simulated
from tests.engine.loglinear.simulated import trial


def diagnosed(table):
    data = Dataset.from_frame(table)
    fit = families.fit(MODEL, data)
    return fit, data, diagnose(fit, data)


def inside(found):
    parts = [(each, name) for each in found.predictive_check for name in ("low", "median", "high")]
    return np.mean(
        [getattr(one, name)[0] <= getattr(one.observed, name) <= getattr(one, name)[1] for one, name in parts]
    )


@pytest.fixture(scope="module")
def sound():
    return diagnosed(spoiled(trial(patients=3000, levels=9000, sites=30), 0, levels=1000))


def test_a_right_model_looks_right(sound):
    found = sound[2]
    assert 6000 <= found.levels < 6020
    assert len(found.observed_by_population) == 12
    assert [one.median / one.x for one in found.observed_by_population] == pytest.approx([1] * 12, abs=0.12)
    assert [one.median for one in found.residual_by_time] == pytest.approx([0] * len(found.residual_by_time), abs=0.04)
    assert inside(found) > 0.85
    (effect,) = found.effects
    assert [bar.share for bar in effect.bars] == pytest.approx([bar.expected for bar in effect.bars], abs=0.02)
    assert sum(bar.share for bar in effect.bars) == pytest.approx(sum(bar.expected for bar in effect.bars))
    repeats = np.bincount(sound[1].patient)
    assert effect.shrinkage == pytest.approx(1 - np.mean(1 / (1 + (0.25 / 0.45) ** 2 / repeats)) ** 0.5, abs=0.02)
    shares = [found.variation.patient, found.variation.site, found.variation.occasion, found.variation.residual]
    assert shares == pytest.approx(np.square([0.45, 0.15, 0, 0.25]) / 0.2875, abs=0.04)


def test_a_wrong_model_looks_wrong(sound):
    fit, data, _ = sound
    found = diagnose(replace(fit, model=moved(fit.model, dose=-0.6)), data)
    assert inside(found) < 0.6
    assert found.observed_by_population[0].median < 0.7 * found.observed_by_population[0].x


@pytest.mark.parametrize(("patients", "levels"), [(8, 100), (10, 100), (12, 600), (35, 100), (90, 100)])
def test_no_bin_has_fewer_than_ten_patients(patients, levels):
    found = diagnosed(trial(patients=patients, levels=levels))[2]
    series = [found.observed_by_population, found.observed_by_patient, found.residual_by_prediction]
    series += [found.residual_by_time, [one.observed for one in found.predictive_check]]
    series += [[bar for effect in found.effects for bar in effect.bars]]
    assert all(bool(bins) == (patients >= 10) for bins in series)
    assert all(one.patients >= 10 for bins in series for one in bins)
    json.dumps(asdict(found), allow_nan=False)


def test_compartmental_variation_is_the_formula():
    """Just after a bolus, ln level is -ln V plus the residual."""
    random = {"site": {"variances": {"V": 0.01}}, "occasion": {"variances": {"V": 0.02}}}
    truth = model({"CL": "1", "V": "40"}, {"log": 0.2}, {"V": 0.09}, random=random, method="none")
    data = simulated(truth, 200, lambda i: [row | {"SITE": i % 10, "OCC": 1} for row in (dose(0, 100), level(0.01))])
    found = diagnose(families.fit(truth, data), data)
    assert list(asdict(found.variation).values()) == pytest.approx([9 / 16, 1 / 16, 2 / 16, 4 / 16, 0.16], rel=0.02)
    assert [effect.name for effect in found.effects] == ["V"]
    assert inside(found) > 0.6
    json.dumps(asdict(found), allow_nan=False)
