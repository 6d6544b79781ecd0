"""Puts the operations together, and gives every error the one form."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser

from farm.api.limits import read_json
from farm.api.problems import REFUSALS, Fault, Problem, fault, invalid, problem_of
from farm.api.rest import advice, drugs, facts, patients, records, refused  # noqa: F401
from farm.api.rest.docs import Reference
from farm.api.rest.routing import router

UNION_TAGS = {*facts.SCHEMAS, "laboratory"}


class StrictJson(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return read_json(request.body)


api = NinjaAPI(
    title="Dosefarm REST API",
    version="1",
    description="Send a site's token as `Authorization: Bearer TOKEN`. The site's manager issues it.",
    urls_namespace="rest",
    docs=Reference(),
    parser=StrictJson(),
    default_router=router,
)


def refuse(request: HttpRequest, error: Any) -> HttpResponse:
    if isinstance(error, ValidationError):
        problem = invalid([_fault(each) for each in error.errors])
    elif isinstance(error, HttpError):
        cause = error.__cause__
        problem = cause if isinstance(cause, Problem) else Problem(error.status_code, "unreadable", f"{error}.")
    else:
        problem = problem_of(error)
    token = getattr(request, "auth", None)
    if token and request.method == "POST" and refused.raise_alarms(request, token):
        problem.error.message += " It holds what may be an alert level, so the site has been alerted."
    return problem.response()


def _fault(error: dict[str, Any]) -> Fault:
    """Without the name of the view's argument, and the tag that pydantic puts after each record."""
    source, *place = error["loc"]
    place = place[1:] if source == "body" else place[-1:]
    tagged = [before == "record" or isinstance(before, int) for before in ["", *place]]
    kept = [part for part, may_be_tag in zip(place, tagged, strict=False) if not (may_be_tag and part in UNION_TAGS)]
    return fault(tuple(kept), error["msg"].removeprefix("Value error, "))


for kind in (*REFUSALS, ValidationError, HttpError):
    api.add_exception_handler(kind, refuse)
