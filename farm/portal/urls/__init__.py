"""The first part of an address says who may open it."""

from allauth.account import views as account
from django.urls import include, path

from farm.portal.views import drugs, people, sites

urlpatterns = [
    path("", sites.home, name="home"),
    path("sign-in/", account.login, name="account_login"),
    path("sign-in/closed/", account.account_inactive, name="account_inactive"),
    path("account/sign-out/", account.logout, name="account_logout"),
    path("account/password/", account.password_change, name="account_change_password"),
    path("join/<str:token>/", people.join, name="join"),
    path("drugs/", drugs.drugs, name="drugs"),
    path("drugs/<slug:drug>/entry/", drugs.entry, name="drug_entry"),
    path("curate/new/", drugs.edit, name="new_drug"),
    path("curate/drugs/<slug:drug>/edit/", drugs.edit, name="edit_drug"),
    path("clinic/<int:site>/", include("farm.portal.urls.clinic")),
    path("manage/<int:site>/", include("farm.portal.urls.management")),
    path("operate/", include("farm.portal.urls.operation")),
    path("", include("farm.portal.urls.pool")),
    path("", include("farm.portal.urls.exchange")),
    path("", include("farm.portal.urls.tokens")),
]
