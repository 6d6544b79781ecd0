from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db import connection
from django.db.models.signals import post_migrate


class DrugsConfig(AppConfig):
    name = "farm.drugs"

    def ready(self) -> None:
        post_migrate.connect(add_drafts, sender=self)


def add_drafts(**_: Any) -> None:
    from farm.drugs.library import install_library
    from farm.drugs.models import Drug

    if settings.STARTER_LIBRARY and Drug._meta.db_table in connection.introspection.table_names():
        install_library()
