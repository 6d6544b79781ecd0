"""Tables into the database in bulk: by COPY into PostgreSQL, and into SQLite by way of temporary tables.

SQLite has one write lock, which every page needs for its audit row. Filling a temporary table does not take it, and
copying from there holds it for a fraction of the time that Python needs to hand over the rows.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
from django.db import connection, models
from django.db.models import F, Max

from farm.engine.values import Integers
from farm.records.imports.limits import in_parts
from farm.records.imports.people import frame
from farm.records.imports.plan import Plan
from farm.records.models import Identity, Patient, Retired

ROWS_AT_A_TIME = 50_000
ROWS_WORTH_ANALYSING = 2000
REPLACED = "An imported file told more"


class Load:
    """A plan's tables on their way in. `on_rows` is told the share that has been handed over."""

    def __init__(self, plan: Plan, batch: int, now: datetime, on_rows: Callable[[float], None]) -> None:
        self.people, self.touched, self.now, self.on_rows = plan.people, plan.touched(), now, on_rows
        self.shared = {"batch": batch, "recorded_at": now, "site": plan.people.site.pk, "revision": 1}
        self.tables: dict[type[models.Model], pd.DataFrame] = {Patient: _new_patients(plan)}
        self.tables |= {kind: table for kind, table in plan.tables.items() if len(table)}
        self.done, self.total = 0, sum(map(len, self.tables.values()))

    @contextmanager
    def staged(self) -> Iterator[None]:
        """Enter this before the transaction."""
        if connection.vendor != "sqlite":
            yield
            return
        try:
            for kind, table in self.tables.items():
                self._stage(_staging(kind), self._parts(kind, table))
            yield
        finally:
            if not connection.needs_rollback:
                with connection.cursor() as cursor:
                    for name in ["slots", *map(_staging, self.tables)]:
                        cursor.execute(f"DROP TABLE IF EXISTS temp.{name}")

    def store(self) -> None:
        """In a transaction that has locked the site and its known patients."""
        people, ids = self.people, self.people.ids.copy()
        last = Patient.objects.aggregate(last=Max("id"))["last"] or 0
        self._insert(Patient, ids)
        created = dict(Patient.objects.filter(site=people.site, pk__gt=last).values_list("code", "id"))
        slots = self.touched[ids[self.touched] == 0]
        ids[slots] = [created[people.codes[slot]] for slot in slots.tolist()]
        if connection.vendor == "sqlite":
            self._stage("slots", iter([pa.table({"id": ids})]))
        for kind, table in list(self.tables.items())[1:]:
            replaced = table["replaces"].dropna().to_numpy(np.int64) if "replaces" in table else ids[:0]
            for part in in_parts(replaced.tolist()):
                retired = {"retired_at": self.now, "retired_as": Retired.UPDATED, "retired_why": REPLACED}
                kind._default_manager.filter(pk__in=part).update(**retired)
            self._insert(kind, ids)
        for part in in_parts([pk for pk in people.ids[self.touched].tolist() if pk]):
            Patient.objects.filter(pk__in=part).update(revision=F("revision") + 1)

    def _insert(self, kind: type[models.Model], ids: Integers) -> None:
        table = self.tables[kind]
        if table.empty:
            return
        varying = [field.attname for field in _fields(kind) if _source(field) in table]
        fixed = {field.attname: self._fixed(field) for field in _fields(kind) if field.attname not in varying}
        fixed = {column: value for column, value in fixed.items() if value is not None}
        into = f"{kind._meta.db_table} ({', '.join(map(connection.ops.quote_name, [*varying, *fixed]))})"
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                slot = "(SELECT id FROM temp.slots WHERE rowid = patient_id + 1)"
                values = [slot if name == "patient_id" else f'"{name}"' for name in varying] + ["%s"] * len(fixed)
                select = f"SELECT {', '.join(values)} FROM temp.{_staging(kind)} ORDER BY rowid"
                cursor.execute(f"INSERT INTO {into} {select}", list(fixed.values()))
                return
            with connection.wrap_database_errors, cursor.cursor.copy(f"COPY {into} FROM STDIN (FORMAT csv)") as copy:
                for part in self._parts(kind, table, ids):
                    for column, value in fixed.items():
                        part = part.append_column(column, pa.repeat(value, len(part)))
                    text = io.BytesIO()
                    arrow_csv.write_csv(part, text, arrow_csv.WriteOptions(include_header=False))
                    copy.write(text.getvalue())

    def _fixed(self, field: "models.Field[Any, Any]") -> Any:
        value = self.shared[field.name] if field.name in self.shared else field.get_default()
        return connection.ops.adapt_datetimefield_value(value) if isinstance(value, datetime) else value

    def _parts(self, kind: type[models.Model], table: pd.DataFrame, ids: Integers | None = None) -> Iterator[Any]:
        """With `ids`, the patients are named by those and not by their slots."""
        fields = [field for field in _fields(kind) if _source(field) in table]
        for start in range(0, len(table), ROWS_AT_A_TIME):
            part = table.iloc[start : start + ROWS_AT_A_TIME]
            if ids is not None and kind is not Patient:
                part = part.assign(patient=ids[part["patient"].to_numpy(np.int64)])
            yield pa.table({field.attname: _as_stored(field, part[_source(field)]) for field in fields})
            self.done += len(part)
            self.on_rows(self.done / self.total)

    def _stage(self, name: str, parts: Iterator[Any]) -> None:
        with connection.cursor() as cursor:
            for part in parts:
                columns = ", ".join(map(connection.ops.quote_name, part.column_names))
                rows = zip(*(column.to_pylist() for column in part.columns), strict=True)
                # Unlike `atomic`, a savepoint takes no lock before it is needed.
                cursor.execute("SAVEPOINT staging")
                try:
                    cursor.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} ({columns})")
                    cursor.cursor.executemany(
                        f"INSERT INTO temp.{name} VALUES ({', '.join(['%s'] * part.num_columns)})", rows
                    )
                finally:
                    cursor.execute("RELEASE staging")


def refresh_statistics(plan: Plan) -> None:
    """After the commit. Until autovacuum gets to it, PostgreSQL would plan its queries for the tables as they were."""
    large = [kind._meta.db_table for kind, table in plan.tables.items() if len(table) >= ROWS_WORTH_ANALYSING]
    if large and connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE {', '.join([Patient._meta.db_table, *large])}")


def _new_patients(plan: Plan) -> pd.DataFrame:
    if Identity not in plan.tables:
        return pd.DataFrame()
    identities = plan.tables[Identity]
    new = identities[plan.people.ids[identities["patient"].to_numpy(np.int64)] == 0]
    columns = {name: new[name].to_numpy(object) for name in ("code", "label")}
    in_pool = ~new["patient"].isin(plan.out_of_pool).to_numpy()
    return frame(columns | {"uuid": np.array([uuid4().hex for _ in range(len(new))], object), "in_pool": in_pool})


def _staging(kind: type[models.Model]) -> str:
    return f"staged_{kind._meta.model_name}"


def _fields(kind: type[models.Model]) -> list["models.Field[Any, Any]"]:
    return [field for field in kind._meta.concrete_fields if not field.primary_key]


def _source(field: "models.Field[Any, Any]") -> str:
    return "patient" if field.name == "patient" else field.attname


def _as_stored(field: "models.Field[Any, Any]", values: "pd.Series[Any]") -> Any:
    """Times as text in UTC, which is how Django keeps them in SQLite, and its connection's zone in PostgreSQL."""
    match field:
        case models.DateField():
            times = pa.array(values.to_numpy(float), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
            return (times if isinstance(field, models.DateTimeField) else times.cast(pa.date32())).cast(pa.string())
        case models.FloatField():
            return pa.array(values.to_numpy(float), from_pandas=True)
        case models.BooleanField() | models.IntegerField() | models.ForeignKey():
            return pa.array(values.to_numpy(float), from_pandas=True).cast(pa.int64())
    return pa.array(values.to_numpy(object), pa.string())
