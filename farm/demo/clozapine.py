"""A simulated year of routine clozapine monitoring, in which doses follow the rule of thumb."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from math import exp, log

import numpy as np

from farm.demo.loading import course_of, new_patient, regimen_of, whole
from farm.drugs.models import Drug
from farm.drugs.products import scaled
from farm.engine.regimen import Regimen
from farm.records.models import Comedication, Covariate, Entry, Level, Outcome
from farm.sites.models import Site

TARGET = 458
SPLIT = Regimen((1.0, 2.0), (8.0, 20.0))
# The truth, which differs a little from the published prior so that the pool has something to learn.
TYPICAL, SMOKER, FEMALE, DECADE = log(440), -0.38, 0.18, 0.07
MEDICINES = {"valproate": (0.12, 0.05), "fluoxetine": (0.06, 0.35), "fluvoxamine": (0.03, 1.2), "metformin": (0.15, 0)}
PATIENT_SD, SITE_SD, RESIDUAL_SD, MISSED = 0.45, 0.08, 0.22, 0.06


def simulate_year(drug: Drug, sites: Sequence[Site], now: datetime, patients: int, seed: int = 1) -> Iterator[Entry]:
    rng = np.random.default_rng(seed)
    site_effects = rng.normal(0, SITE_SD, len(sites))
    for number in range(patients):
        place = number % len(sites)
        start = now.replace(hour=8, minute=0, second=0, microsecond=0) - timedelta(days=int(rng.integers(30, 380)))
        age, female, smoker = rng.uniform(20, 66), rng.random() < 0.38, rng.random() < 0.55
        taking = [name for name, (share, _) in MEDICINES.items() if rng.random() < share]
        own = TYPICAL + site_effects[place] + SMOKER * smoker + FEMALE * female + DECADE * (age - 40) / 10
        own += sum(MEDICINES[name][1] for name in taking) + rng.normal(0, PATIENT_SD)
        born = (start - timedelta(days=365.25 * age)).date()
        identity = new_patient(
            sites[place], f"SIM-{number + 1:03}", "Simulated", start, born, "female" if female else "male"
        )
        entries = [
            course_of(drug, start, fresh=False),
            Covariate(at=start, column="SMOKER", value=float(smoker)),
            *(Comedication(at=start, name=name) for name in taking),
            *_visits(drug, own, start, now, rng),
        ]
        yield from whole(identity, entries)


def _visits(drug: Drug, own: float, start: datetime, now: datetime, rng: np.random.Generator) -> Iterator[Entry]:
    """`own` is the patient's typical ln level on 300 mg a day."""
    tablets = drug.definition.formulations[0]
    dose = _rounded(300 * exp(0.6 * (log(TARGET) - own) + rng.normal(0, 0.2)))
    yield regimen_of(drug, start, scaled(SPLIT, tablets, dose))
    at = start + timedelta(days=7)
    while at < now - timedelta(hours=7):
        typical = own + log(dose / 300)
        level = round(exp(typical + rng.normal(0, RESIDUAL_SD) - (rng.random() < MISSED) * rng.uniform(0.7, 1.6)))
        yield Level(
            drug=drug,
            at=at,
            last_dose_at=at - timedelta(hours=12),
            value=level,
            unit="ng/mL",
            daily_mg=dose,
            metabolite=round(level / rng.lognormal(0.45, 0.2)),
        )
        yield Outcome(
            drug=drug, at=at, scale="response", value=float(rng.random() < 1 / (1 + (300 / exp(typical)) ** 2))
        )
        settled = 350 <= level <= 600
        changed = dose if settled else _rounded(min(dose + 100, dose * (TARGET / level) ** 0.7))
        if changed != dose:
            yield regimen_of(drug, at + timedelta(hours=6), scaled(SPLIT, tablets, dose := changed))
        at += timedelta(days=int(rng.integers(45, 100) if settled else rng.integers(5, 10)))


def _rounded(dose: float) -> float:
    return float(min(900, max(50, 25 * round(dose / 25))))
