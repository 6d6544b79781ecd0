"""Simulated studies, for the tests and the benchmarks."""

import numpy as np
import pandas as pd

from farm.engine.dataset import Dataset
from farm.engine.loglinear.model import LogLinear
from farm.tables.genotypes import Variants

# The changes in level of Diaz 2008 and Botts 2008: in non-smokers and smokers. The shares who take each are ours.
CLOZAPINE = {
    "patients": 255,
    "levels": 415,
    "smoking": -0.35,
    "effects": {
        "FLUVOXAMINE": (0.08, 263, 263),
        "FLUOXETINE": (0.10, 42, 42),
        "PAROXETINE": (0.10, 30, 30),
        "PHENOBARBITAL": (0.08, -28, -28),
        "VALPROATE": (0.25, 16, -22),
    },
}
OLANZAPINE = {"patients": 163, "levels": 360, "smoking": -0.528, "effects": {"LAMOTRIGINE": (0.25, -10, 35)}}
TERMS = {"dose": "log(DOSE / 300)", "smoker": "SMOKER", "male": "MALE"}


def model(**keys):
    return LogLinear.model_validate({"terms": TERMS, "random": {"patient": {"variances": {"intercept": 0.1}}}, **keys})


def dataset(table):
    return Dataset.from_frame(table)


def people(rng, count):
    flags = {name: rng.integers(2, size=count) for name in ("SMOKER", "MALE")}
    return pd.DataFrame({"ID": [f"patient-{number}" for number in range(count)], **flags})


def care(rng, patients, own, levels, *, routine=False, smoking=-0.35, habit=0.0, residual=None):
    """A row for each level. `own` is each patient's ln level above the typical one, and `habit` moves the first ln dose.

    In routine care most patients arrive on a titrated dose, each level moves the next dose, and some doses are missed.
    """
    count, base = len(patients), 6.1 + smoking * patients.SMOKER.to_numpy() - 0.2 * patients.MALE.to_numpy() + own
    stays = 1 + np.bincount(rng.integers(count, size=levels - count), minlength=count)
    dose = 300 * np.exp(0.75 * (6.1 - base) * (rng.random(count) < 0.7) + habit + rng.normal(0, 0.2, count))
    rows = []
    for visit in range(stays.max()):
        dose = dose if routine else 25.0 * rng.integers(4, 29, size=count)
        missed = routine * (rng.random(count) < 0.08) * rng.uniform(0.8, 1.7, count)
        error = residual(count) if residual else rng.normal(0, 0.25, count)
        level = np.exp(base + np.log(dose / 300) + error - missed)
        rows.append(patients.assign(TIME=500.0 * visit, DOSE=dose, DV=level)[stays > visit])
        dose = dose * np.where((level < 350) | (level > 600), np.sqrt(460 / level), 1)
    return pd.concat(rows).sort_index(kind="stable").reset_index(drop=True)


def comedicated(seed, patients, levels, smoking, effects, routine=False):
    rng = np.random.default_rng(seed)
    table, own = people(rng, patients), rng.normal(0, 0.41, patients)
    for name, (share, without, smoking_too) in effects.items():
        table[name] = 1 * (rng.random(patients) < share)
        own += table[name].to_numpy() * np.log1p(np.where(table.SMOKER, smoking_too, without) / 100)
    return care(rng, table, own, levels, routine=routine, smoking=smoking)


def genotypes(rng, variants, patients, least=0.05):
    return rng.binomial(2, rng.uniform(least, 0.5, (variants, 1)), (variants, patients)).astype(np.float32)


def genotyped(seed=0, patients=300, variants=60, effect=0.4, **options):
    """The levels, the ids and one chunk. The first variant has the effect."""
    rng = np.random.default_rng(seed)
    table, dosages = people(rng, patients), genotypes(rng, variants, patients)
    dosages[0] = rng.binomial(2, 0.3, patients)
    levels = care(rng, table, rng.normal(0, 0.4, patients) + effect * (dosages[0] - 0.6), 3 * patients, **options)
    return levels, list(table.ID), Variants([f"rs{number}" for number in range(variants)], dosages)
