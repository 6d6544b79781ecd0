"""Records as columns of numbers. One patient's advice and the whole pool's fit both start from this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from math import floor
from operator import attrgetter
from typing import Any, Self

import numpy as np
from django.db import connection, models
from numpy.typing import NDArray

from farm.drugs.models import Drug, active_drugs
from farm.records.models import Comedication, Course, Covariate, Dose, Entry, Identity, Level, Patient, Regimen
from farm.records.record import Record

Rows = dict[str, NDArray[Any]]

# Neither a patient's code nor their label is among these.
FIELDS: dict[type[Entry], str] = {
    Identity: "birth_date sex",
    Covariate: "column value unit",
    Comedication: "until name",
    Course: "until drug_id fresh",
    Regimen: "daily_mg formulation amounts_mg offsets_h cycle_h infusion_h",
    Dose: "until status amount_mg infusion_h formulation extra",
    Level: "value unit comparator last_dose_at daily_mg adherence verified set_aside",
}
OF_ONE_DRUG = (Regimen, Dose, Level)
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class History:
    """The current rows that bear on one drug, each table in order of id. Times are seconds since 1970, or NaN."""

    drug: Drug
    tables: dict[type[Entry], Rows]
    patients: Rows
    drug_names: dict[int, str]

    def __getitem__(self, kind: type[Entry]) -> Rows:
        return self.tables[kind]

    @classmethod
    def of_patient(cls, record: Record, drug: Drug) -> Self:
        tables = {}
        for kind in FIELDS:
            rows = sorted(record.current(kind, drug if kind in OF_ONE_DRUG else None), key=attrgetter("pk"))
            tables[kind] = _columns(kind, _names(kind), list(map(attrgetter(*_names(kind)), rows)))
        patient = record.patient
        patients = _patient_columns([(patient.pk, patient.site_id, patient.site.time_zone)])
        return cls(drug, tables, patients, _drug_names(record.drugs.values()))

    @classmethod
    def of_pool(cls, drug: Drug) -> Self:
        """Of every patient who may be pooled, at one instant."""
        treated = Course.objects.filter(drug=drug, retired_at=None).values("patient")
        pooled = Patient.objects.filter(in_pool=True, site__agreed_at__isnull=False, pk__in=treated)
        tables = {}
        with _one_instant():
            for kind in FIELDS:
                rows = kind.objects.filter(patient__in=pooled, retired_at=None).order_by("id")
                rows = rows.filter(**{"drug": drug} if kind in OF_ONE_DRUG else {})
                tables[kind] = _columns(kind, _names(kind), list(rows.values_list(*_names(kind))))
            patients = _patient_columns(list(pooled.order_by("id").values_list("id", "site_id", "site__time_zone")))
        return cls(drug, tables, patients, _drug_names(active_drugs()))

    def row_ids(self) -> dict[str, NDArray[Any]]:
        return {str(kind._meta.model_name): rows["id"] for kind, rows in self.tables.items()}


@contextmanager
def _one_instant() -> Iterator[None]:
    """A read that sees one state of the database and blocks no writer."""
    if connection.in_atomic_block:
        yield
        return
    # Not `transaction.atomic`, which on SQLite would take the write lock.
    with connection.cursor() as cursor:
        cursor.execute("BEGIN" if connection.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def mapped(values: NDArray[Any], function: Callable[[Any], Any], dtype: type = float) -> NDArray[Any]:
    """The function of each value, called once for each distinct one."""
    results = {value: function(value) for value in set(values)}
    return np.array([results[value] for value in values], dtype=dtype)


def _names(kind: type[Entry]) -> list[str]:
    return ["id", "patient_id", "at", *FIELDS[kind].split()]


def _patient_columns(rows: list[tuple[int, int, str]]) -> Rows:
    ids, sites, zones = zip(*rows, strict=True) if rows else ((), (), ())
    return {"id": np.array(ids, dtype=np.int64), "site": np.array(sites, dtype=np.int64), "zone": np.array(zones)}


def _drug_names(drugs: Iterable[Drug]) -> dict[int, str]:
    return {drug.pk: drug.definition.name for drug in drugs}


def _columns(kind: type[Entry], names: list[str], rows: Sequence[tuple[Any, ...]]) -> Rows:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return {name: _array(kind._meta.get_field(name), values) for name, values in zip(names, columns, strict=True)}


def _array(field: object, values: Sequence[Any]) -> NDArray[Any]:
    match field:
        case models.DateTimeField():
            return np.array([value and floor(value.timestamp()) for value in values], dtype=float)
        case models.DateField():
            return np.array([value and (value - EPOCH).total_seconds() for value in values], dtype=float)
        case models.FloatField():
            return np.array(values, dtype=float)
        case models.BooleanField():
            return np.array(values, dtype=bool)
        case models.BigAutoField() | models.ForeignKey():
            return np.array(values, dtype=np.int64)
    return np.fromiter(values, dtype=object, count=len(values))
