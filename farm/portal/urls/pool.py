"""A drug's pool: for everyone under /drugs/, and for curators under /curate/."""

from django.urls import path

from farm.portal.views import curation

urlpatterns = [
    path("drugs/<slug:drug>/", curation.pool, name="drug"),
    path("curate/drugs/<slug:drug>/activate/", curation.activate, name="activate"),
    path("curate/drugs/<slug:drug>/prior/", curation.publish_prior, name="publish_prior"),
    path("curate/drugs/<slug:drug>/schedule/", curation.schedule, name="schedule"),
    path("curate/drugs/<slug:drug>/refit/", curation.refit, name="refit"),
    path("curate/drugs/<slug:drug>/jobs/", curation.jobs, name="jobs"),
    path("curate/drugs/<slug:drug>/versions/<int:number>/", curation.version, name="version"),
]
