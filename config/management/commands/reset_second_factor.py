from argparse import ArgumentParser
from typing import Any

from allauth.mfa.models import Authenticator
from django.core.management import BaseCommand, CommandError
from django.db import transaction

from config.cli import PORTAL_SUMMARIES
from farm.sites.access import audit
from farm.sites.models import User


class Command(BaseCommand):
    help = PORTAL_SUMMARIES["reset_second_factor"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email")

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        user = User.objects.filter(email=options["email"].lower()).first()
        if user is None:
            raise CommandError("No account has this address.")
        Authenticator.objects.filter(user=user).delete()
        audit(None, "reset second factor", user)
        self.stdout.write(f"{user} sets up an authenticator app again at the next sign-in.")
