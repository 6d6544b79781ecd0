"""Celery as a child of the launcher. It ends when the launcher does, however that came about."""

import os
import sys
import threading

from config.celery import app


def end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    app.start(["--quiet", *sys.argv[1:]])
