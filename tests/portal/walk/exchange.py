from farm.curation.transfer import offer
from farm.records.actions import add_patient
from farm.records.models import Identity
from farm.sites.models import Role
from tests.cast import ago, person, pooled_site
from tests.records.imports.importing import previewed


def parameters(cast, chart):
    content = "Patient,Date,Dose,Clozapine (ng/mL)\nCANARY-CODE,2025-03-04,300,400\nCANARY-CODE,soon,300,400\n"
    # Of a third site, since the outsider's own has no part in them.
    third = pooled_site("Far away")
    sender = person("far-clinician", (Role.CLINICIAN, third))
    coming = add_patient(actor=sender, site=third, identity=Identity(at=ago(), code="FAR", label="F.", sex="male"))
    return {
        "source": previewed(cast, content).pk,
        "transfer": offer(actor=sender, patient=coming, receiver=cast.site).pk,
        "withdraw_handover.transfer": offer(actor=cast.clinician, patient=chart.patient, receiver=third).pk,
    }
