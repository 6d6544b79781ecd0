"""The first part of an address says who may open it."""

from django.urls import include, path

from farm.portal.views import drugs, sites

urlpatterns = [
    path("", sites.home, name="home"),
    path("", include("farm.portal.urls.accounts")),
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
    path("", include("farm.portal.urls.research")),
]
