"""The published quinidine and phenobarbital data as ordinary records, dealt out among sites."""

import csv
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import cycle, groupby
from operator import itemgetter
from pathlib import Path

from farm.demo.loading import course_of, new_patient, regimen_of, whole
from farm.drugs.models import Drug
from farm.drugs.products import even_pattern, scaled
from farm.records.models import Covariate, Dose, Entry, Level
from farm.sites.models import Site

EXAMPLES = Path(__file__).parents[1] / "examples"
Row = dict[str, float]
APGAR = {"column": "APGR", "label": "Apgar score at 5 minutes", "plausible": [0, 10]}


def _patients(name: str) -> Iterator[tuple[int, list[Row]]]:
    with (EXAMPLES / name).open() as file:
        rows = [{key: float(cell or "nan") for key, cell in row.items()} for row in csv.DictReader(file)]
    return ((int(number), list(own)) for number, own in groupby(rows, itemgetter("ID")))


def quinidine(drug: Drug, sites: Sequence[Site], now: datetime) -> Iterator[Entry]:
    """The source gives each level with its dose, as a laboratory's export does."""
    definition = drug.definition
    for (number, rows), site in zip(_patients("quinidine.csv"), cycle(sites)):
        start = now.replace(minute=0, second=0, microsecond=0) - timedelta(
            days=30 + number, hours=round(rows[-1]["TIME"])
        )
        times = [start + timedelta(hours=row["TIME"]) for row in rows]
        entries: list[Entry] = [course_of(drug, start, fresh=False, until=times[-1] + timedelta(days=1))]
        for row, at in zip(rows, times, strict=True):
            pattern = scaled(even_pattern(definition.dosing.times), definition.formulations[0], row["DOSE"])
            timing = {"at": at, "last_dose_at": at - timedelta(hours=row["TAD"]), "verified": False}
            entries += [
                regimen_of(drug, at, pattern),
                Covariate(at=at, column="AAG", value=row["AAG"], unit="g/L"),
                Covariate(at=at, column="CLCR_GE50", value=row["CLCR_GE50"]),
                Covariate(at=at, column="WT", value=row["WT"], unit="kg"),
                Level(drug=drug, value=row["DV"], unit="mg/L", daily_mg=row["DOSE"], **timing),
            ]
        yield from whole(new_patient(site, f"QUIN-{number:03}", "Verme 1992", start), entries)


def phenobarbital(drug: Drug, sites: Sequence[Site], now: datetime) -> Iterator[Entry]:
    """The source gives no ages, so each infant is taken as born on the day of the first dose."""
    formulation = drug.definition.formulations[0].key
    for (number, rows), site in zip(_patients("phenobarbital.csv"), cycle(sites)):
        start = now.replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=30 + 4 * number)
        entries: list[Entry] = [
            course_of(drug, start, fresh=True, until=start + timedelta(hours=rows[-1]["TIME"] + 1)),
            *(Covariate(at=start, column=name, value=rows[0]["WT"], unit="kg") for name in ("WT", "BIRTH_WT")),
            Covariate(at=start, column="APGR", value=rows[0]["APGR"]),
        ]
        for row in rows:
            at = start + timedelta(hours=row["TIME"])
            if row["EVID"]:
                entries.append(Dose(drug=drug, at=at, status="given", amount_mg=row["AMT"], formulation=formulation))
            else:
                entries.append(Level(drug=drug, at=at, value=row["DV"], unit="mg/L"))
        yield from whole(new_patient(site, f"PHEN-{number:03}", "Grasela 1985", start, start.date()), entries)
