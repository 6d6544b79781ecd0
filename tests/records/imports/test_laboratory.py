from datetime import UTC, date, datetime

import numpy as np
import pytest
from django.utils import timezone

from farm.demo import published
from farm.demo.loading import load
from farm.pool.snapshots import read_pool
from farm.records.checks import impossible
from farm.records.covariates import Covariates
from farm.records.history import History
from farm.records.imports import actions
from farm.records.models import Comedication, Course, Covariate, Identity, Level, Outcome, Patient, Regimen
from farm.records.record import Record
from farm.sites.models import AuditEvent
from tests.records.imports import quinidine
from tests.records.imports.importing import day, facts, imported, previewed, unanswered

HEADER = "Patient,Date,Daily dose (mg),Clozapine level (ng/mL)"
CLEAN = f"""{HEADER},Weight (kg),Smoker
007,2025-03-04 08:30,300,412.5,71.5,1
007,2025-04-14 08:30,350,<10,,1
A-2,2025-03-20 09:00,1000,1250,80,0
"""
AS_SAVED = {
    "semicolons": "Clozapine\n\npatient;DATE;daily dose [mg];CLOZAPINE LEVEL [ng/ml];weight;SMOKER;\n"
    "007;04.03.2025 08:30;300;412,5;71,5;ja;\n;;;;;\n007;14.04.2025 08:30;350;< 10;n/a;Ja;\n"
    "A-2;20.03.2025 09:00;1.000;1.250;80;nein;\nTotal;;;;;\n",
    "units in cells": "Smoker\tWeight\tClozapine level\tDose\tTime\tSample date\tMRN\n"
    "yes\t71.5 kg\t412.5 ng/mL\t300 mg/day\t8:30 AM\t3/4/2025\t007\n"
    "yes\t-\t≤10 ug/L\t0.35 g\t0830\t4/14/2025\t'007\n".replace("'007", '="007"')
    + "no\t80\t1,250 NG/ML\t1000mg\t9:00\t3/20/2025\tA-2\n",
    "day numbers": f"{HEADER},Weight (kg),Smoker\n007,45720.3541666667,300,412.5,71.5,1\n"
    "007,45761.3541666667,350,<10,,1\n007,45761.3541666667,350,<10,,1\nA-2,45736.375,1000,1250,80,0\n",
}


@pytest.fixture(autouse=True)
def clozapine(cast):
    return cast.drug("clozapine")


def test_a_row_states_a_regimen_and_an_unverified_level(cast):
    cast.site.time_zone = "Europe/Berlin"
    cast.site.save()
    before = AuditEvent.objects.count()
    source = imported(cast, CLEAN)
    levels = Level.objects.order_by("id").values_list("patient__code", "at", "comparator", "value", "daily_mg")
    assert list(levels) == [
        ("007", datetime(2025, 3, 4, 7, 30, tzinfo=UTC), "", 412.5, 300),
        ("007", datetime(2025, 4, 14, 6, 30, tzinfo=UTC), "<", 10, 350),
        ("A-2", datetime(2025, 3, 20, 8, 0, tzinfo=UTC), "", 1250, 1000),
    ]
    assert set(Level.objects.values_list("verified", "unit", "batch")) == {(False, "ng/mL", source.pk)}
    assert [sum(row.amounts_mg) for row in Regimen.objects.order_by("id")] == [300, 350, 1000]
    course = Course.objects.get(patient__code="007")
    assert (course.fresh, course.at.date(), course.until.date()) == (False, date(2025, 3, 4), date(2025, 4, 15))
    assert AuditEvent.objects.count() - before == 3
    assert (source.counts["levels"], source.counts["new_patients"]) == (3, 2)


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_it_is_saved_gives_the_clean_files_records(cast, name):
    imported(cast, CLEAN)
    source = imported(cast, AS_SAVED[name].encode("utf-16"), site=cast.other_site)
    assert source.preview["rejected"] == []
    assert facts(cast.other_site) == facts(cast.site)


def test_the_untidy_quinidine_workbook_gives_the_published_pool(cast):
    drug, now = cast.drug("quinidine"), timezone.now()
    source = imported(cast, quinidine.untidy_workbook(drug, cast.site, now), quinidine.ANSWERS)
    assert (source.counts["levels"], source.counts["new_patients"], source.counts["rejected"]) == (194, 97, 0)
    ours = read_pool(drug).data
    load(list(published.quinidine(drug, [cast.other_site], now)))
    stated = [[fact for fact in facts(site) if fact[2:5] in ("Lev", "Cov")] for site in (cast.site, cast.other_site)]
    assert stated[0] == stated[1]
    cast.site.patients.all().delete()
    theirs = read_pool(drug).data
    assert all(np.array_equal(ours.columns[name], values) for name, values in theirs.columns.items())


@pytest.mark.parametrize(
    ("row", "key", "answers"),
    [
        ("P;03/04/2025;300;400", "dates", {"day-first": ("at__month", 4), "month-first": ("at__month", 3)}),
        ("P;2025-03-04;300;1,250", "decimal:level", {"point": ("value", 1250), "comma": ("value", 1.25)}),
    ],
)
def test_what_can_be_read_in_two_ways_is_a_question(cast, row, key, answers):
    content = f"{HEADER.replace(',', ';')}\n{row}\n"
    assert unanswered(previewed(cast, content)) == [key]
    for site, (answer, (field, expected)) in zip((cast.site, cast.other_site), answers.items(), strict=True):
        imported(cast, content, {key: answer}, site=site)
        assert Level.objects.filter(patient__site=site).values_list(field, flat=True).get() == expected


def test_the_drug_the_unit_and_the_coding_of_sex_are_never_assumed(cast):
    content = "Patient,Date,Dose,Level,Sex\nP,2025-03-04,300,400,1\n"
    assert unanswered(previewed(cast, content)) == ["drug", "sexes"]
    assert unanswered(previewed(cast, content, {"drug": "clozapine"})) == ["unit:level:Clozapine", "sexes"]


BAD = {
    ",2025-03-04,300,400,,,,": ("Patient", "id is missing"),
    "1.23E+11,2025-03-04,300,400,,,,": ("Patient", "shortened"),
    "X" * 41 + ",2025-03-04,300,400,,,,": ("Patient", "longer than"),
    "A\0B,2025-03-04,300,400,,,,": ("Patient", "control character"),
    "B,2025-02-30,300,400,,,,": ("Date", "not a date"),
    "C,,300,400,,,,": ("Date", "missing"),
    "D,2999-01-01,300,400,,,,": ("Date", "future"),
    "E,1850-01-01,300,400,,,,": ("Date", "before 1900"),
    "F,2025-03-04 25:00,300,400,,,,": ("Date", "not a time of day"),
    "G,2025-03-04,-5,400,,,,": ("Dose", "negative"),
    "H,2025-03-04,2 tablets,400,,,,": ("Dose", "unit"),
    "I,2025-03-04,300,0,,,,": ("Level", "not above zero"),
    "J,2025-03-04,300,BLQ,,,,": ("Level", "with its limit"),
    "K,2025-03-04,300,400 furlongs,,,,": ("Level", "unit"),
    "L,2025-03-04,300,1e300,,,,": ("Level", "too large"),
    "M,2025-03-04,300,400,2025-06-01,,,": ("DOB", "after the row's date"),
    "N,2025-03-04,300,400,,Q,,": ("Sex", "write M or F"),
    "O,2025-03-04,300,400,,,0,": ("Weight", "not above zero"),
    "P,2025-03-04,300,400,,,,500": ("BPRS", "18 to 126"),
    "known,2025-03-04,300,400,1985-04-03,,,": ("DOB", "does not agree"),
    "KNOWN,2025-03-05,300,400,,F,,": ("Sex", "does not agree"),
    "Known,1980-03-05,300,400,,,,": ("Date", "before the patient was born"),
    "TORN,2025-03-04,300,400,1970-01-01,,,": ("DOB", "do not agree"),
    "TORN,2025-03-05,300,400,1971-01-01,,,": ("DOB", "do not agree"),
}


def test_each_bad_row_is_listed_with_its_row_column_and_cause(cast):
    cast.patient("KNOWN")
    rows = [f"{row},Canary Street" for row in [*BAD, "Z,2025-03-04,300,400,03/04/55,f,60,40"]]
    content = "\n".join(["Patient,Date,Dose,Level,DOB,Sex,Weight,BPRS,Address", *rows])
    source = imported(cast, content, {"drug": "clozapine", "unit:level:Clozapine": "ng/mL", "dates": "day-first"})
    assert len(source.preview["rejected"]) == len(BAD)
    for number, (found, (column, words)) in enumerate(zip(source.preview["rejected"], BAD.values(), strict=True), 2):
        assert found[:2] == [number, column]
        assert words in found[2]
    assert list(Level.objects.values_list("patient__code", flat=True)) == ["Z"]
    assert Identity.objects.filter(code="Z", birth_date=date(1955, 4, 3), sex="female").exists()
    assert Outcome.objects.get().value == 40
    download = b"".join(actions.rejected_rows(actor=cast.manager, source=source)).decode("utf-8-sig")
    assert "Canary" not in download
    mended = download.splitlines()[0] + "\n" + download.splitlines()[5].replace("02-30", "02-28")
    assert imported(cast, mended, {"drug": "clozapine", "unit:level:Clozapine": "ng/mL"}).counts["levels"] == 1


@pytest.mark.parametrize("accept", [True, False])
def test_a_column_in_the_wrong_unit_is_imported_only_if_confirmed(cast, accept):
    # In nmol/L each is still a possible level in ng/mL.
    content = "\n".join([HEADER, *(f"P{n},2025-03-04,300,{1100 + 10 * n}" for n in range(25))])
    [doubt] = previewed(cast, content).preview["doubts"]
    assert (doubt["count"], "is the unit right" in doubt["text"]) == (25, True)
    source = imported(cast, content, accept=accept)
    assert (Level.objects.count(), source.counts["rejected"]) == ((25, 0) if accept else (0, 25))
    assert Patient.objects.count() == 25 * accept


def test_what_a_clinician_would_be_asked_is_asked(cast):
    cast.patient("007")
    rows = ["A,2025-03-04,300,90000,", "B,2025-03-04,3000,400,", "C,2025-03-04,0.3,400,", "D,2025-03-04,300,400,400"]
    rows += ["E,2025-03-04,300,100,", "E,2025-04-04,300,900,", "7,2025-03-04,300,400,"]
    doubts = previewed(cast, "\n".join([f"{HEADER},Weight", *rows])).preview["doubts"]
    assert sorted(doubt["rows"] for doubt in doubts) == [f"row {number}" for number in (2, 3, 4, 5, 7, 8)]


@pytest.mark.parametrize(
    ("drug", "dose", "level", "answers", "daily_mg", "value"),
    [
        ("Lithium", "16.24 mmol", "0.6 mEq/L", {}, 600, 0.6),
        ("Lithium citrate", "1018", "4.164 mg/L", {}, 400, 0.6),
        ("Priadel", "0.8 g", "0.6 mmol/l", {"salt:Lithium": "own"}, 800, 0.6),
        ("Sodium valproate", "1000", "500 umol/L", {}, 868, 72.1),
        ("Valproic acid level", "1000", "70 mg/L", {"salt:Valproate": "sodium valproate"}, 868, 70),
        ("Phenobarbital sodium", "10 mg", "20 µg/mL", {}, 9.14, 20),
    ],
)
def test_units_moles_and_salts_are_converted(cast, drug, dose, level, answers, daily_mg, value):
    for name in ("lithium", "valproate", "phenobarbital"):
        cast.drug(name)
    content = f"Patient,Date,Drug,Dose,Level\nP,2025-03-04,{drug},{dose},{level}\n"
    assert unanswered(previewed(cast, content)) == list(answers)
    imported(cast, content, answers)
    stored = Level.objects.get()
    assert stored.daily_mg == pytest.approx(daily_mg, rel=1e-3)
    assert stored.value * stored.drug.definition.levels.factor(stored.unit) == pytest.approx(value, rel=1e-3)


def test_another_analyte_is_not_taken_for_the_drug(cast):
    rows = [f"P,2025-03-04,{name},300,400 ng/mL" for name in ("Norclozapine", "Desmethyl clozapine", "Clozapine")]
    source = imported(cast, "\n".join(["Patient,Date,Test,Dose,Result", *rows]))
    assert [row[0] for row in source.preview["rejected"]] == [2, 3]


def test_a_dose_beside_a_frequency_is_asked_about(cast):
    content = "Patient,Date,Dose,Frequency,Clozapine level (ng/mL)\nP,2025-03-04,150,b.d.,400\n"
    assert unanswered(previewed(cast, content)) == ["dose_of"]
    imported(cast, content, {"dose_of": "each"})
    assert Level.objects.get().daily_mg == 300


FULL = f"""{HEADER},Last dose,Norclozapine (nmol/L),Smoker,Co-medications,Age,Sex,Initials,Response
P,{day(90)} 08:00,300,400,20:00,640,1,,40,F,A.B.,no
P,{day(60)} 08:00,300,900,{day(61)} 21:00,<10,1,"Luvox 50 mg; Canarymycin",40,F,A.B.,
P,{day(30)} 08:00,200,600,,,0,fluvoxamine,40,F,A.B.,yes
P,{day(20)} 08:00,250,n/a,,,0,fluvoxamine,40,F,A.B.,
"""


def test_each_level_has_the_state_that_its_row_gave(cast, clozapine):
    imported(cast, FULL)
    record = Record.of(Patient.objects.get())
    levels = record.current(Level)
    at = np.array([level.at.timestamp() for level in levels])
    values = Covariates(History.of_patient(record, clozapine)).at(
        ["SMOKER", "FLUVOXAMINE", "AGE"], np.full(3, record.patient.pk), at
    )
    assert (list(values["SMOKER"]), list(values["FLUVOXAMINE"])) == ([1, 1, 0], [0, 1, 1])
    assert values["AGE"][0] == pytest.approx(40.5, abs=0.01)
    assert (record.identity.birth_estimated, record.patient.label) == (True, "A.B.")
    assert [(level.at - level.last_dose_at).seconds / 3600 for level in levels[:2]] == [12, 11]
    assert [level.metabolite for level in levels] == [pytest.approx(640 * 0.3128, rel=1e-3), None, None]
    assert {(row.name, row.until is None) for row in record.current(Comedication)} == {
        ("fluvoxamine", True),
        ("canarymycin", False),
    }
    assert record.current(Regimen)[-1].daily_mg == 250
    assert len(read_pool(clozapine).data) == 3
    entries = [entry for rows in record.entries.values() for entry in rows if not isinstance(entry, Course)]
    assert [found for entry in entries for found in impossible(entry, record, timezone.now())] == []


def test_a_later_file_ends_a_co_medication_and_gives_the_real_birth_date(cast):
    imported(cast, FULL)
    assert imported(cast, FULL).counts["other_entries"] == 0
    born = day(40 * 365 + 200)
    imported(cast, f"{HEADER},Co-medications,DOB\np,{day(2)},250,400,none,{born}\n")
    record = Record.of(Patient.objects.get())
    assert all(row.until for row in record.current(Comedication))
    assert (str(record.identity.birth_date), record.identity.birth_estimated) == (born, False)
    assert (record.identity.sex, record.patient.revision) == ("female", 2)


def test_a_daily_dose_makes_up_no_doses_for_a_model_that_needs_their_times(cast):
    cast.drug("vancomycin")
    source = previewed(cast, "Patient,Date,Dose,Vancomycin (mg/L),Creatinine (mg/dL)\nP,2025-03-04,2000,15,1.1\n")
    assert any("needs each dose with its time" in note for note in source.preview["notes"])
    imported(cast, "Patient,Date,Dose,Vancomycin (mg/L),Creatinine (mg/dL)\nP,2025-03-04,2000,15,1.1\n")
    assert (Level.objects.count(), Regimen.objects.count(), Covariate.objects.get().unit) == (1, 0, "mg/dL")


def test_the_mapping_is_remembered_for_the_site_in_any_order(cast):
    columns, answers = {"patient": 0, "date": 1, "dose": 2, "level": 3}, {"unit:level:Clozapine": "nmol/L"}
    assert "patient's code" in previewed(cast, "Who,When,Mg,Res\nP,2025-03-04,300,1200\n").preview["problem"]
    imported(cast, "Who,When,Mg,Res\nP,2025-03-04,300,1200\n", answers | {"drug": "clozapine"}, columns=columns)
    content = "RES,Mg,When,Who\n1300,300,2025-05-04,P\n"
    again = previewed(cast, content)
    assert (again.choices["columns"]["level"], again.choices["answers"], unanswered(again)) == (0, answers, ["drug"])
    assert previewed(cast, content, site=cast.other_site).choices["columns"] == {}
