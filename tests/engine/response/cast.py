"""Simulated outcomes, and their likelihood by brute force. Neither uses the engine's arithmetic."""

from dataclasses import replace

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.response.model import Response

BINARY = {
    "outcome": "binary",
    "fixed": {"c50": 100.0, "gamma": 2.0},
    "parameters": {"EXPOSURE": "CONC", "C50": "c50", "GAMMA": "gamma"},
    "random": {"patient": {"variances": {"C50": 0.25}}},
}
SCORE = {
    "outcome": "score",
    "fixed": {"c50": 100.0, "gamma": 2.0, "e0": 30.0, "emax": -18.0},
    "parameters": {"EXPOSURE": "CONC", "C50": "c50", "GAMMA": "gamma", "E0": "e0", "EMAX": "emax"},
    "random": {"patient": {"variances": {"C50": 0.25}}},
    "residual": {"additive": 3.0},
}
VIRTUAL = {
    "fixed": {"virtual": {"value": 60, "lower": 0}, "decay": {"value": 0.5, "lower": 0}},
    "parameters": {"EXPOSURE": "CONC + virtual * exp(-decay * TIME)"},
}


def model(keys, *, fixed=None, parameters=None, variances=None, covariances=None, **others):
    keys = keys | others
    keys |= {"fixed": keys["fixed"] | (fixed or {}), "parameters": keys["parameters"] | (parameters or {})}
    if variances is not None:
        keys["random"] = {"patient": {"variances": variances, "covariances": covariances or {}}}
    return Response.model_validate(keys)


def design(patients, each, seed=1):
    rng, patient = np.random.default_rng([seed, 99]), np.arange(patients).repeat(each)
    columns = {
        "CONC": np.exp(rng.uniform(np.log(15), np.log(700), len(patient))),
        "TIME": np.tile(np.arange(each, dtype=float), patients),
        "SMOKER": (rng.random(patients) < 0.4).astype(float)[patient],
    }
    return Dataset([f"P{index}" for index in range(patients)], patient, columns, np.arange(2, len(patient) + 2))


def changed(data, **columns):
    return replace(data, columns={**data.columns, **{name: np.asarray(v, dtype=float) for name, v in columns.items()}})


def mean(truth, columns, effects):
    names = {**columns, **{name: one.value for name, one in truth.fixed.items()}, "exp": np.exp, "max": np.maximum}
    value = {name: eval(text, names) for name, text in truth.parameters.items()}
    for name, effect in effects.items():
        added = name == "LOGIT" or name in truth.additive_effects
        value[name] = value[name] + effect if added else value[name] * np.exp(effect)
    with np.errstate(over="ignore"):
        odds = (value["EXPOSURE"] / value["C50"]) ** value["GAMMA"] * np.exp(value.get("LOGIT", 0))
    return value.get("E0", 0) + value.get("EMAX", 1) * (1 - 1 / (1 + odds))


def drawn(truth, data, seed=1):
    rng, effects = np.random.default_rng(seed), truth.random.patient
    own = rng.standard_normal((len(data.ids), len(effects.names))) @ np.linalg.cholesky(effects.matrix()).T
    expected = mean(truth, data.columns, dict(zip(effects.names, own[data.patient].T, strict=True)))
    return changed(
        data, DV=rng.random(len(data)) < expected if truth.binary else rng.normal(expected, truth.residual.additive)
    )


def grid(truth, points):
    """Effects on an even grid, and each point's probability."""
    effects = truth.random.patient
    z = np.array(np.meshgrid(*[np.linspace(-6.5, 6.5, points)] * len(effects.names))).reshape(len(effects.names), -1)
    weights = np.exp(-(z**2).sum(axis=0) / 2)
    return dict(
        zip(effects.names, np.linalg.cholesky(effects.matrix() + 1e-12 * np.eye(len(z))) @ z, strict=True)
    ), weights / weights.sum()


def joint(truth, data, points):
    """For each patient and point of the grid, the probability of both."""
    effects, weights = grid(truth, points)
    expected = mean(truth, {name: values[:, None] for name, values in data.columns.items()}, effects)
    outcome = data.columns["DV"][:, None]
    if truth.binary:
        density = np.where(outcome == 1, expected, 1 - expected)
    else:
        sd = truth.residual.additive
        density = np.exp(-(((outcome - expected) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
    return np.array([density[data.patient == code].prod(axis=0) * weights for code in np.unique(data.patient)])


def minus2ll(truth, data, points=401):
    return -2 * np.log(joint(truth, data, points).sum(axis=1)).sum()
