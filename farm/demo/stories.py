"""Simulated patients who each show one thing that the advice does. They are entered as a clinician would."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from farm.demo.loading import course_of, regimen_of
from farm.drugs.models import Drug
from farm.engine.regimen import Regimen
from farm.records.actions import add_entries, add_patient
from farm.records.models import Comedication, Covariate, Dose, Entry, Identity, Level
from farm.sites.models import Site, User


def tell_stories(clinician: User, site: Site, drugs: Mapping[str, Drug], now: datetime) -> None:
    now = now.replace(minute=0, second=0, microsecond=0)
    for number, (label, years, sex, entries) in enumerate(_stories(drugs, now), 1):
        born = (now - timedelta(days=365.25 * years + 2)).date()
        identity = Identity(at=now, code=f"DEMO-{number}", label=f"Simulated: {label}", birth_date=born, sex=sex)
        add_entries(
            actor=clinician, patient=add_patient(actor=clinician, site=site, identity=identity), entries=entries
        )


def _stories(drugs: Mapping[str, Drug], now: datetime) -> list[tuple[str, int, str, list[Entry]]]:
    clozapine, lithium, vancomycin = drugs["clozapine"], drugs["lithium"], drugs["vancomycin"]

    def ago(days: float, hours: float = 0) -> datetime:
        return now - timedelta(days=days, hours=hours)

    def fact(column: str, value: float, unit: str = "", days: float = 0) -> Covariate:
        return Covariate(at=ago(days), column=column, value=value, unit=unit)

    def stable(drug: Drug, morning: float, night: float, levels: Mapping[int, float]) -> list[Entry]:
        start = ago(max(levels) + 14)
        mornings = {ago(days).replace(hour=8): value for days, value in levels.items()}
        shared = {"drug": drug, "unit": drug.definition.levels.unit, "daily_mg": morning + night}
        return [
            course_of(drug, start, fresh=False),
            regimen_of(drug, start, Regimen((morning, night), (8.0, 20.0))),
            *(
                Level(at=at, last_dose_at=at - timedelta(hours=12), value=value, **shared)
                for at, value in mornings.items()
            ),
        ]

    smoker = [fact("SMOKER", 1, days=200), *stable(clozapine, 200, 300, {150: 430, 90: 505, 30: 470})]
    low = [fact("SMOKER", 0, days=200), *stable(clozapine, 100, 200, {160: 455, 100: 410, 45: 490, 1: 140})]
    infected = [fact("SMOKER", 0, days=200), *stable(clozapine, 100, 250, {170: 440, 110: 480, 50: 425, 1: 1120})]
    high = [fact("WT", 68, "kg", 20), fact("SCR", 74, "µmol/L", 20), *stable(lithium, 450, 600, {1: 1.1})]
    load = Dose(drug=vancomycin, at=ago(2, 8), status="given", amount_mg=2000, infusion_h=3.5, extra=True)
    load.formulation = vancomycin.definition.formulations[0].key
    kidneys = [
        fact("WT", 82, "kg", 2.5),
        fact("SCR", 85, "µmol/L", 2.5),
        fact("SCR", 112, "µmol/L", 1.2),
        fact("SCR", 141, "µmol/L", 0.2),
        course_of(vancomycin, ago(2, 8), fresh=True),
        load,
        regimen_of(vancomycin, ago(1, 20), Regimen((1000.0,), (0.0,), 12, 2)),
        Level(drug=vancomycin, at=ago(0, 8.5), value=19.2, unit="mg/L", adherence="confirmed"),
    ]
    infant = [
        fact("WT", 2.4, "kg"),
        fact("BIRTH_WT", 2.5, "kg"),
        fact("APGR", 6),
        course_of(drugs["phenobarbital"], now, fresh=True),
    ]
    return [
        ("stopped smoking", 38, "male", [*smoker, fact("SMOKER", 0, days=2)]),
        ("a low level", 45, "female", [*low, Comedication(at=ago(400), name="metformin")]),
        ("an infection", 52, "male", [*infected, fact("INFECTION", 1, days=4)]),
        ("a first dose", 27, "male", [fact("SMOKER", 1), course_of(clozapine, now, fresh=True)]),
        ("a high lithium level", 41, "female", high),
        ("worsening kidneys", 64, "male", kidneys),
        ("a newborn", 0, "female", infant),
    ]
