"""gunicorn's settings: `gunicorn --config python:config.gunicorn`. WEB_CONCURRENCY sets the number of processes."""

import os
from typing import Any

wsgi_app = "config.wsgi:application"
bind = os.environ.get("BIND", "127.0.0.1:8000")
workers = int(os.environ.get("WEB_CONCURRENCY", "2"))
threads = 4
# Longer than in deploy/Caddyfile: if gunicorn closed an idle connection first, some requests would be reset.
keepalive = 75
control_socket_disable = True
# A first start may have to compile the kernels.
timeout = 180


def post_worker_init(worker: Any) -> None:
    from farm.curation.actions import warm_up

    warm_up()
