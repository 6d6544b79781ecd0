"""The operator's pages, under /operate/."""

from django.urls import path

from farm.portal.views import people, sites

urlpatterns = [
    path("", sites.operate, name="operate"),
    path("audit/", sites.installation_audit, name="installation_audit"),
    path("sites/new/", sites.new_site, name="new_site"),
    path("sites/<int:site>/invite/", people.invite_as_operator, name="invite_as_operator"),
    path("invite/", people.invite_as_operator, name="invite_as_operator"),
    path("members/<int:membership>/remove/", people.remove_as_operator, name="remove_as_operator"),
    path("invitations/<int:invitation>/revoke/", people.revoke_as_operator, name="revoke_as_operator"),
]
