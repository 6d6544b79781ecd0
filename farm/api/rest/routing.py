"""What every operation shares: its scope, its errors and its paging."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID

from django.http import HttpRequest
from ninja import Router
from ninja.security import HttpBearer
from pydantic import BaseModel, Field

from farm.api import callers
from farm.api.intake import Intake, locked_records
from farm.api.limits import MAX_REST_BYTES, check_size
from farm.api.models import Scope, Token
from farm.api.problems import Error, not_found
from farm.records import actions
from farm.records.models import Patient
from farm.records.record import Record
from farm.sites.access import audit

View = TypeVar("View", bound=Callable[..., Any])
Item = TypeVar("Item")
Id = Annotated[int, Field(ge=0, lt=2**53)]
ERRORS = frozenset([400, 401, 403, 404, 409, 411, 413, 422, 429])

router = Router()


class Call(HttpRequest):
    auth: Token


class Bearer(HttpBearer):
    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.scope = scope

    def __call__(self, request: HttpRequest) -> Token:
        return self.authenticate(request, "")

    def authenticate(self, request: HttpRequest, token: str) -> Token:
        caller = callers.authenticate(request, self.scope)
        check_size(request, MAX_REST_BYTES)
        return caller


def operation(method: str, path: str, scope: Scope, answer: type) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        router.api_operation(
            [method],
            path,
            auth=Bearer(scope),
            response={200: answer, ERRORS: Error},
            operation_id=view.__name__,
            summary=view.__name__.replace("_", " ").capitalize(),
            tags=[view.__module__.rpartition(".")[2].capitalize()],
            openapi_extra={"x-scope": scope.value},
        )(view)
        return view

    return decorate


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    after: Id = Field(0, description="The `next` of the page before.")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: int | None = Field(description="Send it as `after` for the next page. Null on the last.")


def page_of(rows: Sequence[Any], paging: Paging, shown: Callable[[Any], Item], by: str = "pk") -> dict[str, Any]:
    """`rows` begin past `paging.after`. Paging by id skips and repeats nothing while rows are added."""
    found = list(rows[: paging.limit + 1])
    last = getattr(found[-2], by) if len(found) > paging.limit else None
    return {"items": [shown(row) for row in found[: paging.limit]], "next": last}


def open_to_write(request: Call, patient: UUID) -> Intake:
    """Call it in a transaction."""
    (record,) = locked_records(request.auth.site, [patient])
    if record is None:
        raise not_found("patient")
    audit(request.auth.user, "opened record", site_id=request.auth.site_id, patient=patient)
    return Intake(request.auth, record)


def open_record(request: Call, patient: UUID) -> Record:
    try:
        return actions.open_record(actor=request.auth.user, site=request.auth.site, uuid=patient)
    except Patient.DoesNotExist:
        raise not_found("patient") from None
