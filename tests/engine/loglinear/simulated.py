"""Simulated tables and short ways to write models, for the tests and the benchmarks."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd

from farm.engine.dataset import Dataset
from farm.engine.loglinear.family import FAMILY
from farm.engine.loglinear.model import LogLinear

TERMS = {"dose": "log(DOSE / 300)", "smoker": "SMOKER", "male": "MALE"}
TRUTH = {"intercept": 6.1, "dose": 1.0, "smoker": -0.4, "male": -0.2}
INTERCEPT = {"patient": {"variances": {"intercept": 0.1}}}
SLOPE = {"patient": {"variances": {"intercept": 0.1, "smoker": 0.1}, "covariances": {"intercept,smoker": 0.0}}}
SITE = {"site": {"variances": {"intercept": 0.1}}}


def textbook(**keys):
    return LogLinear.model_validate({"safeguards": False, "terms": TERMS, "random": INTERCEPT, **keys})


def guarded(**keys):
    return textbook(**{"safeguards": True, **keys})


def published(**keys):
    """A prior that can dose with no fit."""
    fixed = {name: {"value": value, "prior_sd": 0.15} for name, value in TRUTH.items()}
    random = {"patient": {"variances": {"intercept": 0.2}}, "site": {"variances": {"intercept": 0.01}}}
    fixed["dose"] = {"value": 1.0, "hold": True}
    return guarded(**{"fixed": fixed, "random": random, "residual": {"log": 0.25}, **keys})


def known(**keys):
    """The true values, with no uncertainty."""
    random = {"patient": {"variances": {"intercept": 0.2}}}
    return textbook(**{"fixed": TRUTH, "random": random, "residual": {"log": 0.25}, **keys})


def fit(model, table):
    return FAMILY.fit(model, Dataset.from_frame(table), lambda share, stage: None, None)


def values(result):
    return {path: estimate.estimate for path, estimate in result.estimates.items()}


def quinidine():
    return pd.read_csv(files("farm") / "examples" / "quinidine.csv")


def history(levels, doses=300.0, **columns):
    """One patient who began afresh: the levels, then the visit to dose for."""
    doses = np.append(np.broadcast_to(doses, len(levels)), np.nan)
    table = {"ID": "a", "DV": [*levels, np.nan], "DOSE": doses, "SMOKER": 0.0, "MALE": 0.0, "FRESH": 1.0}
    return pd.DataFrame(table | columns)


def trial(seed=0, patients=60, levels=240, sites=5, patient_sd=0.45, site_sd=0.15, slope_sd=0.0, dose_sd=0.0):
    """Doses drawn at random, as in a trial. Patients have unequal numbers of levels, and at least one."""
    rng = np.random.default_rng(seed)
    patient = np.sort(np.append(np.arange(patients), rng.integers(patients, size=levels - patients)))
    site, male = rng.integers(sites, size=patients)[patient], rng.integers(2, size=patients)[patient]
    dose, smoker = 25.0 * rng.integers(4, 29, size=levels), rng.integers(2, size=levels)
    own = rng.normal(size=(3, patients))[:, patient]
    level = TRUTH["intercept"] + patient_sd * own[0] + rng.normal(0, site_sd, sites)[site] + TRUTH["male"] * male
    level += (TRUTH["smoker"] + slope_sd * (0.8 * own[1] - 0.6 * own[0])) * smoker
    level += (TRUTH["dose"] + dose_sd * own[2]) * np.log(dose / 300) + rng.normal(0, 0.25, levels)
    columns = {"ID": patient, "SITE": site, "TIME": np.arange(levels) - np.searchsorted(patient, patient)}
    return pd.DataFrame(columns | {"DOSE": dose, "DV": np.exp(level), "SMOKER": smoker, "MALE": male})


def censored(table, limit):
    return table.assign(CENS=1.0 * (limit > table.DV), DV=np.maximum(table.DV, limit))


@dataclass
class Clinics:
    """Routine care: doses are titrated before the first record and after each level, and some are missed."""

    seed: int = 0
    dose: float = 1.0
    titrated: float = 0.7
    missed: float = 0.1
    habit_sd: float = 0.0
    sites: int = 8
    patient_sd: float = 0.45
    residual_sd: float = 0.25

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.site_effects = self.rng.normal(0, 0.12, self.sites)
        self.habits = self.rng.normal(0, self.habit_sd, self.sites)

    def patients(self, count, prefix="p"):
        """Their covariates, and each one's true ln level on 300 mg."""
        site, (smoker, male) = self.rng.integers(self.sites, size=count), self.rng.integers(2, size=(2, count))
        table = pd.DataFrame(
            {"ID": [f"{prefix}{i}" for i in range(count)], "SITE": site, "SMOKER": smoker, "MALE": male}
        )
        typical = TRUTH["intercept"] + self.site_effects[site] + TRUTH["smoker"] * smoker + TRUTH["male"] * male
        return table, typical + self.rng.normal(0, self.patient_sd, count)

    def true_level(self, base, dose):
        return base + self.dose * np.log(dose / 300)

    def measure(self, base, dose):
        lowered = (self.rng.random(len(base)) < self.missed) * self.rng.uniform(0.8, 1.7, len(base))
        return np.exp(self.true_level(base, dose) + self.rng.normal(0, self.residual_sd, len(base)) - lowered)

    def arrival_dose(self, table, base):
        correction = 0.75 * (TRUTH["intercept"] - base) * (self.rng.random(len(base)) < self.titrated)
        return 300 * np.exp(correction + self.habits[table.SITE] + self.rng.normal(0, 0.2, len(base)))

    def pool(self, count, visits=3.0, fresh=0.0):
        table, base = self.patients(count)
        table["FRESH"] = 1.0 * (self.rng.random(count) < fresh)
        dose = np.where(table.FRESH == 1, 300.0, self.arrival_dose(table, base))
        stays, rows = 1 + self.rng.poisson(visits - 1, count), []
        for visit in range(stays.max()):
            level = self.measure(base, dose)
            rows.append(table.assign(TIME=500.0 * visit, DOSE=dose, DV=level)[stays > visit])
            dose = dose * np.where((level < 350) | (level > 600), np.sqrt(460 / level), 1)
        return pd.concat(rows).sort_index(kind="stable").reset_index(drop=True)
