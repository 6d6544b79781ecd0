"""The one form of a refused request. REST sends it as it is, and FHIR as an OperationOutcome."""

from collections.abc import Mapping, Sequence

import pydantic
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpResponse

from farm.engine.errors import Refusal
from farm.engine.values import Place, faults

MAX_FAULTS = 100


class Fault(pydantic.BaseModel):
    at: str = pydantic.Field(description="The place in the request, such as records[3].unit.")
    message: str


class Error(pydantic.BaseModel):
    code: str = pydantic.Field(description="A fixed word for the kind of error, such as invalid or unconfirmed.")
    message: str
    faults: list[Fault] = []
    confirmed: str | None = pydantic.Field(None, description="Send this back to confirm the doubtful values.")


class Problem(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        faults: Sequence[Fault] = (),
        *,
        confirmed: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, dict(headers or {})
        self.error = Error(code=code, message=message, faults=list(faults[:MAX_FAULTS]), confirmed=confirmed)

    def response(self) -> HttpResponse:
        body = self.error.model_dump_json(exclude_none=True)
        return HttpResponse(body, "application/json", self.status, headers=self.headers)


# What an action or a reader raises on bad input.
REFUSALS = (Problem, Refusal, ValidationError, pydantic.ValidationError, PermissionDenied, Http404)


def problem_of(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case ValidationError() | pydantic.ValidationError():
            return invalid(faults_of(error))
        case PermissionDenied():
            return Problem(403, "forbidden", str(error))
        case Http404():
            return not_found("address")
    return Problem(409, "conflict", str(error))


def invalid(found: Sequence[Fault]) -> Problem:
    return Problem(422, "invalid", "The request is not valid, and nothing was stored.", found)


def not_found(what: str) -> Problem:
    return Problem(404, "not_found", f"There is no such {what} here.")


def faults_of(error: Exception, place: Place = ()) -> list[Fault]:
    if isinstance(error, pydantic.ValidationError):
        return [fault((*place, *inner), text) for inner, text in faults(error)]
    if isinstance(error, ValidationError):
        by_field = ValidationError(error.update_error_dict({})).message_dict
        return [fault((*place, field), text) for field, texts in by_field.items() for text in texts]
    return [fault(place, str(error))]


def fault(place: Place, message: str) -> Fault:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in place)
    return Fault(at=path.removeprefix("."), message=message)
