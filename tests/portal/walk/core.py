"""Values for the addresses' parameters. Each module of this folder gives those of its own pages.

A key is a parameter's name or, where one page needs its own value, "page.parameter".
"""

from farm.advice.actions import decide
from farm.drugs.actions import set_window
from farm.records.models import Comedication
from farm.sites import actions
from farm.sites.models import Invitation, Membership, Role


def parameters(cast, chart):
    recommendation = chart.recommendation()
    note = decide(actor=cast.clinician, recommendation=recommendation, decision="accepted")
    token = actions.invite(actor=cast.manager, email="new@example.org", role=Role.MANAGER, site=cast.site)
    limits = {"indication": "schizophrenia", "low": 300, "high": 550, "reason": "Local assay"}
    set_window(actor=cast.manager, site=cast.site, drug=chart.drug, **limits)
    return {
        "site": cast.site.pk,
        "patient": chart.patient.uuid,
        "drug": chart.drug.slug,
        "kind": "level",
        "add.kind": "comedication",
        "end.kind": "comedication",
        "entry": chart.last_level.pk,
        "end.entry": Comedication.objects.get(patient=chart.patient).pk,
        "recommendation": recommendation.pk,
        "note": note.pk,
        "alert": chart.patient.alerts.first().pk,
        "indication": "schizophrenia",
        "number": 1,
        "token": token,
        "uidb36": "1",
        "key": "spent",
        "invitation": Invitation.objects.get(email="new@example.org").pk,
        "membership": Membership.objects.get(user=cast.manager).pk,
    }
