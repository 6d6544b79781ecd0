from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.urls import reverse

from config.cli import PORTAL_SUMMARIES
from config.launcher import launch
from farm.sites.actions import invite_first_operator
from farm.sites.models import Membership, Role


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["serve"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, **options: Any) -> None:
        launch(port=options["port"], greet=self.greet)

    def greet(self, address: str) -> None:
        lines = self.welcome(settings.ADDRESS if settings.PRODUCTION else address)
        place = "Put a TLS proxy in front of it." if settings.PRODUCTION else f"Its data are in {settings.DATA_FOLDER}."
        self.stdout.write("\n".join(["", f"Dosefarm is at {address}/", *lines, "", place, "Ctrl-C stops it."]))
        self.stdout.flush()

    def welcome(self, address: str) -> list[str]:
        if Membership.objects.filter(role=Role.OPERATOR).exists():
            return []
        return ["", "Become its first operator at", address + reverse("join", args=[invite_first_operator()])]
