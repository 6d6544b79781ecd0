"""What a load balancer and Prometheus ask."""

import hmac
from functools import cache

from celery import current_app
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.db.migrations.executor import MigrationExecutor
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from farm.operations.metrics import Metrics


@login_not_required
@never_cache
def live(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"live": True})


@login_not_required
@never_cache
def ready(request: HttpRequest) -> HttpResponse:
    """Without the broker it is still ready, since records and advice need none."""
    database = _database_is_ready()
    return JsonResponse({"database": database, "broker": broker_answers()}, status=200 if database else 503)


def _database_is_ready() -> bool:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        if not _is_migrated():
            _is_migrated.cache_clear()
            return False
    except Error:
        return False
    return True


@cache
def _is_migrated() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def broker_answers() -> bool:
    try:
        with current_app.connection_for_write() as broker:
            broker.ensure_connection(max_retries=0, timeout=2)
    except Exception:
        return False
    return True


@login_not_required
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    given, wanted = request.headers.get("Authorization", "").encode(), f"Bearer {settings.METRICS_TOKEN}".encode()
    if not settings.METRICS_TOKEN or not hmac.compare_digest(given, wanted):
        raise Http404
    registry = CollectorRegistry()
    registry.register(Metrics())
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)
