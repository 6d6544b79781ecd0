"""Rows that are never rewritten. The database holds that, so that no code path can forget it."""

from django.apps import apps
from django.db import connection, models

POSTGRESQL = [
    "CREATE OR REPLACE FUNCTION refuse_update() RETURNS trigger LANGUAGE plpgsql AS "
    "$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = 'this row is immutable'; END $$",
    "CREATE OR REPLACE TRIGGER {table}_immutable BEFORE UPDATE ON {table} "
    "FOR EACH ROW EXECUTE FUNCTION refuse_update()",
]
SQLITE = [
    "CREATE TRIGGER IF NOT EXISTS {table}_immutable BEFORE UPDATE ON {table} "
    "BEGIN SELECT RAISE(ABORT, 'this row is immutable'); END"
]


class Immutable(models.Model):
    class Meta:
        abstract = True


def forbid_updates() -> None:
    """Run after every migration, since SQLite drops a table's triggers when it alters the table."""
    tables = {model._meta.db_table for model in apps.get_models() if issubclass(model, Immutable)}
    with connection.cursor() as cursor:
        for table in sorted(tables & set(connection.introspection.table_names())):
            for statement in SQLITE if connection.vendor == "sqlite" else POSTGRESQL:
                cursor.execute(statement.format(table=table))
