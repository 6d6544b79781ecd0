"""How django-allauth signs people in here: by invitation only, with secrets encrypted, and audited."""

import base64
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from cryptography.fernet import Fernet, MultiFernet
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest
from django.shortcuts import render
from django.utils.crypto import salted_hmac

from farm.sites import actions
from farm.sites.models import User

INVITATION = "invitation"


class Accounts(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, request: HttpRequest, level: int, message_template: str, *args: Any, **more: Any) -> None:
        """That one is signed in needs no saying."""
        if "logged_" not in message_template:
            super().add_message(request, level, message_template, *args, **more)

    def send_password_reset_mail(self, user: User, email: str, context: dict[str, Any]) -> None:
        """Not to someone whom their organisation signs in, since a password would outlast their leaving it."""
        if settings.SENDS_MAIL and user.has_usable_password():
            super().send_password_reset_mail(user, email, context)


class SecondFactors(DefaultMFAAdapter):  # type: ignore[misc]
    def encrypt(self, text: str) -> str:
        return _cipher().encrypt(text.encode()).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return _cipher().decrypt(encrypted_text).decode()


def _cipher() -> MultiFernet:
    secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    keys = (salted_hmac("second factor", "key", secret, algorithm="sha256").digest() for secret in secrets)
    return MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in keys)


class SingleSignOn(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest, sociallogin: Any) -> bool:
        return False

    @transaction.atomic
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        """A first sign-in needs an address that the provider has verified, with an account or an open invitation."""
        if sociallogin.is_existing:
            return
        email = next((each.email.lower() for each in sociallogin.email_addresses if each.verified), "")
        invitation = actions.find_invitation(request.session.pop(INVITATION, ""))
        user = User.objects.filter(email=email, is_service=False).first()
        if user is None and email and invitation and invitation.email in ("", email):
            name = sociallogin.account.get_provider_account().get_user_data().get("name") or email
            user = actions.join_as_new_user(invitation=invitation, email=email, name=name[:100], password=None)
        if user is None:
            reason = "Your organisation knows you, but you have no account here. Open your invitation's link first."
            raise ImmediateHttpResponse(render(request, "refused.html", {"reason": reason}, status=403))
        actions.hand_over_to_provider(user)
        user.authenticator_set.all().delete()  # type: ignore[attr-defined]
        sociallogin.connect(request, user)
