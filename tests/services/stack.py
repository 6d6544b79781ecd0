"""`dosefarm serve` as a process of its own, with its real workers and beat, on the tests' database and broker."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.db import connection

ROOT = Path(__file__).parents[2]


def wait_for(found, seconds=120, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return result


@contextmanager
def running(words, env, folder, command=(sys.executable, str(ROOT / "manage.py"))):
    """Until it has printed its address, and stopped as by Ctrl-C."""
    log = folder / f"log-{time.monotonic_ns()}"
    with log.open("w") as out:
        process = subprocess.Popen([*command, *words, "--port", "0"], env=env, cwd=folder, stdout=out, stderr=out)
    try:
        wait_for(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, seconds=400)
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(url=re.search(r"http://[\d.:]+", log.read_text())[0], process=process, log=log)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(30)
        print(log.read_text())


@pytest.fixture
def stack(transactional_db, tmp_path):
    """Call it to start, once the test has stored what the first tick should find."""
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DOSEFARM_TEST_HOME": str(tmp_path),
        "DOSEFARM_TEST_DATABASE": str(connection.settings_dict["NAME"]),
    }
    return lambda: running(["serve"], env, tmp_path)
