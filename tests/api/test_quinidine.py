"""The same levels give the same fit and the same advice, whichever way they came."""

import numpy as np
import pytest
from django.db import transaction
from django.utils import timezone

from farm.advice.casework import Casework
from farm.curation import actions as curation
from farm.demo import published
from farm.demo.loading import load
from farm.records.models import Course, Patient
from farm.records.record import Record
from tests.api import quinidine
from tests.api.calls import Caller
from tests.cast import Chart, pooled_site
from tests.records.imports.importing import imported
from tests.records.imports.quinidine import ANSWERS, untidy_workbook


def outcome(cast, drug):
    """The fit, each pooled patient's dose factor and levels, and the advice for one who then comes back."""
    cast.refit(drug)
    version = drug.versions.get()
    curation.publish(actor=cast.curator, version=version, reason="The first", instead_of=None)
    levels = {}
    for patient in Patient.objects.order_by("code")[:97:8]:
        record = Record.of(patient)
        case = Casework(record, record.current(Course)[0], version.model, timezone.now()).case
        levels[patient.code] = [
            (each.value, each.daily_mg, each.use, round(each.after_dose_h, 3)) for each in case.levels
        ]
    chart = Chart(cast, cast.site.patients.order_by("code")[1])
    chart.drug = drug
    if chart.record.current(Course)[0].until:
        chart.course("quinidine", days=10, fresh=False)
    chart.regimen(332, 332, days=10).facts(days=2, AAG=0.9, CLCR_GE50=1).level(
        1.2, days=1, after_h=6, adherence="confirmed"
    )
    advice = chart.advice()
    figures = [each["estimate"] for each in version.report["estimates"]] + [advice.choice.chances.within]
    return (version.patients, version.levels, levels, advice.headline, advice.regimen), figures


@pytest.mark.parametrize("send", [quinidine.by_rest, quinidine.by_fhir])
def test_the_fit_and_the_advice_are_those_of_the_loaded_pool(cast, send):
    with transaction.atomic():
        expected, expected_figures = outcome(cast, cast.quinidine_pool())
        transaction.set_rollback(True)
    drug = cast.drug("quinidine")
    send([Caller(site) for site in (cast.site, cast.other_site, pooled_site("West"))], timezone.now())
    found, figures = outcome(cast, drug)
    assert found[:2] == (97, 194)
    assert found == expected
    np.testing.assert_allclose(figures, expected_figures, rtol=1e-4)


def test_an_untidy_workbook_gives_the_same_fit_and_advice(cast):
    drug, now = cast.drug("quinidine"), timezone.now()
    with transaction.atomic():
        load(list(published.quinidine(drug, [cast.site], now)))
        expected, expected_figures = outcome(cast, drug)
        transaction.set_rollback(True)
    drug.refresh_from_db()
    imported(cast, untidy_workbook(drug, cast.site, now), ANSWERS)
    found, figures = outcome(cast, drug)
    assert found[:2] == (97, 194)
    assert found == expected
    np.testing.assert_allclose(figures, expected_figures, rtol=1e-4)
