"""How much a caller may send, and how often."""

import threading
from collections.abc import Collection
from datetime import datetime, timedelta
from math import ceil
from typing import Any

from django.db.models import Case, F, Q, When
from django.http import HttpRequest
from django.utils import timezone
from pydantic_core import from_json

from farm.api.models import Token
from farm.api.problems import Problem, fault
from farm.engine.values import Place

MAX_REST_BYTES = 2_000_000
MAX_FHIR_BYTES = 10_000_000
MAX_RECORDS = 5000
# Each patient's alerts are worked out anew, while on SQLite every other writer waits.
MAX_PATIENTS = 500
# Each record is checked against all of the patient's others.
MAX_OF_A_PATIENT = 1000
MAX_DEPTH = 32
MAX_OBJECTS = 500_000
LARGEST_NUMBER = 1e15
REQUESTS_A_MINUTE = 600
# A process takes this many of a token's requests from the database at once, so that few requests write to it.
PERMITS_AT_ONCE = 20

# For each token, the minute and the permits that this process has left in it. None once the minute's are all taken.
_permits: dict[str, tuple[datetime, int | None]] = {}
_counting = threading.Lock()


def count_request(token: Token) -> None:
    now = timezone.now()
    minute = now.replace(second=0, microsecond=0)
    with _counting:
        counted, left = _permits.get(token.secret_hash, (minute, 0))
        left = left if counted == minute else 0
        if left:
            _permits[token.secret_hash] = minute, left - 1
            return
    granted = left is not None and _take_permits(token, minute)
    with _counting:
        counted, left = _permits.get(token.secret_hash, (minute, 0))
        spare = (left or 0) if counted == minute else 0
        _permits[token.secret_hash] = minute, spare + PERMITS_AT_ONCE - 1 if granted else spare or None
    if not granted:
        wait = ceil((minute + timedelta(minutes=1) - now).total_seconds())
        text = f"A token may make {REQUESTS_A_MINUTE} requests a minute. Try again in {wait} s."
        raise Problem(429, "throttled", text, headers={"Retry-After": str(wait)})


def _take_permits(token: Token, minute: datetime) -> bool:
    same_minute = Q(used_at=minute)
    with_room = Token.objects.filter(~same_minute | Q(permits__lt=REQUESTS_A_MINUTE), pk=token.pk)
    permits = Case(When(same_minute, then=F("permits") + PERMITS_AT_ONCE), default=PERMITS_AT_ONCE)
    return bool(with_room.update(permits=permits, used_at=minute))


def check_size(request: HttpRequest, most: int) -> None:
    """Before a byte is read. Django reads no further than the declared length."""
    length = request.headers.get("Content-Length", "")
    if not length and "Transfer-Encoding" in request.headers:
        raise Problem(411, "length_required", "Send the body with its Content-Length, and not in chunks.")
    if length.isdecimal() and int(length) > most:
        raise too_large(f"A body may have {most:,} bytes")


def check_counts(records_by_patient: Collection[int]) -> None:
    if len(records_by_patient) > MAX_PATIENTS:
        raise too_large(f"A request may be of {MAX_PATIENTS:,} patients")
    if sum(records_by_patient) > MAX_RECORDS or max(records_by_patient, default=0) > MAX_OF_A_PATIENT:
        raise too_large(f"A request may have {MAX_RECORDS:,} records, and {MAX_OF_A_PATIENT:,} of one patient,")


def too_large(limit: str) -> Problem:
    return Problem(413, "too_large", f"{limit} at most. Send it in parts.")


def read_json(body: bytes) -> Any:
    if body.count(b"{") + body.count(b"[") > MAX_OBJECTS:
        raise too_large(f"A body may have {MAX_OBJECTS:,} objects and lists")
    try:
        value = from_json(body)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _unreadable((), f"It is nested more than {MAX_DEPTH} deep.") from None
        raise _unreadable((), f"It is not JSON in UTF-8: {error}.") from None
    _check(value, ())
    return value


def _check(value: object, place: Place) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise _unreadable(place, "Text cannot hold a NUL character.")
    elif isinstance(value, dict | list):
        if len(place) >= MAX_DEPTH:
            raise _unreadable(place, f"It is nested more than {MAX_DEPTH} deep.")
        if len(value) > MAX_RECORDS:
            raise too_large(f"A list may have {MAX_RECORDS:,} items")
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _check(inner, (*place, key))
    elif isinstance(value, int | float) and not abs(value) < LARGEST_NUMBER:
        raise _unreadable(place, f"A number must be finite, and under {LARGEST_NUMBER:g}.")


def _unreadable(place: Place, why: str) -> Problem:
    return Problem(400, "unreadable", "The body cannot be read.", [fault(place, why)])
