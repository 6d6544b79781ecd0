"""A session ends when idle, and in production opens nothing until a second factor or single sign-on backs it."""

import time
from collections.abc import Callable
from typing import Any

from allauth.account.authentication import get_authentication_records
from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django_htmx.http import HttpResponseClientRefresh

from farm.sites.access import audit
from farm.sites.models import User

BEGAN, SEEN, BACKED = "began", "seen", "second factor"
SECONDS_BETWEEN_WRITES = 30
OPEN_WITHOUT_SECOND_FACTOR = {"mfa_activate_totp", "account_reauthenticate", "account_logout"}


class SessionGuard:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        return self.get_response(request)

    def process_view(self, request: HttpRequest, *_: Any) -> HttpResponse | None:
        if not request.user.is_authenticated:
            return None
        now, session = time.time(), request.session
        idle, age = now - session.setdefault(SEEN, now), now - session.setdefault(BEGAN, now)
        if idle > settings.IDLE_SECONDS or age > settings.SESSION_COOKIE_AGE:
            return _signed_out(request, "You were signed out after a while. Sign in again to go on.")
        # A page that polls is not a person at work.
        if idle > SECONDS_BETWEEN_WRITES and "HX-Request" not in request.headers:
            session[SEEN] = now
        if not settings.NEEDS_SECOND_FACTOR or _is_backed(request):
            return None
        if is_mfa_enabled(request.user):
            return _signed_out(request, "Sign in again, with your code.")
        is_open = request.resolver_match and request.resolver_match.url_name in OPEN_WITHOUT_SECOND_FACTOR
        if is_open:
            return None
        if not messages.get_messages(request):
            messages.info(
                request, "You need an authenticator app on your phone to go on. Confirm your password, and set one up."
            )
        return redirect("mfa_activate_totp")


def _is_backed(request: HttpRequest) -> bool:
    methods = {record["method"] for record in get_authentication_records(request, request.user)}
    return bool(request.session.get(BACKED, "mfa" in methods) or "socialaccount" in methods)


def _signed_out(request: HttpRequest, why: str) -> HttpResponse:
    logout(request)
    messages.info(request, why)
    return HttpResponseClientRefresh() if "HX-Request" in request.headers else redirect_to_login(request.path)


def on_authenticator_added(request: HttpRequest, user: User, **_: Any) -> None:
    request.session[BACKED] = True
    audit(user, "added second factor")


def on_authenticator_removed(request: HttpRequest, user: User, **_: Any) -> None:
    request.session[BACKED] = False
    audit(user, "removed second factor")


def on_signed_in(user: User, **_: Any) -> None:
    audit(user, "signed in")


def on_new_password(user: User, **_: Any) -> None:
    audit(user, "changed password")
