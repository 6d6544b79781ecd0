"""Logs that hold no patient data: no address as it was asked for, and no error's own words, which may quote a row."""

import json
import logging
import re
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest, HttpResponse

log = logging.getLogger("farm.requests")

# These put a path, a header or a task's error among their messages' arguments.
QUOTING = ("django", "celery.app.trace", "waitress")


class PlainFormatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        error = record.exc_info[1] if record.exc_info else None
        quoting = record.name.startswith(QUOTING) or (error is not None and not record.name.startswith("farm"))
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": _without_values(record) if quoting else record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if isinstance(request := getattr(record, "request", None), HttpRequest):
            fields["route"] = route_of(request)
        if error is not None:
            frames = traceback.extract_tb(error.__traceback__)
            fields |= {"error": type(error).__name__, "at": [f"{f.filename}:{f.lineno} in {f.name}" for f in frames]}
        return fields

    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        frames = fields.pop("at", [])
        return "\n  ".join([" ".join(map(str, fields.values())), *frames])


class JsonFormatter(PlainFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))


def _without_values(record: logging.LogRecord) -> str:
    wording = re.sub(r"%(\(\w+\))?[sdr]", "", str(record.msg)) if record.args else ""
    return wording.strip(": ") or "failed"


def route_of(request: HttpRequest) -> str:
    """The pattern, such as clinic/<int:site>/patients/, without its values or query."""
    return request.resolver_match.route if request.resolver_match else "unknown"


def log_requests(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def logged(request: HttpRequest) -> HttpResponse:
        began = time.perf_counter()
        response = get_response(request)
        milliseconds = round(1000 * (time.perf_counter() - began))
        fields = {"method": request.method, "route": route_of(request), "status": response.status_code}
        log.info("request", extra={"fields": fields | {"ms": milliseconds}})
        return response

    return logged
