from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from config.cli import PORTAL_SUMMARIES
from farm.engine.errors import Refusal
from farm.operations.backup import restore


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["restore"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            notes = restore(options["file"])
        except (Refusal, OSError) as error:
            raise CommandError(error) from None
        self.stdout.write(" ".join(["Restored.", *notes]))
