from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from config.cli import PORTAL_SUMMARIES
from farm.engine.errors import Refusal
from farm.operations.backup import back_up


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["backup"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            counts = back_up(options["file"])
        except (Refusal, OSError) as error:
            raise CommandError(error) from None
        self.stdout.write(f"Wrote {sum(counts.values()):,} rows. The file holds patients' records: encrypt it.")
