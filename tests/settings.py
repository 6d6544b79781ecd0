"""The tests' settings: embedded mode in a scratch folder, or PostgreSQL and Redis where their variables are set."""

import os
import tempfile
from datetime import timedelta
from unittest import mock

import environ

os.environ.setdefault("DOSEFARM_TEST_HOME", tempfile.mkdtemp(prefix="dosefarm-tests-"))
with mock.patch.dict(os.environ, DATABASE_URL="", EMAIL_URL="", DOSEFARM_HOME=os.environ["DOSEFARM_TEST_HOME"]):
    from config.settings import *  # noqa: F403
    from config.settings import DATA_FOLDER, DATABASES

if os.environ.get("DATABASE_URL"):
    DATABASES = {"default": environ.Env.db_url_config(os.environ["DATABASE_URL"]) | {"CONN_MAX_AGE": 0}}
    # Named by the scratch folder, so that two runs can share a server.
    DATABASES["default"]["TEST"] = {"NAME": "test_" + DATA_FOLDER.parent.name.replace("-", "_")}
else:
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_FOLDER / "test.sqlite3")}
if os.environ.get("DOSEFARM_TEST_DATABASE"):
    DATABASES["default"]["NAME"] = os.environ["DOSEFARM_TEST_DATABASE"]
if os.environ.get("REDIS_URL"):
    CELERY_BROKER_URL, EMBEDDED_BROKER = os.environ["REDIS_URL"], None
    CELERY_BROKER_TRANSPORT_OPTIONS = {"global_keyprefix": f"{DATA_FOLDER}:"}

ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True
STARTER_LIBRARY = False
JOB_LEASE = timedelta(seconds=4)
TICK = timedelta(seconds=1)
