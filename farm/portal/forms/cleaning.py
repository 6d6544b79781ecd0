"""Forms by which a curator names levels, and asks for a trial fit."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from pydantic import ValidationError as SchemaError

from farm.engine.values import faults
from farm.pool.rules import LEVEL_COLUMNS, Rule
from farm.portal.forms.base import Form
from farm.sites.models import Site

COLUMNS = ", ".join(f"{name} ({meaning})" for name, meaning in LEVEL_COLUMNS.items())


class RuleForm(Form):
    when = forms.CharField(
        label="Condition",
        required=False,
        max_length=1000,
        help_text=f"Such as DV > 3000, or (AGE < 18) * SMOKER for both at once. It may read {COLUMNS}, and any "
        "covariate or medicine that a model may.",
    )
    site = forms.ModelChoiceField(Site.objects.all(), required=False, empty_label="Every site")
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="Up to", required=False, widget=forms.DateInput({"type": "date"}))
    why = forms.CharField(label="Reason", max_length=300)

    def rule(self) -> Rule:
        keys: dict[str, Any] = {name: self.cleaned_data[name] or None for name in Rule.model_fields}
        try:
            return Rule.model_validate(keys | {"site": keys["site"] and keys["site"].pk})
        except SchemaError as error:
            raise ValidationError(
                {str(place[0]) if place else "until": cause for place, cause in faults(error)}
            ) from None


class ExclusionForm(RuleForm):
    then = forms.ChoiceField(
        choices={"try": "Try it in a trial fit", "keep": "Put it in force, and refit"},
        initial="try",
        widget=forms.RadioSelect,
    )
    seen = forms.IntegerField(widget=forms.HiddenInput)


class RulesForm(Form):
    reason = forms.CharField(max_length=300)
    seen = forms.IntegerField(widget=forms.HiddenInput)


class InquiryForm(RuleForm):
    why = forms.CharField(label="Question for the site", max_length=300)
    only_outliers = forms.BooleanField(
        label="Only levels that lie far from what the live model expects", required=False, initial=True
    )


class TrialForm(Form):
    model_toml = forms.CharField(label="Model", widget=forms.Textarea({"rows": 20, "class": "code"}))
    reason = forms.CharField(label="What is being tried", max_length=300)
    then = forms.ChoiceField(
        choices={"try": "A trial fit, which never publishes", "propose": "A proposal, which you may then publish"},
        initial="try",
        label="Make it",
        widget=forms.RadioSelect,
    )


class VouchForm(Form):
    reason = forms.CharField(max_length=300, help_text="The site's own people read this.")
    seen = forms.CharField(widget=forms.HiddenInput)
