from allauth.account import views as account
from django.urls import URLPattern, URLResolver, include, path

from farm.portal.views import curation, dosing, drugs, entries, notes, patients, people, sites, worklist

patient = [
    path("", patients.overview, name="patient"),
    path("record/", patients.whole_record, name="record"),
    path("pooling/", patients.pooling, name="pooling"),
    path("add/<slug:kind>/", entries.add, name="add"),
    path("entries/<slug:kind>/<int:entry>/correct/", entries.correct, name="correct"),
    path("entries/<slug:kind>/<int:entry>/withdraw/", entries.withdraw, name="withdraw"),
    path("entries/<slug:kind>/<int:entry>/end/", entries.end, name="end"),
    path("levels/<int:entry>/set-aside/", entries.set_aside, name="set_aside"),
    path("levels/<int:entry>/doses/", entries.answer_adherence, name="adherence"),
    path("drugs/<slug:drug>/", dosing.dosing, name="dosing"),
    path("drugs/<slug:drug>/add/<slug:kind>/", entries.add, name="add"),
    path("drugs/<slug:drug>/what-if/", dosing.what_if, name="what_if"),
    path("drugs/<slug:drug>/well/", dosing.answer_wellness, name="wellness"),
    path("advice/<int:recommendation>/accept/", notes.accept, name="accept"),
    path("advice/<int:recommendation>/change/", notes.change, name="change"),
    path("advice/<int:recommendation>/decline/", notes.decline, name="decline"),
    path("notes/<int:note>/", notes.note_page, name="note"),
    path("notes/<int:note>/prescribe/", notes.prescribe, name="prescribe"),
    path("notes/<int:note>/addendum/", notes.addendum, name="addendum"),
    path("alerts/<int:alert>/", worklist.acknowledge, name="acknowledge"),
]
clinic: list[URLPattern | URLResolver] = [
    path("", worklist.worklist, name="worklist"),
    path("patients/", patients.patients, name="patients"),
    path("patients/new/", patients.new, name="new_patient"),
    path("patients/<uuid:patient>/", include(patient)),
]
management = [
    path("", sites.manage, name="manage"),
    path("audit/", sites.site_audit, name="site_audit"),
    path("agreement/", sites.agreement, name="agreement"),
    path("windows/<slug:drug>/<slug:indication>/", sites.window, name="window"),
    path("windows/<slug:drug>/<slug:indication>/remove/", sites.remove_window, name="remove_window"),
    path("invite/", people.invite_to_site, name="invite_to_site"),
    path("members/<int:membership>/remove/", people.remove_from_site, name="remove_from_site"),
    path("invitations/<int:invitation>/revoke/", people.revoke_at_site, name="revoke_at_site"),
]
curating = [
    path("new/", drugs.edit, name="new_drug"),
    path("drugs/<slug:drug>/edit/", drugs.edit, name="edit_drug"),
    path("drugs/<slug:drug>/activate/", curation.activate, name="activate"),
    path("drugs/<slug:drug>/prior/", curation.publish_prior, name="publish_prior"),
    path("drugs/<slug:drug>/schedule/", curation.schedule, name="schedule"),
    path("drugs/<slug:drug>/refit/", curation.refit, name="refit"),
    path("drugs/<slug:drug>/jobs/", curation.jobs, name="jobs"),
    path("drugs/<slug:drug>/versions/<int:number>/", curation.version, name="version"),
]
operation = [
    path("", sites.operate, name="operate"),
    path("audit/", sites.installation_audit, name="installation_audit"),
    path("sites/new/", sites.new_site, name="new_site"),
    path("sites/<int:site>/invite/", people.invite_as_operator, name="invite_as_operator"),
    path("invite/", people.invite_as_operator, name="invite_as_operator"),
    path("members/<int:membership>/remove/", people.remove_as_operator, name="remove_as_operator"),
    path("invitations/<int:invitation>/revoke/", people.revoke_as_operator, name="revoke_as_operator"),
]
urlpatterns = [
    path("", sites.home, name="home"),
    path("sign-in/", account.login, name="account_login"),
    path("sign-out/", account.logout, name="account_logout"),
    path("closed/", account.account_inactive, name="account_inactive"),
    path("password/", account.password_change, name="account_change_password"),
    path("join/<str:token>/", people.join, name="join"),
    path("drugs/", drugs.drugs, name="drugs"),
    path("drugs/<slug:drug>/", curation.pool, name="drug"),
    path("drugs/<slug:drug>/entry/", drugs.entry, name="drug_entry"),
    path("clinic/<int:site>/", include(clinic)),
    path("manage/<int:site>/", include(management)),
    path("curate/", include(curating)),
    path("operate/", include(operation)),
]
