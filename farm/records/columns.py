"""Rows as NumPy columns. Times are seconds since 1970, a missing number is NaN, and text is an array of objects.

A million rows are too many to become Python objects, so PostgreSQL sends each column as one string of bytes.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from math import floor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from django.db import connection, models
from django.db.models import Max, QuerySet
from numpy.typing import NDArray

Rows = dict[str, NDArray[Any]]

EPOCH = date(1970, 1, 1)
POSTGRESQL_EPOCH = (date(2000, 1, 1) - EPOCH).total_seconds()
# PostgreSQL sends no row of more than 1 GB, and SQLite's rows are Python objects until they are converted.
IDS_AT_A_TIME = {"postgresql": 2_000_000, "sqlite": 200_000}


def mapped(values: NDArray[Any], function: Callable[[Any], Any], dtype: type = float) -> NDArray[Any]:
    """The function of each value, called once for each distinct one."""
    listed = values.tolist()
    results = {value: function(value) for value in set(listed)}
    return np.fromiter(map(results.__getitem__, listed), dtype=dtype, count=len(listed))


def taken(rows: Rows, which: NDArray[Any]) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def of_objects(kind: type[models.Model], names: Sequence[str], objects: Sequence[models.Model]) -> Rows:
    def column(name: str) -> NDArray[Any]:
        field, values = kind._meta.get_field(name), [getattr(each, name) for each in objects]
        if isinstance(field, models.DateTimeField):
            values = [value and floor(value.timestamp()) for value in values]
        elif isinstance(field, models.DateField):
            values = [value and (value - EPOCH).total_seconds() for value in values]
        return _array(field, values)

    return {name: column(name) for name in names}


def of_query(rows: QuerySet[Any], names: Sequence[str]) -> Rows:
    """In no particular order."""
    fields = {name: rows.model._meta.get_field(name) for name in names}
    read = _from_postgresql if connection.vendor == "postgresql" else _from_sqlite
    parts = [read(part.values_list(*names), fields) for part in _in_parts(rows.order_by())]
    return {name: np.concatenate([part[name] for part in parts]) if parts[1:] else parts[0][name] for name in names}


def _in_parts(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    last, size = rows.model.objects.aggregate(last=Max("id"))["last"] or 0, IDS_AT_A_TIME[connection.vendor]
    if last < size:
        return iter([rows])
    return (rows.filter(id__range=(start, start + size - 1)) for start in range(0, last + 1, size))


def _array(field: object, values: Sequence[Any]) -> NDArray[Any]:
    match field:
        case models.DateField() | models.FloatField():
            return np.array(values, dtype=float)
        case models.BooleanField():
            return np.array(values, dtype=bool)
        case models.BigAutoField() | models.ForeignKey():
            return np.array(values, dtype=np.int64)
    return np.fromiter(values, dtype=object, count=len(values))


def _from_sqlite(rows: QuerySet[Any], fields: dict[str, Any]) -> Rows:
    def selected(name: str, field: object) -> str:
        is_time = isinstance(field, models.DateField)
        return f"""CAST(strftime('%%s', substr("{name}", 1, 19)) AS INTEGER)""" if is_time else f'"{name}"'

    def column(field: object, values: Sequence[Any]) -> NDArray[Any]:
        if isinstance(field, models.JSONField):
            parsed = {text: json.loads(text) for text in set(values)}
            values = [parsed[text] for text in values]
        return _array(field, values)

    query, parameters = rows.query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(map(selected, fields, fields.values()))} FROM ({query})", parameters)
        columns = list(zip(*cursor.fetchall(), strict=True)) or [()] * len(fields)
    return {name: column(field, values) for (name, field), values in zip(fields.items(), columns, strict=True)}


def _from_postgresql(rows: QuerySet[Any], fields: dict[str, Any]) -> Rows:
    """All the aggregates of one query see the rows in one order."""
    import psycopg

    query, parameters = rows.query.sql_with_params()
    codecs = {name: _codec(field) for name, field in fields.items()}
    packed = ", ".join(f"""string_agg({send.format(f'"{name}"')}, '')""" for name, (send, _) in codecs.items())
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        statement = f"SELECT {packed} FROM ({query}) AS chosen".encode()
        [found] = cursor.execute(statement, parameters, binary=True).fetchall()
    return {name: unpack(data or b"") for (name, (_, unpack)), data in zip(codecs.items(), found, strict=True)}


def _codec(field: object) -> tuple[str, Callable[[bytes], NDArray[Any]]]:
    """The SQL that gives a value in PostgreSQL's binary format, and the function that reads a run of them."""
    match field:
        case models.DateTimeField():
            return "timestamptz_send(coalesce({}, 'infinity'))", _seconds
        case models.DateField():
            return "timestamp_send(coalesce({}::timestamp, 'infinity'))", _seconds
        case models.FloatField():
            return "float8send(coalesce({}, 'NaN'))", lambda data: np.frombuffer(data, ">f8").astype(float)
        case models.BooleanField():
            return "boolsend({})", lambda data: np.frombuffer(data, bool)
        case models.BigAutoField() | models.ForeignKey():
            return "int8send({})", lambda data: np.frombuffer(data, ">i8").astype(np.int64)
    parse = json.loads if isinstance(field, models.JSONField) else bytes.decode
    # No text in PostgreSQL holds a zero byte.
    return r"textsend({}::text) || '\x00'::bytea", lambda data: _texts(data, parse)


def _seconds(data: bytes) -> NDArray[Any]:
    microseconds = np.frombuffer(data, ">i8").astype(np.int64)
    return np.where(microseconds == np.iinfo(np.int64).max, np.nan, microseconds // 10**6 + POSTGRESQL_EPOCH)


def _texts(data: bytes, parse: Callable[[bytes], Any]) -> NDArray[Any]:
    coded = pc.split_pattern(pa.array([data]), b"\0").flatten()[:-1].dictionary_encode()
    places: NDArray[np.int32] = coded.indices.to_numpy()
    return _array(None, [parse(text) for text in coded.dictionary.to_pylist()])[places]
