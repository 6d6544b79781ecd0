"""What a write answers, and how a retry with the same Idempotency-Key gets the same answer."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Literal
from uuid import UUID

from django.db import transaction
from django.http import HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from ninja import Header
from pydantic import BaseModel, Field

from farm.api.intake import Offered
from farm.api.models import Receipt
from farm.api.problems import Problem
from farm.api.rest.routing import Call

KEPT_FOR = timedelta(days=2)
IdempotencyKey = Annotated[
    str | None, Header(alias="Idempotency-Key", max_length=255, description="A header, unique to this write.")
]
OUTCOMES = "`duplicate`: it was there already. `superseded`: it was, and has since been corrected or withdrawn."


class Row(BaseModel):
    kind: str
    id: int
    outcome: Literal["stored", "duplicate", "superseded", "withdrawn"] = Field(description=OUTCOMES)


class Written(BaseModel):
    """One row for each record that was sent, in their order."""

    patient: UUID
    records: list[Row]


class WrittenBatch(BaseModel):
    patients: list[Written]


def row_of(offered: Offered) -> Row:
    return Row(kind=offered.entry.kind, id=offered.entry.pk, outcome=offered.outcome)


@transaction.atomic
def once(request: Call, key: str | None, write: Callable[[], BaseModel]) -> HttpResponse:
    """The receipt is written first and with the records, so that a twin that runs at the same time waits for it."""
    if not key:
        return _answer(write().model_dump_json())
    Receipt.objects.filter(token=request.auth, created_at__lt=timezone.now() - KEPT_FOR).delete()
    request_hash = _keyed(f"{request.method} {request.path} ".encode() + request.body)
    receipt, is_new = Receipt.objects.get_or_create(
        token=request.auth, key_hash=_keyed(key.encode()), defaults={"request_hash": request_hash}
    )
    if receipt.request_hash != request_hash:
        raise Problem(422, "key_reused", "This Idempotency-Key was used for another request.")
    if not is_new:
        return _answer(receipt.answer, {"Idempotent-Replayed": "true"})
    receipt.answer = write().model_dump_json()
    receipt.save(update_fields=["answer"])
    return _answer(receipt.answer)


def _keyed(content: bytes) -> str:
    """With the secret key, so that the database alone cannot confirm a guess at what was sent."""
    return salted_hmac(__name__, content, algorithm="sha256").hexdigest()


def _answer(body: str, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(body, "application/json", headers=headers)
