"""A drug's pool: for everyone under /drugs/, for curators under /curate/, and for each site under its own addresses."""

from django.urls import URLPattern, URLResolver, include, path

from farm.portal.access import at_site
from farm.portal.views import cleaning, curation, dashboards, site_pool, versions
from farm.sites.models import Role

of_a_drug = [
    path("activate/", curation.activate, name="activate"),
    path("prior/", curation.publish_prior, name="publish_prior"),
    path("schedule/", curation.schedule, name="schedule"),
    path("refit/", curation.refit, name="refit"),
    path("jobs/", curation.jobs, name="jobs"),
    path("pin/", versions.pin, name="pin"),
    path("diagnostics/", versions.diagnostics, name="diagnostics"),
    path("versions/<int:number>/", versions.version, name="version"),
    path("versions/<int:number>/diagnostics/", versions.diagnostics, name="diagnostics"),
    path("versions/<int:number>/reproduce/", versions.reproduce, name="reproduce"),
    path("versions/<int:number>/model/", versions.model_file, name="model_file"),
    path("versions/<int:number>/card/", versions.model_card, name="model_card"),
    path("sites/", dashboards.sites, name="pool_sites"),
    path("sites/<int:site>/vouch/", cleaning.vouch, name="vouch"),
    path("sites/<int:site>/doubt/", cleaning.stop_vouching, name="stop_vouching"),
    path("cleaning/", cleaning.overview, name="cleaning"),
    path("cleaning/rules/new/", cleaning.add_rule, name="add_rule"),
    path("cleaning/rules/<int:place>/remove/", cleaning.remove_rule, name="remove_rule"),
    path("cleaning/trials/new/", cleaning.new_trial, name="new_trial"),
    path("cleaning/trials/<int:trial>/", cleaning.trial_fit, name="trial_fit"),
    path("cleaning/trials/<int:trial>/rules/", cleaning.keep_rules, name="keep_rules"),
    path("cleaning/queries/new/", cleaning.inquire, name="inquire"),
]
urlpatterns: list[URLPattern | URLResolver] = [
    path("drugs/<slug:drug>/", curation.pool, name="drug"),
    path("drugs/<slug:drug>/scoreboard/", dashboards.scoreboard, name="scoreboard"),
    path("curate/drugs/<slug:drug>/", include(of_a_drug)),
    path("curate/jobs/", dashboards.jobs_for(Role.CURATOR), name="curator_jobs"),
    path("operate/jobs/", dashboards.jobs_for(Role.OPERATOR), name="operator_jobs"),
    path("clinic/<int:site>/queries/", site_pool.open_queries, name="site_queries"),
    path("clinic/<int:site>/withdrawn-advice/", site_pool.withdrawn_advice, name="withdrawn_advice"),
    path("clinic/<int:site>/patients/<uuid:patient>/queries/<int:query>/", site_pool.confirm, name="confirm_query"),
]
for role, start in ((Role.CLINICIAN, "clinic/<int:site>/pool/"), (Role.MANAGER, "manage/<int:site>/pool/")):
    urlpatterns += [
        path(start, at_site(role)(site_pool.overview), {"role": role}, name=f"{role}_pool"),
        path(f"{start}<slug:drug>/", at_site(role)(site_pool.of_drug), {"role": role}, name=f"{role}_pool_drug"),
    ]
