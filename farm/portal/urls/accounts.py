"""The parts of django-allauth that are used. It has no sign-up here, and no one changes their own address."""

from allauth.account import views as account
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as codes
from allauth.mfa.totp import views as totp
from allauth.socialaccount.providers.openid_connect import views as oidc
from csp.decorators import csp_update
from django.urls import path, register_converter
from django.urls.converters import StringConverter
from django.views.generic import RedirectView

from farm.portal.views import people


class Base36(StringConverter):
    regex = "[0-9A-Za-z]+"


register_converter(Base36, "base36")
with_qr_code = csp_update({"img-src": ["'self'", "data:"]})
provider = {"provider_id": "organisation"}

urlpatterns = [
    path("sign-in/", account.login, name="account_login"),
    path("sign-in/closed/", account.account_inactive, name="account_inactive"),
    path("sign-in/code/", mfa.authenticate, name="mfa_authenticate"),
    path("sign-in/reset/", account.password_reset, name="account_reset_password"),
    path("sign-in/reset/sent/", account.password_reset_done, name="account_reset_password_done"),
    path("sign-in/reset/done/", account.password_reset_from_key_done, name="account_reset_password_from_key_done"),
    path(
        "sign-in/reset/<base36:uidb36>-<str:key>/",
        account.password_reset_from_key,
        name="account_reset_password_from_key",
    ),
    path("sign-in/organisation/", people.with_provider(oidc.login), provider, name="openid_connect_login"),
    path("sign-in/organisation/back/", people.with_provider(oidc.callback), provider, name="openid_connect_callback"),
    path("sign-in/organisation/cancelled/", RedirectView.as_view(url="/"), name="socialaccount_login_cancelled"),
    path("account/", people.account, name="mfa_index"),
    path("account/sign-out/", account.logout, name="account_logout"),
    path("account/password/", account.password_change, name="account_change_password"),
    path("account/password/none/", RedirectView.as_view(url="/account/"), name="account_set_password"),
    path("account/confirm/", account.reauthenticate, name="account_reauthenticate"),
    path("account/confirm/code/", mfa.reauthenticate, name="mfa_reauthenticate"),
    path("account/app/", with_qr_code(totp.activate_totp), name="mfa_activate_totp"),
    path("account/app/remove/", totp.deactivate_totp, name="mfa_deactivate_totp"),
    path("account/codes/", codes.view_recovery_codes, name="mfa_view_recovery_codes"),
    path("account/codes/new/", codes.generate_recovery_codes, name="mfa_generate_recovery_codes"),
    path("join/<str:token>/", people.join, name="join"),
]
