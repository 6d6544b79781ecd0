from typing import Any

from django.apps import AppConfig
from django.core.management import call_command
from django.db.models.signals import post_migrate


class SitesConfig(AppConfig):
    name = "farm.sites"

    def ready(self) -> None:
        post_migrate.connect(finish_schema, sender=self)


def finish_schema(**_: Any) -> None:
    from farm.sites.immutable import forbid_updates

    call_command("createcachetable", verbosity=0)
    forbid_updates()
