import json
from datetime import timedelta

import pytest
from django.apps import apps

from farm.advice.models import Alert, Recommendation
from farm.api.models import Receipt
from farm.records import actions
from farm.records.models import Course, Level, Patient, Regimen
from farm.records.usability import Use
from farm.sites.models import AuditEvent, Notification
from tests.api.calls import level
from tests.cast import Chart, ago, signed_in


def outcomes(answer):
    return [row["outcome"] for row in answer["records"]]


def places(error):
    return [fault["at"] for fault in error["faults"]]


def urgent():
    return list(Alert.objects.filter(kind=Alert.Kind.ALERT_LEVEL).values_list("text", flat=True))


def laboratory(value, days, daily_mg=300, **more):
    return level(value, days, kind="laboratory", daily_mg=daily_mg, **more)


def test_a_patient_is_added_once_and_found_by_code(caller):
    body = {"code": "007a", "label": "J.B.", "birth_date": "1970-01-02"}
    added = caller.post("patients", body)["patient"]
    assert caller.post("patients", body | {"code": "007A", "sex": "male"})["patient"] == added
    assert "another date of birth" in str(caller.post("patients", body | {"birth_date": "1970-02-01"}, 422))
    assert caller.get("patients", code="007A")["items"] == [{"id": added, "code": "007a", "label": "J.B."}]
    assert caller.get("patients", code="007")["items"] == []
    assert caller.get(f"patients/{added}") == body | {"id": added, "sex": "male", "in_pool": True, "drugs": []}
    caller.post(f"patients/{added}", body | {"code": "008", "why": "Slip", "in_pool": False}, method="PUT")
    assert Patient.objects.values_list("code", "in_pool").get() == ("008", False)


def test_lists_are_paged(caller):
    caller.post("records", {"patients": [{"code": f"C{n}", "details": {"label": "X"}} for n in range(5)]})
    codes, after = [], 0
    while after is not None:
        page = caller.get("patients", limit=2, after=after)
        codes, after = [*codes, [each["code"] for each in page["items"]]], page["next"]
    assert codes == [["C0", "C1"], ["C2", "C3"], ["C4"]]
    assert places(caller.get("patients", 422, limit=1001)) == ["limit"]


def test_every_kind_reads_back_as_it_was_sent_and_is_stored_once(cast, caller):
    chart, drug = cast.patient(), cast.drug("clozapine")
    of_drug = {"drug": "clozapine", "at": ago(40)}
    records = [
        {"kind": "covariate", "at": ago(40), "column": "WT", "value": 154, "unit": "lb"},
        {"kind": "comedication", "at": ago(40), "name": "Sertraline"},
        {"kind": "course", "indication": "schizophrenia", "fresh": False, **of_drug},
        {"kind": "regimen", "amounts_mg": [100, 200], "offsets_h": [8, 20], **of_drug},
        {"kind": "dose", "status": "missed", **of_drug},
        level(400, metabolite=200, adherence="confirmed"),
        {"kind": "outcome", "scale": drug.definition.outcomes[0].key, "value": 1, **of_drug},
        {"kind": "target", "indication": "schizophrenia", "low": 250, "high": 450, "reason": "Sedation", **of_drug},
        {"kind": "wellness", "well": True, **of_drug},
    ]
    assert set(outcomes(caller.add(chart, *records))) == {"stored"}
    revision, read = chart.record.patient.revision, []
    for sent in records:
        (item,) = caller.get(f"patients/{chart.patient.uuid}/records/{sent['kind']}")["items"]
        plain = json.loads(json.dumps(sent, default=lambda at: at.isoformat().replace("+00:00", "Z")))
        assert item["record"] | plain == item["record"]
        read.append(item["record"])
    assert set(outcomes(caller.add(chart, *records, *read))) == {"duplicate"}
    assert chart.record.patient.revision == revision


def test_a_batch_is_all_or_none_and_names_every_fault(caller, chart):
    groups = [
        {"code": "NEW", "details": {"label": "N"}, "records": [laboratory(400, 3)]},
        {"code": "p-1", "records": [level(400), level(-4, 2), level(400, 3, drug="aspirin")]},
        {"code": "UNKNOWN"},
    ]
    error = caller.post("records", {"patients": groups}, 422)
    assert places(error) == ["patients[1].records[1].value", "patients[1].records[2].drug", "patients[2].code"]
    assert (Patient.objects.count(), Level.objects.count()) == (1, 0)


def test_a_batch_may_name_a_new_patient_twice(cast, caller):
    cast.drug("clozapine")
    groups = [{"code": code, "details": {"label": "N"}, "records": [laboratory(400, 3)]} for code in ("new", "NEW")]
    assert [outcomes(each) for each in caller.post("records", {"patients": groups})["patients"]] == [
        ["stored"],
        ["duplicate"],
    ]


def test_a_laboratory_row_makes_its_course_and_regimen_in_any_order(cast, caller):
    chart, drug = cast.patient(SMOKER=0), cast.drug("clozapine")
    caller.add(chart, laboratory(400, 3), laboratory(300, 50, 200))
    record, chart.drug = chart.record, drug
    assert [(row.at, row.fresh) for row in record.current(Course)] == [(level(1, 50)["at"], False)]
    assert [row.daily_mg for row in record.current(Regimen)] == [200, 300]
    assert [(each.use, each.verified) for each in chart.consult().case.levels] == [(Use.USED, False)] * 2


def test_a_laboratory_row_keeps_the_patients_split_and_a_known_change_still_counts(caller, chart):
    caller.add(chart, laboratory(400, 20))
    assert chart.record.current(Regimen)[-1].amounts_mg == [100, 200]
    caller.add(chart.regimen(200, 200, days=2), laboratory(420, 1, 400))
    assert [each.use for each in chart.consult().case.levels] == [Use.USED, Use.NOT_STEADY]


def test_the_indication_is_never_guessed_and_salts_convert(cast, caller):
    chart, _ = cast.patient(), cast.drug("valproate")
    row = laboratory(60, 2, 1000, drug="valproate", unit="mg/L", salt="sodium valproate")
    assert places(caller.add(chart, row, status=422)) == ["records[0].indication"]
    caller.add(chart, row | {"indication": "bipolar"})
    assert (Course.objects.get().indication, Level.objects.get().daily_mg) == ("bipolar", 868)


def test_a_dose_that_differs_from_the_record_needs_its_date(caller, chart):
    assert places(caller.add(chart, level(400, daily_mg=200), status=422)) == ["records[0].taken_since"]
    caller.add(chart, level(400, daily_mg=200, taken_since=ago(20)))
    assert (chart.record.current(Regimen)[-1].source, chart.consult().case.levels[0].use) == ("reported", Use.USED)


def test_an_implausible_value_waits_for_its_own_confirmation(caller, chart):
    error = caller.add(chart, level(0.4), status=409)
    assert (error["code"], places(error), Level.objects.count()) == ("unconfirmed", ["records[0].value"], 0)
    caller.add(chart, level(0.5), status=409, confirmed=error["confirmed"])
    assert outcomes(caller.add(chart, level(0.4), confirmed=error["confirmed"])) == ["stored"]


def test_a_toxic_level_is_stored_at_once_and_stops_the_advice(cast, caller, chart):
    caller.add(chart, level(4200))
    answer = caller.get(f"patients/{chart.patient.uuid}/advice/clozapine")
    assert (answer["withheld"], answer["regimen"], len(answer["open_alerts"])) == (True, None, 1)
    assert "toxic range" in answer["advice"]["choice"]["withheld"][0]["text"]
    assert [mail.recipient for mail in Notification.objects.all()] == [cast.clinician]


@pytest.mark.parametrize(
    ("toxic", "other", "status"),
    [
        ({}, {"value": 0.4}, 409),
        ({}, {"value": "x"}, 422),
        ({"at": "2020-01-01T08:00"}, {}, 422),
        ({"unit": "?"}, {}, 422),
    ],
)
def test_a_toxic_level_in_a_refused_request_still_alerts_once(caller, chart, toxic, other, status):
    for _ in range(2):
        error = caller.add(chart, level(4200) | toxic, level(400, 9) | other, status=status)
    assert "has been alerted" in error["message"]
    assert (Level.objects.count(), len(urgent()), Notification.objects.count()) == (0, 1, 1)
    assert "4200" in urgent()[0]
    assert "4200" not in Notification.objects.get().body


def test_a_toxic_level_of_an_unknown_patient_is_mailed_about(cast, caller, chart):
    caller.post("records", {"patients": [{"code": "WHO", "records": [level(4200)]}]}, 422)
    assert {mail.recipient for mail in Notification.objects.all()} == {cast.clinician, cast.manager}


def test_an_old_alert_level_is_history(caller, chart):
    caller.add(chart, level(1500, days=45))
    assert (Level.objects.count(), urgent(), Notification.objects.count()) == (1, [], 0)


def test_a_retry_stores_nothing_twice_and_undoes_no_correction(cast, caller, chart):
    first = caller.add(chart, level(400))["records"][0]
    assert caller.add(chart, level(0.4, unit="mg/L"))["records"] == [first | {"outcome": "duplicate"}]
    actions.withdraw(actor=cast.clinician, entry=Level.objects.get(), why="Another patient's")
    assert outcomes(caller.add(chart, level(400))) == ["superseded"]
    assert chart.record.current(Level) == []
    assert outcomes(caller.add(chart, level(400), restore=True)) == ["stored"]


def test_an_idempotency_key_replays_the_answer_and_keeps_no_patient_data(caller, chart):
    body = {"patients": [{"code": "P-1", "records": [level(437.25)]}]}
    caller.post("records", {"patients": [{"code": "P-2"}]}, 422, Idempotency_Key="P-1")
    first = caller.post("records", body, Idempotency_Key="P-1")
    assert caller.post("records", body, Idempotency_Key="P-1") == first
    assert (outcomes(first["patients"][0]), caller.response["Idempotent-Replayed"]) == (["stored"], "true")
    assert caller.post("records", body | {"restore": True}, 422, Idempotency_Key="P-1")["code"] == "key_reused"
    Patient.objects.all().delete()
    left = str([list(model.objects.values()) for model in apps.get_app_config("api").get_models()])
    assert Receipt.objects.count() == 1
    assert not any(secret in left for secret in ("P-1", "437.25", "clozapine"))


def test_corrections_withdrawals_and_ends_can_be_retried(caller, chart):
    base = f"patients/{chart.patient.uuid}/records"
    old = caller.add(chart, level(400))["records"][0]["id"]
    correction = {"record": level(440), "why": "Rerun"}
    new = caller.post(f"{base}/level/{old}/correction", correction)["records"][0]
    assert caller.post(f"{base}/level/{old}/correction", correction)["records"] == [new | {"outcome": "duplicate"}]
    caller.post(f"{base}/level/{old}/correction", correction | {"record": level(450)}, 409)
    for _ in range(2):
        caller.post(f"{base}/level/{new['id']}/withdrawal", {"why": "Haemolysed"})
    rows = caller.get(f"{base}/level", retired=True)["items"]
    assert [(row["record"]["value"], row["retired_as"]) for row in rows] == [(400, "corrected"), (440, "withdrawn")]
    course, until = Course.objects.get().pk, ago(hours=1)
    assert "Withdraw those first" in caller.post(f"{base}/course/{course}/withdrawal", {"why": "x"}, 409)["message"]
    ends = [outcomes(caller.post(f"{base}/course/{course}/end", {"until": until})) for _ in range(2)]
    assert (ends, chart.record.current(Course)[0].until) == ([["stored"], ["duplicate"]], until)


def test_advice_is_the_portals_own(cast, caller, chart):
    caller.add(chart, level(800))
    answer = caller.get(f"patients/{chart.patient.uuid}/advice/clozapine")
    page = signed_in(cast.clinician).get(answer["url"])
    assert answer["advice"]["headline"].startswith("Lower to")
    assert answer["advice"]["headline"] in page.text
    assert answer["id"] == page.context["recommendation"].pk == Recommendation.objects.get().pk
    stored = Recommendation.objects.get().advice
    assert answer["advice"]["choice"]["chances"] == json.loads(stored.choice.chances.model_dump_json())
    assert answer["regimen"]["amounts_mg"] == list(stored.choice.steps[-1].regimen.amounts_mg)
    trial = caller.get(f"patients/{chart.patient.uuid}/advice/clozapine/what-if", dose_mg=600)
    assert trial["objections"]
    assert trial["chances"]["alert"] > answer["advice"]["choice"]["chances"]["alert"]
    caller.get(f"patients/{chart.patient.uuid}/advice/lithium", 404)


def test_every_opening_is_audited_by_the_token(caller, chart):
    chart.level(400, days=1)
    for path in ("", "/records/level", "/advice/clozapine", "/advice/clozapine/what-if?dose_mg=300"):
        AuditEvent.objects.all().delete()
        assert caller.client.get(f"/api/v1/patients/{chart.patient.uuid}{path}").status_code == 200
        assert AuditEvent.objects.filter(action="opened record", actor=caller.token.user, patient=chart.patient.uuid)


def test_models_and_jobs_tell_nothing_of_any_site(cast, caller):
    drug = cast.quinidine_pool()
    job = cast.refit(drug)
    assert (caller.get("drugs/quinidine/versions")["items"], caller.get("drugs/quinidine")["live_version"]) == (
        [],
        None,
    )
    caller.get("drugs/quinidine/versions/1", 404)
    signed_in(cast.curator).post("/curate/drugs/quinidine/versions/1/", {"reason": "The first"})
    version, seen = caller.get("drugs/quinidine/versions/1"), caller.get(f"jobs/{job.pk}")
    # Of 194: a count is blurred, so that two versions do not show one patient's levels.
    assert (version["live"], version["levels"], seen["state"]) == (True, 190, "done")
    assert caller.get("jobs")["items"] == [seen]
    assert not any(word in str([version, seen]) for word in ("site", "South", "curator"))
    job.pk, job.task = None, "import_file"
    job.save()
    caller.get(f"jobs/{job.pk}", 404)


@pytest.mark.parametrize(
    ("field", "text", "status"),
    [
        *[("value", text, 400) for text in ("NaN", "Infinity", "-Infinity", "1e999", "1" + "0" * 400)],
        *[("value", text, 422) for text in ("1e9", '"400"', "true", "null")],
        ("unit", '"ng\\u0000"', 400),
        ("assay", "[" * 40 + "]" * 40, 400),
        *[("at", text, 422) for text in ('"2026-01-02T08:00:00"', "1700000000", '"0001-01-01T00:00:00+14:00"')],
        ("colour", "1", 422),
    ],
)
def test_a_bad_value_is_refused_at_its_place(caller, chart, field, text, status):
    body = json.dumps({"records": [level(400) | {field: "HERE"}]}, default=str).replace('"HERE"', text)
    (place,) = places(caller.post(f"patients/{chart.patient.uuid}/records", body, status))
    assert place.startswith(f"records[0].{field}")


def test_every_error_has_the_one_form(caller):
    many = {
        "patients": [{"code": "A", "records": [{"kind": "wellness", "drug": "x", "well": True, "at": ago()}] * 600}] * 2
    }
    errors = [
        *(caller.post("records", body, 400) for body in ("{", b"\xff\xfe", "[" * 100_000, '{"a": "\\ud800"}')),
        *(caller.post("records", body, 422) for body in ("", "[]", "null")),
        *(caller.post("records", body, 413) for body in (many, " " * 2_000_001, [0] * 5001, "[" * 500_001)),
        caller.post("records", "", 411, Transfer_Encoding="chunked"),
        caller.post("drugs", {}, 405),
        caller.get("patients/7", 422),
        caller.get("patients", 422, code="a\0"),
        caller.get("drugs/a%00", 404),
        caller.get("/api/v2/patients", 404),
    ]
    assert all(set(error) == {"code", "message", "faults"} for error in errors)


def test_a_timed_drug_is_dosed_from_its_doses(cast, caller):
    chart, start = cast.patient(WT=70, SCR=80, HT=175), ago(hours=30)
    chart, of_drug = Chart(cast, chart.patient), {"drug": cast.drug("vancomycin").slug, "at": start}
    caller.add(
        chart,
        {"kind": "course", "indication": "mrsa", "fresh": True, **of_drug},
        {"kind": "regimen", "amounts_mg": [1000], "offsets_h": [0], "cycle_h": 12, "infusion_h": 2, **of_drug},
        {"kind": "level", "value": 9, "unit": "mg/L", **of_drug, "at": start + timedelta(hours=23.5)},
    )
    answer = caller.get(f"patients/{chart.patient.uuid}/advice/vancomycin")
    assert answer["regimen"]["offsets_h"] == [0]
    trial = caller.get(f"patients/{chart.patient.uuid}/advice/vancomycin/what-if", dose_mg=1250, interval_h=12)
    assert (trial["regimen"]["amounts_mg"], trial["regimen"]["cycle_h"]) == ([1250], 12)
