from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.urls import reverse

from config.cli import PORTAL_SUMMARIES
from farm.sites.actions import invite_first_operator


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["invite_operator"]

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(settings.ADDRESS + reverse("join", args=[invite_first_operator()]))
