import gzip
import io
import tracemalloc

import numpy as np
import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from config.celery import app
from farm.curation.erasure import erase
from farm.jobs.models import Job, State
from farm.records.models import Patient
from farm.records.writing import NeedsConfirmation
from farm.research import alleles, calls, genotypes, scales, studies, uploads
from farm.research.models import Calls, Consent, Upload, UploadPiece, Variant
from farm.sites.models import AuditEvent
from tests.cast import signed_in
from tests.research.working import drain

NO = None


@pytest.fixture
def people(cast):
    return Patient.objects.bulk_create(Patient(site=cast.site, code=code, label="A.B.") for code in ("007", "P2", "P3"))


def send(cast, content, *, name="calls.csv", attested=True, rows="", actor=None):
    content = content.encode() if isinstance(content, str) else content
    file = {"name": name, "file": io.BytesIO(content), "size": len(content)}
    return genotypes.upload(actor=actor or cast.manager, site=cast.site, rows=rows, attested=attested, **file)


def uploaded(cast, content, **options):
    upload = send(cast, content, **options)
    job = drain()
    assert not UploadPiece.objects.exists()
    upload.refresh_from_db()
    return {(each["kind"], each["why"]): each["names"] for each in upload.result["asides"]} if upload.result else job


def stored(people):
    ids = [each.pk for each in people]
    return {
        name: [None if np.isnan(call) else round(float(call), 2) for call in row]
        for chunk in calls.chunks(ids, calls.blocks_of(ids))
        for name, row in zip(chunk.names, chunk.dosages, strict=True)
    }


def test_calls_are_stored_and_what_is_not_is_named_by_its_place(cast, people):
    Patient.objects.create(site=cast.other_site, code="ELSEWHERE", label="")
    table = "code,rs1,rs2,name,rs3,rs1\n007,0,A/G,Ann,,1\n7,1,G/G,Bo,,1\nP2,,A/A,Cy,,1\n"
    table += "\nELSEWHERE,1,A/A,Di,,1\nP3,1.37,AA,Ed,,1\n"
    assert uploaded(cast, table) == {
        ("Row", uploads.UNKNOWN): ["3", "6"],
        ("Variant", uploads.UNREADABLE): ["name"],
        ("Variant", uploads.UNCALLED): ["rs3"],
        ("Variant", uploads.TWICE): ["rs1"],
    }
    assert stored(people) == {"rs1": [0, NO, 1.37], "rs2": [1, 0, 0]}
    assert set(AuditEvent.objects.filter(action="stored genotypes").values_list("patient", flat=True)) == {
        each.uuid for each in people
    }
    assert not any(secret in str(Upload.objects.values().get()) for secret in ("P2", "ELSEWHERE", "Ann"))


def test_a_row_for_each_variant_packed_with_gzip_adds_to_the_earlier_calls(cast, people):
    uploaded(cast, "code,rs1\n007,0\nP2,1\nP3,2\n")
    table = gzip.compress(b"variant\tP3\tNOBODY\t007\nrs1\tNA\t0\t2\nrs0\t1\t1\t0\n")
    assert uploaded(cast, table, name="more.TSV.GZ") == {("Column", uploads.UNKNOWN): ["3"]}
    assert stored(people) == {"rs1": [2, 1, 2], "rs0": [0, NO, 1]}


def test_uploads_count_the_same_allele_whichever_is_commonest_in_each(cast, people):
    uploaded(cast, "code,a,b,c,d,e\n007,A/A,*1/*2,A/A,0/1,A/G\n")
    assert uploaded(cast, "code,a,b,c,d,e\nP2,G/G,*2/*2,T/T,1/1,1\nP3,A/G,*2/*3,T/T,1/1,0\n") == {
        ("Variant", alleles.OTHER_STRAND): ["c"],
        ("Variant", alleles.OTHER_CODING): ["e"],
    }
    assert stored(people) == {"a": [0, 2, 1], "b": [1, 2, 2], "c": [0, NO, NO], "d": [1, 2, 2], "e": [1, NO, NO]}


def test_only_those_who_consent_are_stored_and_a_refusal_outlasts_an_attestation(cast, people):
    table = "code,rs1\n007,0\nP2,1\nP3,2\n"
    assert uploaded(cast, table, attested=False) == {("Row", uploads.NO_CONSENT): ["2", "3", "4"]}
    assert Calls.objects.count() == Variant.objects.count() == 0
    genotypes.set_consent(actor=cast.clinician, patient=people[0], given=True)
    uploaded(cast, table, attested=False)
    assert stored(people) == {"rs1": [0, NO, NO]}
    genotypes.set_consent(actor=cast.clinician, patient=people[0], given=False)
    assert not Calls.objects.exists()
    assert uploaded(cast, table) == {("Row", uploads.REFUSED): ["2"]}
    assert stored(people) == {"rs1": [NO, 1, 2]}
    assert AuditEvent.objects.filter(action="attested consent to genotypes", actor=cast.manager).count() == 2


def test_a_clinician_records_and_withdraws_consent_and_erasure_takes_the_calls(cast):
    chart, client = cast.patient(), signed_in(cast.clinician)
    client.post(chart.url("give_consent"))
    uploaded(cast, "code,rs1,rs2\nP-1,1,2\n", attested=False)
    assert "2 variants are stored" in client.get(chart.url("record")).text
    client.post(chart.url("withdraw_consent"))
    assert "does not consent" in client.get(chart.url("record")).text
    assert not Calls.objects.exists()
    client.post(chart.url("give_consent"))
    uploaded(cast, "code,rs1\nP-1,1\n")
    assert Calls.objects.exists()
    with pytest.raises(NeedsConfirmation) as asked:
        erase(actor=cast.manager, site=cast.site, code="P-1")
    erase(actor=cast.manager, site=cast.site, code="P-1", confirmed=asked.value.token)
    assert not Calls.objects.exists()
    assert not Consent.objects.exists()


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (b"\n", "a.csv", "empty"),
        (b"code,rs1\nSECRET,1\n", "a.csv", "ids match as text"),
        (b"code,rs1\n007,1\nP2,1,SECRET\n", "a.csv", "row 3"),
        (b"code,rs1\n007,1\n007,2\n", "a.csv", "twice"),
        (b"code,rs1\n007,SECRET\n", "a.csv", "no variant can be read"),
        (b"code,rs\x001\n007,1\n", "a.csv", "no variant can be read"),
        (b"PK\x03\x04\xff\xfe", "a.xlsx", "save it as CSV"),
        (b"code,rs1\n007,1\n", "a.gz", "no whole gzip file"),
        (b"code,a,b,c,d\n007,1,1,1,1\n", "a.csv", "more than the 3 variants"),
        (gzip.compress(b"0" * 2000, mtime=0), "a.gz", "more than the 1,000 bytes"),
    ],
)
def test_a_bad_file_stores_nothing_says_why_and_is_not_kept(cast, people, monkeypatch, content, name, words):
    monkeypatch.setattr(uploads, "MOST_VARIANTS", 3)
    monkeypatch.setattr(uploads, "UNPACKED_BYTES", 1000)
    job = uploaded(cast, content, name=name)
    assert job.state == State.FAILED
    assert words in job.message
    assert "SECRET" not in job.message
    assert Calls.objects.count() == Consent.objects.count() == Variant.objects.count() == 0


def test_who_may_upload_and_how_much(cast, people, monkeypatch):
    with pytest.raises(PermissionDenied):
        send(cast, "code,rs1\n007,1\n", actor=cast.outsider)
    with pytest.raises(PermissionDenied):
        genotypes.set_consent(actor=cast.manager, patient=people[0], given=True)
    monkeypatch.setattr(genotypes, "FILE_BYTES", 5)
    with pytest.raises(ValidationError, match="larger than"):
        send(cast, "code,rs1\n007,1\n")


def test_the_file_of_a_job_that_died_is_dropped(cast, people):
    send(cast, "code,rs1\n007,1\n")
    genotypes.tidy()
    assert UploadPiece.objects.exists()
    Job.objects.update(state=State.FAILED)
    genotypes.tidy()
    assert not UploadPiece.objects.exists()


def test_calls_are_compact_and_stream_in_memory_that_does_not_grow_with_the_variants(cast):
    ids = [each.pk for each in Patient.objects.bulk_create(Patient(site=cast.site, code=str(n)) for n in range(200))]
    Variant.objects.bulk_create(Variant(pk=pk, name=f"rs{pk}") for pk in range(calls.BLOCK, 9 * calls.BLOCK))
    copies = np.random.default_rng(0).binomial(2, 0.3, (calls.BLOCK, len(ids)))
    for block in range(1, 9):
        calls.write(ids, block * calls.BLOCK + np.arange(calls.BLOCK), calls.encoded(copies))
    assert len(Calls.objects.first().packed) < calls.BLOCK / 4

    def peak(blocks):
        tracemalloc.start()
        assert all((chunk.dosages == copies).all() for chunk in calls.chunks(ids, blocks))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(range(1, 9)) < 1.2 * peak([1, 2])


def test_studies_share_no_queue_with_refits_or_uploads():
    tasks = [studies.BEGIN, studies.PART, studies.COMBINE, scales.REFIT, genotypes.STORE]
    queues = [app.amqp.router.route({}, task)["queue"].name for task in tasks]
    assert queues == ["studies", "studies", "studies", "refits", "imports"]
