"""Celery as a child of the launcher. It ends when the launcher does, however that came about."""

import os
import sys
import threading
import warnings

from celery.exceptions import SecurityWarning

from config.celery import app


def end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    # It speaks of a --uid option that the launcher does not have.
    warnings.simplefilter("ignore", SecurityWarning)
    app.start(["--quiet", *sys.argv[1:]])
