from allauth.account.adapter import DefaultAccountAdapter
from django.http import HttpRequest


class Adapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(
        self, request: HttpRequest, level: int, message_template: str, *args: object, **more: object
    ) -> None:
        """That one is signed in needs no saying."""
        if "logged_" not in message_template:
            super().add_message(request, level, message_template, *args, **more)
