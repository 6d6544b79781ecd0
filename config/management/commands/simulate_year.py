import os
import subprocess
import sys
import tempfile
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.utils import timezone

from config.cli import PORTAL_SUMMARIES
from farm.demo.year import SITES, Plan, Week, Year
from farm.demo.year_results import Results
from farm.sites.models import User


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["simulate_year"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--seed", type=int, default=1)
        parser.add_argument("--keep", type=Path, help="an empty folder; open it by DOSEFARM_HOME=KEEP dosefarm demo")
        parser.add_argument("--here", action="store_true", help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        if options["seed"] < 0:
            raise CommandError("The seed cannot be negative.")
        if options["here"] and settings.DEMO:
            return self.simulate(Plan(seed=options["seed"]))
        # In a new process, whose settings reach neither this installation's database nor its broker.
        with tempfile.TemporaryDirectory() as scratch:
            home = {"DOSEFARM_HOME": str(options["keep"] or scratch), "DOSEFARM_DEMO": "true", "DATABASE_URL": ""}
            env = os.environ | home | {"DJANGO_SETTINGS_MODULE": "config.settings"}
            env["PYTHONPATH"] = str(Path(__file__).parents[3])
            words = [sys.executable, "-m", "django", "simulate_year", "--here", "--seed", str(options["seed"])]
            sys.exit(subprocess.run(words, env=env, check=False).returncode)

    def simulate(self, plan: Plan) -> None:
        import config.celery  # noqa: F401

        call_command("migrate", verbosity=0)
        if User.objects.exists():
            raise CommandError(f"{settings.DATA_FOLDER} holds data already. Name an empty folder.")
        year, weeks = Year(plan, timezone.now()), []
        self.stdout.write("All of this is simulated.\n\nWeek  Levels  Newest  Live  In doubt  Drifted")
        for week in year.run():
            weeks.append(week)
            self.stdout.write(_line(week))
        findings = Results.of(year, weeks).findings
        self.stdout.write("\n".join(["", *(text if met else f"FAILED: {text}" for met, text in findings)]))
        if not all(met for met, _ in findings):
            sys.exit(1)


def _line(week: Week) -> str:
    in_doubt, drifted = (" ".join(SITES[place][0] for place in places) for places in (week.in_doubt, week.drifted))
    return f"{week.number:4}{week.levels:8}{week.newest.number:8}{week.live.number:6}  {in_doubt:10}{drifted}".rstrip()
