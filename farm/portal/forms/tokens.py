"""Forms for a site's API tokens."""

from datetime import timedelta

from django import forms

from farm.api.models import Scope
from farm.portal.forms.base import Form

LIVES = {30: "30 days", 90: "90 days", 365: "1 year", 730: "2 years"}


class TokenForm(Form):
    name = forms.CharField(max_length=60, help_text="Of the system that will use it. The audit log shows this.")
    life = forms.TypedChoiceField(label="Expires in", choices=LIVES, initial=90, coerce=lambda n: timedelta(int(n)))
    scopes = forms.MultipleChoiceField(label="It may", choices=Scope.choices, widget=forms.CheckboxSelectMultiple)
    identifier_system = forms.CharField(
        label="FHIR identifier system",
        max_length=200,
        required=False,
        help_text="Of the identifier that is this site's code for a patient. With none, the medical record number.",
    )


class KeysForm(Form):
    issuer = forms.CharField(max_length=200, required=False, help_text="The iss of its JWTs.")
    tenant = forms.CharField(max_length=200, required=False, help_text="Only if its JWTs have one.")
    keys = forms.CharField(
        label="Public keys",
        max_length=20_000,
        required=False,
        widget=forms.Textarea({"class": "code", "spellcheck": "false"}),
        help_text="Its JSON Web Key Set. Leave this empty to take no more signed calls.",
    )
