"""What a curator says of a study or a response model, and a manager of a table of genotypes."""

from typing import Any, ClassVar

from django import forms
from django.http import HttpRequest
from django.utils.text import capfirst

from farm.drugs.definition import Definition
from farm.engine.model_file import MAX_CHARACTERS
from farm.pool.disclosure import FEWEST_PATIENTS
from farm.portal.forms.base import Form
from farm.research import genotypes
from farm.research.models import Study
from farm.studies.bootstrap import LEAST_REPLICATES

MOST_REPLICATES = 10_000
USUAL_CANDIDATES = ("AGE", "FEMALE", "WT", "SMOKER")


class Lines(forms.CharField):
    widget = forms.Textarea({"rows": 3, "class": "code"})

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()]


def model_field(label: str, **options: Any) -> forms.CharField:
    widget = forms.Textarea({"rows": 20, "class": "code"})
    return forms.CharField(label=label, max_length=MAX_CHARACTERS, widget=widget, **options)


def ticks(label: str, **options: Any) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(label=label, required=False, widget=forms.CheckboxSelectMultiple, **options)


class StudyForm(Form):
    lead: ClassVar[str]

    def __init__(self, request: HttpRequest, definition: Definition, **options: Any) -> None:
        super().__init__(request, **options)
        kinds = definition.known_covariates
        offered = {
            "covariates": ["AGE", "FEMALE", *kinds, "CRCL", "BSA"],
            "modifiers": ["FEMALE", *(column for column, kind in kinds.items() if kind.is_flag)],
        }
        for name, columns in offered.items():
            if isinstance(field := self.fields.get(name), forms.MultipleChoiceField):
                field.choices = [(column, capfirst(definition.label(column))) for column in columns]

    def options(self) -> dict[str, Any]:
        return self.cleaned_data


class CovariatesForm(StudyForm):
    lead = "Finds the covariates that improve the model, forward and then backward, and proposes a model with them."

    covariates = ticks("Try", initial=USUAL_CANDIDATES)
    medicines = forms.BooleanField(
        label=f"Also each co-medication that {FEWEST_PATIENTS} patients took", required=False, initial=True
    )
    candidates = Lines(
        label="And these, one a line",
        required=False,
        max_length=10_000,
        help_text="A column, an expression such as AGE > 65 or OMEPRAZOLE * SMOKER, or either on one parameter: CL:WT.",
    )
    forward = forms.FloatField(label="Enters at a p below", initial=0.05, min_value=1e-12, max_value=0.5)
    backward = forms.FloatField(label="Stays at a p below", initial=0.01, min_value=1e-12, max_value=0.5)

    def clean(self) -> None:
        if self.cleaned_data.get("backward", 0) > self.cleaned_data.get("forward", 1):
            self.add_error("backward", "This cannot be above the p at which a candidate enters.")

    def options(self) -> dict[str, Any]:
        given = dict(self.cleaned_data)
        given["candidates"] = [*given.pop("covariates"), *given["candidates"]]
        return given


class InteractionsForm(StudyForm):
    lead = "The effect and dose factor of every co-medication with enough patients, and what modifies them."

    modifiers = ticks("Test for modification by", initial=["SMOKER"])
    # Any number would let a curator find an exact count, by trying one after another.
    least = forms.TypedChoiceField(
        label="Fewest patients on a co-medication", coerce=int, choices={n: n for n in (FEWEST_PATIENTS, 20, 50, 100)}
    )
    grouped = forms.BooleanField(label="Take the members of a class, such as the NSAIDs, together", required=False)


class VariantsForm(StudyForm):
    lead = (
        "Tests each uploaded variant by Diaz's three criteria, adjusted for sex, smoking, co-medication and ancestry."
    )

    adjust = Lines(
        label="Also adjust for these, one a line",
        required=False,
        max_length=10_000,
        help_text="Columns or expressions. The drug's covariates whose column begins with ANCESTRY are always used.",
    )


class BootstrapForm(StudyForm):
    lead = "Intervals from refits to patients drawn with replacement, beside the model's own."

    replicates = forms.IntegerField(initial=500, min_value=LEAST_REPLICATES, max_value=MOST_REPLICATES)
    seed = forms.IntegerField(initial=0, min_value=0, max_value=10**9, help_text="The same seed gives the same draws.")


class EstimatorsForm(StudyForm):
    lead = "The mixed model's estimates beside those of naive pooling and of the two-stage method."


class ComparisonForm(StudyForm):
    lead = "Two models on the same rows, by AIC and BIC, and by likelihood ratio if one holds the other."

    first = model_field("First model", required=False, help_text="Left empty, it is the model in force.")
    second = model_field("Second model")


STUDY_FORMS: dict[Study.Kind, type[StudyForm]] = {
    Study.Kind.COVARIATES: CovariatesForm,
    Study.Kind.INTERACTIONS: InteractionsForm,
    Study.Kind.VARIANTS: VariantsForm,
    Study.Kind.BOOTSTRAP: BootstrapForm,
    Study.Kind.ESTIMATORS: EstimatorsForm,
    Study.Kind.COMPARISON: ComparisonForm,
}


class PromotionForm(Form):
    reason = forms.CharField(max_length=300)


class ScaleModelForm(Form):
    model_toml = model_field("Model", required=False, help_text="Left empty, the scale has the default model.")
    reason = forms.CharField(max_length=300)
    seen = forms.IntegerField(required=False, widget=forms.HiddenInput)


class GenotypesForm(Form):
    file = forms.FileField(
        label="Table of genotypes: CSV or tab-separated, plain or .gz",
        widget=forms.FileInput({"data-most-bytes": genotypes.FILE_BYTES, "data-too-large": genotypes.TOO_LARGE}),
    )
    rows = forms.ChoiceField(
        label="Each row is",
        required=False,
        choices={"": "As the patients' codes show", "patients": "A patient", "variants": "A variant"},
    )
    attested = forms.BooleanField(
        label="I attest that every patient in this file has consented to research with their genotypes",
        required=False,
        help_text="Without this, only patients whose consent is on record are stored. A refusal always stands.",
    )
