from django.apps import AppConfig


class PortalConfig(AppConfig):
    name = "farm.portal"

    def ready(self) -> None:
        from allauth.account import signals as account
        from allauth.mfa import signals as mfa

        from farm.portal import sessions

        account.user_logged_in.connect(sessions.on_signed_in)
        account.password_changed.connect(sessions.on_new_password)
        account.password_reset.connect(sessions.on_new_password)
        mfa.authenticator_added.connect(sessions.on_authenticator_added)
        mfa.authenticator_removed.connect(sessions.on_authenticator_removed)
