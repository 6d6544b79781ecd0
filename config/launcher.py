"""Runs the portal, its workers and beat on one machine, until Ctrl-C."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection
from filelock import FileLock, Timeout
from waitress import create_server

from config.celery import app
from config.wsgi import application
from farm.curation.actions import warm_up

QUEUES = ("housekeeping", "refits", "imports", "studies")
# A worker for each queue, so that a long refit delays no mail and no sweep.
CHILDREN = [
    ["beat"],
    *(["worker", "--pool=solo", f"--queues={queue}", f"--hostname={queue}@%h"] for queue in QUEUES),
]


def launch(*, port: int, greet: Callable[[str], None]) -> None:
    """`greet` gets the address, once the database is ready and before the first request is served."""
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, signal.default_int_handler)
    settings.DATA_FOLDER.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with suppress(KeyboardInterrupt), FileLock(settings.DATA_FOLDER / "lock", timeout=0):
            server = listen(port)
            prepare()
            greet(f"http://127.0.0.1:{server.effective_port}")
            connection.close()
            threading.Thread(target=server.run, daemon=True).start()
            # The demo opens before every kernel is loaded.
            threading.Thread(target=warm_up, daemon=True).start()
            supervise()
    except Timeout:
        raise CommandError(f"Dosefarm is already running on {settings.DATA_FOLDER}.") from None


def listen(port: int) -> Any:
    try:
        # In production the forwarded headers come from the TLS proxy on this machine, and Django reads them.
        keep = settings.PRODUCTION
        return create_server(application, host="127.0.0.1", port=port, clear_untrusted_proxy_headers=not keep)
    except (OSError, ValueError) as error:
        raise CommandError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from None


def prepare() -> None:
    call_command("migrate", verbosity=0)
    if not settings.DEMO:
        warm_up()
    if settings.EMBEDDED_BROKER:
        # Children that create the broker's tables at the same moment collide.
        with app.connection_for_write() as broker:
            for queue in QUEUES:
                app.amqp.queues[queue](broker.default_channel).declare()


def supervise() -> None:
    """Start a child again when it dies."""
    children = [start(words) for words in CHILDREN]
    try:
        while True:
            time.sleep(2)
            children = [c if c.poll() is None else start(words) for c, words in zip(children, CHILDREN, strict=True)]
    finally:
        stop(children)


def start(words: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "config.child", *words]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=subprocess.PIPE, start_new_session=True)


def stop(children: list[subprocess.Popen[bytes]]) -> None:
    """A job that is cut short is taken up again at the next start."""
    for child in children:
        child.kill()
    for child in children:
        child.wait()
