"""Simulated patients in routine clozapine monitoring, whose doses follow the rule of thumb."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import exp, log

import numpy as np
import pandas as pd

from farm.demo.loading import course_of, new_patient, regimen_of, whole
from farm.drugs.models import Drug
from farm.drugs.products import scaled
from farm.engine.dataset import Dataset
from farm.engine.regimen import Regimen
from farm.records.models import Comedication, Covariate, Entry, Level, Outcome
from farm.sites.models import Site

TARGET = 458
SPLIT = Regimen((1.0, 2.0), (8.0, 20.0))
# The truth, which differs from the published prior so that the pool has something to learn.
TYPICAL, SMOKER, FEMALE, DECADE = log(480), -0.33, 0.15, 0.06
MEDICINES = {"valproate": (0.12, 0.05), "fluoxetine": (0.06, 0.35), "fluvoxamine": (0.03, 1.2), "metformin": (0.15, 0)}
PATIENT_SD, SITE_SD, RESIDUAL_SD, MISSED = 0.45, 0.08, 0.2, 0.06


@dataclass(frozen=True)
class Visit:
    at: datetime
    dose: float
    level: float
    responded: bool
    next_dose: float


@dataclass(frozen=True)
class Person:
    start: datetime
    age: float
    female: bool
    smoker: bool
    taking: Sequence[str]
    visits: Sequence[Visit]


def draw_person(site_effect: float, start: datetime, end: datetime, rng: np.random.Generator) -> Person:
    age, female, smoker = rng.uniform(20, 66), rng.random() < 0.38, rng.random() < 0.55
    taking = [name for name, (share, _) in MEDICINES.items() if rng.random() < share]
    own = TYPICAL + site_effect + SMOKER * smoker + FEMALE * female + DECADE * (age - 40) / 10
    own += sum(MEDICINES[name][1] for name in taking) + rng.normal(0, PATIENT_SD)
    return Person(start, age, female, smoker, taking, list(_visits(own, start, end, rng)))


def _visits(own: float, start: datetime, end: datetime, rng: np.random.Generator) -> Iterator[Visit]:
    """`own` is the patient's typical ln level on 300 mg a day."""
    dose, at = _rounded(300 * exp(0.6 * (log(TARGET) - own) + rng.normal(0, 0.2))), start + timedelta(days=7)
    while at < end:
        typical = own + log(dose / 300)
        level = exp(typical + rng.normal(0, RESIDUAL_SD) - (rng.random() < MISSED) * rng.uniform(0.7, 1.6))
        settled = 350 <= level <= 600
        changed = dose if settled else _rounded(min(dose + 100, dose * (TARGET / level) ** 0.7))
        yield Visit(at, dose, level, rng.random() < 1 / (1 + (300 / exp(typical)) ** 2), changed)
        dose, at = changed, at + timedelta(days=int(rng.integers(45, 100) if settled else rng.integers(7, 21)))


def _rounded(dose: float) -> float:
    return float(min(900, max(50, 25 * round(dose / 25))))


def record_of(person: Person, drug: Drug, site: Site, code: str, rng: np.random.Generator) -> list[Entry]:
    """In order of time. Nothing is saved yet."""
    start, tablets = person.start, drug.definition.formulations[0]
    born = (start - timedelta(days=365.25 * person.age)).date()
    entries = [
        course_of(drug, start, fresh=False),
        Covariate(at=start, column="SMOKER", value=float(person.smoker)),
        *(Comedication(at=start, name=name) for name in person.taking),
        *(regimen_of(drug, start, scaled(SPLIT, tablets, first.dose)) for first in person.visits[:1]),
    ]
    for visit in person.visits:
        found = {"value": round(visit.level), "metabolite": round(visit.level / rng.lognormal(0.45, 0.2))}
        timing = {"at": visit.at, "last_dose_at": visit.at - timedelta(hours=12)}
        entries.append(Level(drug=drug, unit="ng/mL", daily_mg=visit.dose, **found, **timing))
        entries.append(Outcome(drug=drug, at=visit.at, scale="response", value=float(visit.responded)))
        if visit.next_dose != visit.dose:
            entries.append(regimen_of(drug, visit.at + timedelta(hours=6), scaled(SPLIT, tablets, visit.next_dose)))
    return whole(new_patient(site, code, "Simulated", start, born, "female" if person.female else "male"), entries)


def table_of(people: Mapping[int, Sequence[Person]], columns: frozenset[str]) -> Dataset:
    """Of each site's people, as a model of those columns reads them."""
    rows = [
        dict.fromkeys([*columns, *map(str.upper, MEDICINES)], 0.0)
        | dict.fromkeys(map(str.upper, person.taking), 1.0)
        | {"ID": f"{site}-{number}", "SITE": site, "TIME": order, "DV": visit.level, "DOSE": visit.dose}
        | {"AGE": person.age, "FEMALE": person.female, "SMOKER": person.smoker}
        for site, some in people.items()
        for number, person in enumerate(some)
        for order, visit in enumerate(person.visits)
    ]
    return Dataset.from_frame(pd.DataFrame(rows))
