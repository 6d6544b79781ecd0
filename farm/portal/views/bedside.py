"""The parts of the patient's page for a drug that is dosed from levels drawn at any time."""

from typing import Any

from django.utils.http import urlencode

from farm.advice import timed
from farm.advice.actions import Consultation
from farm.advice.onset import moment
from farm.portal.charts.curve import concentration_curve
from farm.portal.navigation import address

DOSES_SHOWN = 10


def context(consultation: Consultation) -> dict[str, Any]:
    case, posterior, regimen = consultation.case, consultation.posterior, consultation.regimen
    form, doses = address("add", consultation.record.patient, consultation.drug.slug, "dose"), []
    for intake in reversed(case.intakes[-DOSES_SHOWN:]):
        at = moment(case, intake.seconds)
        given = {
            "at": f"{at:%Y-%m-%dT%H:%M}",
            "amount_mg": f"{intake.amount_mg:g}",
            "infusion_h": f"{intake.infusion_h:g}",
        }
        doses.append((intake, at, f"{form}?{urlencode(given)}"))
    return {
        "curve": concentration_curve(consultation),
        "intakes": doses,
        "alternatives": timed.alternatives(case, posterior, regimen) if posterior and regimen else [],
    }
