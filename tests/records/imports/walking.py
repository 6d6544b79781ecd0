"""Searches the whole database, so that a table which is added later is searched too."""

from django.db import connection


def tables_holding(*texts):
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            cells = (bytes(cell) if isinstance(cell, memoryview) else cell for row in cursor.fetchall() for cell in row)
            content = " ".join(map(str, cells)).casefold()
            if any(text.casefold() in content for text in texts):
                found.add(table)
    return found
