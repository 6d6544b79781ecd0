"""The Celery app: `celery -A config.celery worker` and `celery -A config.celery beat`."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

app = Celery("dosefarm")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
