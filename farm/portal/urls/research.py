"""Outcomes for everyone, studies for curators, and genotypes for each site."""

from django.urls import URLPattern, URLResolver, include, path

from farm.portal.views import genotypes, outcomes, studies

of_a_drug = [
    path("outcomes/refit/", outcomes.refit, name="refit_outcomes"),
    path("outcomes/<slug:scale>/model/", outcomes.scale_model, name="scale_model"),
    path("studies/", studies.overview, name="studies"),
    path("studies/new/<slug:study_kind>/", studies.new, name="new_study"),
    path("studies/<int:study>/", studies.one_study, name="study"),
    path("studies/<int:study>/progress/", studies.progress, name="study_progress"),
    path("studies/<int:study>/stop/", studies.stop, name="stop_study"),
    path("studies/<int:study>/report.html", studies.report_page, name="study_html"),
    path("studies/<int:study>/report.csv", studies.report_sheet, name="study_csv"),
]
urlpatterns: list[URLPattern | URLResolver] = [
    path("drugs/<slug:drug>/outcomes/", outcomes.outcomes, name="outcomes"),
    path("curate/drugs/<slug:drug>/", include(of_a_drug)),
    path("manage/<int:site>/genotypes/", genotypes.uploads, name="genotypes"),
    path("clinic/<int:site>/patients/<uuid:patient>/genotypes/consent/", genotypes.consent, name="give_consent"),
    path("clinic/<int:site>/patients/<uuid:patient>/genotypes/withdraw/", genotypes.withdraw, name="withdraw_consent"),
]
