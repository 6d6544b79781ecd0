"""Simulated studies, for the tests and the benchmarks."""

import numpy as np
import pandas as pd

from farm.engine.compartmental.model import Compartmental
from farm.engine.dataset import Dataset
from farm.engine.loglinear.model import LogLinear
from farm.engine.response.model import default_model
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


def care(rng, patients, own, levels, *, routine=False, smoking=-0.35, habit=0.0):
    """A row for each level. `own` is each patient's ln level above the typical, and `habit` moves the first ln dose.

    In routine care most patients arrive on a titrated dose, each level moves the next dose, and some doses are missed.
    """
    count, base = len(patients), 6.1 + smoking * patients.SMOKER.to_numpy() - 0.2 * patients.MALE.to_numpy() + own
    stays = 1 + np.bincount(rng.integers(count, size=levels - count), minlength=count)
    dose = 300 * np.exp(0.75 * (6.1 - base) * (rng.random(count) < 0.7) + habit + rng.normal(0, 0.2, count))
    rows = []
    for visit in range(stays.max()):
        dose = dose if routine else 25.0 * rng.integers(4, 29, size=count)
        missed = routine * (rng.random(count) < 0.08) * rng.uniform(0.8, 1.7, count)
        error = rng.normal(0, 0.25, count)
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


def coverage(report, effects):
    """Whether each interval of a study of interactions holds the truth. An effect that smoking modifies has two."""
    rows = [(row, 0) for row in report.table("Effects").records() if len({*effects[row["Co-medication"]][1:]}) == 1]
    if len(report.tables) > 1:
        rows += [(row, int(row["Group"][-1])) for row in report.table("Modification").records()]
    covered = {}
    for row, smokes in rows:
        name = row["Co-medication"]
        truth = effects[name][1 + smokes]
        if "Group" not in row or len({*effects[name][1:]}) == 2:
            for column, value in {"Change in level": truth, "Dose factor": 1 / (1 + truth / 100)}.items():
                covered[f"{name} {row.get('Group', '')}: {column}"] = row[column].low < value < row[column].high
    return covered


def idle_covariates(seed, patients=200):
    """Routine care, and a wrong, narrow prior on smoking. Only REAL changes the level.

    PRESCRIBED lowers the first dose, PROXY goes with smoking, and CHANGING differs from level to level.
    """
    rng = np.random.default_rng(seed)
    table = people(rng, patients)
    table["NOISE"], table["PRESCRIBED"], table["REAL"] = rng.integers(2, size=(3, patients))
    table["PROXY"] = table.SMOKER ^ (rng.random(patients) < 0.2)
    own = rng.normal(0, 0.41, patients) + 0.2 * table.REAL.to_numpy()
    levels = care(rng, table, own, 3 * patients, routine=True, habit=-0.4 * table.PRESCRIBED.to_numpy())
    return levels.assign(CHANGING=rng.integers(2, size=len(levels))), {"smoker": {"value": 0.0, "prior_sd": 0.02}}


def infusions(seed=0, patients=60, effect=0.5, **keys):
    """A one-compartment model, and a bolus with three levels each. INDUCER raises clearance; NOISE does nothing."""
    rng = np.random.default_rng(seed)
    table = people(rng, patients).assign(INDUCER=rng.integers(2, size=patients), NOISE=rng.normal(size=patients))
    clearance = 5 * np.exp(effect * table.INDUCER + rng.normal(0, 0.25, patients))
    volume, rows = 50 * np.exp(rng.normal(0, 0.2, patients)), [table.assign(TIME=0.0, AMT=500.0, DV=np.nan)]
    for hours in (1.0, 6.0, 14.0):
        level = 500 / volume * np.exp(-clearance / volume * hours + rng.normal(0, 0.1, patients))
        rows.append(table.assign(TIME=hours, AMT=0.0, DV=level))
    given = {
        "fixed": {"cl": {"value": 5.0, "lower": 0}, "v": {"value": 50.0, "lower": 0}},
        "parameters": {"CL": "cl", "V": "v"},
        "random": {"patient": {"variances": {"CL": 0.1, "V": 0.05}}},
        "residual": {"log": 0.1},
    }
    return Compartmental.model_validate(given | keys), pd.concat(rows).sort_index(kind="stable").reset_index(drop=True)


def outcomes(seed=0, patients=150, visits=4, effect=1.2):
    """Yes or no against CONC, in a model that starts flat. SMOKER raises the log odds by the effect."""
    rng = np.random.default_rng(seed)
    table = people(rng, patients).assign(OWN=rng.normal(size=patients))
    table = table.loc[table.index.repeat(visits)].reset_index(drop=True)
    table["CONC"] = 300 * np.exp(rng.normal(0, 0.6, len(table)))
    logit = 1.5 * np.log(table.CONC / 300) + effect * (table.SMOKER - 0.5) + table.OWN
    return default_model("binary", typical_exposure=300), table.assign(DV=1.0 * (rng.logistic(size=len(table)) < logit))


def notes(report):
    return "\n".join(report.notes)
