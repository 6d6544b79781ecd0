"""The `dosefarm` entry point. Commands on files start without Django, which they do not need."""

import os
import sys

from farm import commands


def main() -> None:
    words = sys.argv[1:]
    if words and words[0] in commands.SUMMARIES:
        sys.exit(commands.run(words))
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    from django.core.management import execute_from_command_line

    execute_from_command_line(["dosefarm", *words])
