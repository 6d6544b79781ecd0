"""A production installation on this machine: the deployment's own process commands, on servers that a test can stop."""

import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.services.stack import ROOT, wait_for

SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
WEB = "gunicorn --config python:config.gunicorn"
EVERY = ("web", "beat", "housekeeping", "refits", "imports", "studies")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    found = shutil.which(name) or max(map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), default=None)
    return found or pytest.skip(f"Needs {name}: `apt-get install postgresql redis-server caddy`.")


class Installation:
    """Use it in a `with`. PostgreSQL and Redis are running then, and the database is empty."""

    def __init__(self, **more):
        self.folder = Path(tempfile.mkdtemp(prefix="dosefarm-production-"))
        self.ports = {name: free_port() for name in ("postgres", "redis", "web", "proxy")}
        self.url, self.processes = f"https://localhost:{self.ports['proxy']}", {}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DJANGO", "DOSEFARM"))}
        self.env = inherited | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "DATABASE_URL": f"postgres://dosefarm@127.0.0.1:{self.ports['postgres']}/dosefarm",
            "REDIS_URL": f"redis://127.0.0.1:{self.ports['redis']}",
            "SECRET_KEY": os.urandom(32).hex(),
            "ALLOWED_HOSTS": "localhost",
            "BIND": f"127.0.0.1:{self.ports['web']}",
            **more,
        }

    def __enter__(self):
        # PostgreSQL refuses to run as root.
        self.owner = pwd.getpwnam("postgres").pw_uid if os.geteuid() == 0 else None
        os.chown(self.folder, self.owner or -1, -1)
        options = ["--username", "dosefarm", "--auth", "trust", "--encoding", "UTF8", "--no-sync"]
        self._as_owner(program("initdb"), *options)
        self.start("postgres", "redis")
        self.sql("CREATE DATABASE dosefarm", database="postgres")
        return self

    def __exit__(self, *error):
        self.kill(*self.processes, "postgres")
        if error[0]:
            print("\n".join(line for line in self.logs().splitlines() if "farm.requests" not in line)[-8000:])
        shutil.rmtree(self.folder)

    def _as_owner(self, *words, check=True):
        env = os.environ | {"PGDATA": str(self.folder / "data")}
        subprocess.run(words, user=self.owner, env=env, cwd=self.folder, check=check, stdout=subprocess.DEVNULL)

    def sql(self, statement, *values, database="dosefarm"):
        url = self.env["DATABASE_URL"].rpartition("/")[0]
        with psycopg.connect(f"{url}/{database}", autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def run(self, command, check=True):
        done = subprocess.run(shlex.split(command), env=self.env, cwd=self.folder, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def start(self, *names):
        """A name such as "refits-2" is one more of that service."""
        for name in names:
            if name == "postgres":
                options = f"-p {self.ports['postgres']} -k {self.folder} -c listen_addresses=127.0.0.1"
                self._as_owner(program("pg_ctl"), "--wait", "--log", "postgres.out", "--options", options, "start")
            else:
                self.spawn(name, *self._command(name))
        if "web" in names:
            wait_for(self.is_ready, seconds=300)
        if "redis" in names:
            wait_for(lambda: "PONG" in self.run(f"redis-cli -p {self.ports['redis']} ping", check=False))

    def _command(self, name):
        service = name.partition("-")[0]
        if service == "redis":
            return f"{program('redis-server')} --bind 127.0.0.1 --port {self.ports['redis']} --save ''", {}
        if service == "proxy":
            # The deployment's own file, but for a certificate that no system trusts and no port but this one.
            local = "{\n\tadmin off\n\tskip_install_trust\n\tauto_https disable_redirects\n\tdefault_bind 127.0.0.1"
            (self.folder / "Caddyfile").write_text((ROOT / "deploy/Caddyfile").read_text().replace("{", local, 1))
            places = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(self.folder))
            return f"{program('caddy')} run", places | {"ALLOWED_HOSTS": self.url, "UPSTREAM": self.env["BIND"]}
        command = SERVICES[service].get("command", WEB)
        return command + (f" --hostname {name}@%h" if " worker " in command else ""), {}

    def spawn(self, name, command, env=None):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                shlex.split(command),
                env=self.env | (env or {}),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, *names):
        """With no warning, as a power cut would."""
        for name in names:
            if name == "postgres":
                self._as_owner(program("pg_ctl"), "--mode", "immediate", "stop", check=False)
            elif process := self.processes.pop(name, None):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def is_ready(self):
        with suppress(OSError):
            return urllib.request.urlopen(f"http://localhost:{self.ports['web']}/health/ready", timeout=5).status == 200
        return False

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()}" for path in sorted(self.folder.glob("*.log")))
