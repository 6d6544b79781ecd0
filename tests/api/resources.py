"""Short ways to write FHIR resources."""

from uuid import uuid4

from tests.cast import ago

LOINC, RXNORM, UCUM = "http://loinc.org", "http://www.nlm.nih.gov/research/umls/rxnorm", "http://unitsofmeasure.org"
SNOMED, MRN = "http://snomed.info/sct", "https://hospital.example/mrn"
CLOZAPINE, CLOZAPINE_LEVEL = "2626", "6896-5"
TWICE_A_DAY = {"frequency": 2, "period": 1, "periodUnit": "d"}


def when(days, hour=8):
    return ago(days).replace(hour=hour, minute=0, second=0)


def coded(system, code, **more):
    return {"coding": [{"system": system, "code": code, **more}]}


def quantity(value, unit, **more):
    return {"value": value, "system": UCUM, "code": unit, **more}


def patient(code="P-1", id="p1", **more):
    details = {"name": [{"given": ["Ann"], "family": "Berg"}], "gender": "male", "birthDate": "1985-03-04"}
    return {"resourceType": "Patient", "id": id, "identifier": [{"system": MRN, "value": code}], **details, **more}


def _event(type_, status, more):
    return {"resourceType": type_, "id": uuid4().hex, "status": status, "subject": {"reference": "Patient/p1"}, **more}


def observation(value, days=2, unit="ng/mL", loinc=CLOZAPINE_LEVEL, status="final", comparator=None, **more):
    result = quantity(value, unit, **({"comparator": comparator} if comparator else {}))
    fields = {"code": coded(LOINC, loinc), "effectiveDateTime": when(days), "valueQuantity": result}
    return _event("Observation", status, {key: each for key, each in (fields | more).items() if each is not None})


def smoker(answer="266919005"):
    answered = {"valueQuantity": None, "valueCodeableConcept": coded(SNOMED, answer)}
    return observation(0, days=90, loinc="72166-2", **answered)


def dosage(mg, repeat=TWICE_A_DAY, **more):
    return {"timing": {"repeat": repeat}, "doseAndRate": [{"doseQuantity": quantity(mg, "mg")}], **more}


def order(*dosages, days=60, rxnorm=CLOZAPINE, status="active", **more):
    fields = {"intent": "order", "medicationCodeableConcept": coded(RXNORM, rxnorm), "authoredOn": when(days)}
    return _event("MedicationRequest", status, fields | ({"dosageInstruction": dosages} if dosages else {}) | more)


def statement(*dosages, days=30, rxnorm=CLOZAPINE, status="active", **more):
    fields = {"medicationCodeableConcept": coded(RXNORM, rxnorm), "effectiveDateTime": when(days)}
    return _event("MedicationStatement", status, fields | ({"dosage": dosages} if dosages else {}) | more)


def administration(mg, at, rxnorm=CLOZAPINE, status="completed", **given):
    fields = {"medicationCodeableConcept": coded(RXNORM, rxnorm), "effectiveDateTime": at}
    return _event("MedicationAdministration", status, fields | {"dosage": {"dose": quantity(mg, "mg"), **given}})


def bundle(*resources, type="transaction"):
    entries = [{"resource": each} for each in resources]
    for entry in entries if type in ("transaction", "batch") else []:
        entry["request"] = {"method": "PUT", "url": "{resourceType}/{id}".format(**entry["resource"])}
    return {"resourceType": "Bundle", "type": type, "entry": entries}


def issues(answer):
    """Of an OperationOutcome, or of all the entries of a response."""
    outcomes = [entry["response"].get("outcome", {}) for entry in answer.get("entry", [])] or [answer]
    return [issue for outcome in outcomes for issue in outcome.get("issue", [])]


def said(answer):
    return " ".join(issue["details"]["text"] for issue in issues(answer))
