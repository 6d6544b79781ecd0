"""A site manager's pages for API tokens."""

from django.urls import path

from farm.portal.views import tokens

urlpatterns = [
    path("manage/<int:site>/tokens/", tokens.tokens, name="tokens"),
    path("manage/<int:site>/tokens/new/", tokens.issue, name="issue_token"),
    path("manage/<int:site>/tokens/<int:api_token>/revoke/", tokens.revoke, name="revoke_token"),
    path("manage/<int:site>/tokens/<int:api_token>/keys/", tokens.keys, name="token_keys"),
]
