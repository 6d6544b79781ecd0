"""The job that stores an uploaded table of genotypes, whole or not at all, and then drops the file."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast

import numpy as np
from django.db import transaction

from farm.engine.errors import DataError, Refusal
from farm.engine.interface import Progress
from farm.jobs.models import State
from farm.jobs.running import Run
from farm.records.imports.limits import in_parts
from farm.records.imports.pieces import PIECE_BYTES
from farm.records.models import Patient
from farm.research import alleles, calls
from farm.research.genotypes import MOST_CALLS, MOST_PATIENTS, MOST_VARIANTS, UNPACKED_BYTES
from farm.research.models import Consent, Upload, Variant
from farm.sites.models import AuditEvent
from farm.tables.genotypes import Rows, Variants, numbered_rows, open_genotypes
from farm.tables.limits import check

MOST_NAMED, NAMES_AT_A_TIME = 50, 500
UNREADABLE, UNCALLED, TWICE = "have a cell that is no genotype", "have no call", "stand in the file a second time"
UNKNOWN, NO_CONSENT = "have no code of this site's patients", "are of patients without consent"
REFUSED = "are of patients who refused or withdrew their consent"


@dataclass
class Staged:
    """The usable variants wait in `scratch`, a row of `width` codes for each of `references`."""

    scratch: IO[bytes]
    width: int
    references: dict[str, str] = field(default_factory=dict)
    aside: dict[str, list[str]] = field(default_factory=dict)
    seen: int = 0

    def add(self, chunk: Variants) -> None:
        self.seen += len(chunk.names)
        check(self.seen, MOST_VARIANTS, "variants")
        check(self.seen * self.width, MOST_CALLS, "calls")
        for name, dosages, counted in zip(
            chunk.names, chunk.dosages, chunk.counted or [""] * len(chunk.names), strict=True
        ):
            faults = {
                TWICE: name in self.references,
                UNREADABLE: (dosages < 0).any() or not name.isprintable(),
                UNCALLED: np.isnan(dosages).all(),
            }
            if why := next((why for why, holds in faults.items() if holds), ""):
                self.aside.setdefault(why, []).append(name if name.isprintable() else ascii(name))
            else:
                codes = calls.encoded(dosages)
                self.references[name] = alleles.reference_of(counted, codes)
                self.scratch.write(codes.data)

    def row(self, place: int) -> calls.Codes:
        self.scratch.seek(place * self.width)
        return np.frombuffer(self.scratch.read(self.width), np.uint8)


def store(run: Run) -> None:
    upload = Upload.objects.select_related("site").get(pk=run.job.subject)
    try:
        _store(run, upload)
    except Refusal as refusal:
        with transaction.atomic():
            upload.pieces.all().delete()
            run.finish(State.FAILED, f"Nothing was stored: {refusal}.")


def _store(run: Run, upload: Upload) -> None:
    run.progress(0.02, "Reading the file")
    known = dict(upload.site.patients.values_list("code", "pk"))
    with _file_of(upload) as file, TemporaryFile() as scratch:
        with open_genotypes(_rewound(file), known, cast(Rows, upload.rows) or None) as table:
            check(len(table.ids), MOST_PATIENTS, "patients")
            staged = _staged(table.chunks, Staged(scratch, len(table.ids)), run.progress)
        kind, places = _places(file, set(table.ids), upload.rows)
        run.progress(0.7, "Saving the calls")
        with transaction.atomic():
            why_not = _admit(upload, {code: known[code] for code in table.ids})
            columns = {known[code]: column for column, code in enumerate(table.ids) if code not in why_not}
            variants = _registered(staged) if columns else []
            _write(staged, variants, columns)
            _audit(upload, "stored genotypes", columns)
            rejected = _rejected(places, dict.fromkeys(known, "") | why_not)
            asides = [*_named(kind, rejected), *_named("Variant", staged.aside)]
            upload.result = {"patients": len(columns), "variants": len(variants), "asides": asides}
            upload.save(update_fields=["result"])
            upload.pieces.all().delete()
            run.finish(State.DONE, "The genotypes were stored.")


@contextmanager
def _file_of(upload: Upload) -> Iterator[IO[bytes]]:
    """Unpacked, in a file without a name, so that a worker that is killed leaves no genotypes on its disk."""
    with TemporaryFile() as sent, TemporaryFile() as unpacked:
        for pk in list(upload.pieces.order_by("id").values_list("id", flat=True)):
            sent.write(upload.pieces.get(pk=pk).content)
        sent.seek(0)
        try:
            with gzip.GzipFile(fileobj=sent, mode="rb") as packed:
                while upload.gzipped and unpacked.write(packed.read(PIECE_BYTES)):
                    check(unpacked.tell(), UNPACKED_BYTES, "bytes, once unpacked,")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise DataError("its name ends in .gz, but it is no whole gzip file") from None
        yield unpacked if upload.gzipped else sent


def _rewound(file: IO[bytes]) -> Path:
    """The path by which it can be opened again."""
    file.flush()
    file.seek(0)
    return Path("/dev/fd", str(file.fileno()))


def _staged(chunks: Iterable[Variants], staged: Staged, progress: Progress) -> Staged:
    for chunk in chunks:
        staged.add(chunk)
        progress(0.1 + 0.6 * staged.seen / (staged.seen + 5000), f"{staged.seen:,} variants read")
    if not staged.references:
        raise DataError("no variant can be read. A call is 0, 1 or 2, a dosage between them, or a pair such as A/G")
    return staged


def _places(file: IO[bytes], matched: set[str], given: str) -> tuple[str, list[tuple[int, str]]]:
    """Whether the patients are rows or columns, and each one's number and code."""
    with _rewound(file).open(encoding="utf-8-sig", newline="") as text:
        rows = numbered_rows(text)
        header = [cell.strip() for cell in next(rows)[1]]
        if given != "patients" and matched <= set(header):
            return "Column", [(at, code) for at, code in enumerate(header, 1) if at > 1 or code in matched]
        return "Row", [(line, row[0].strip()) for line, row in rows]


def _registered(staged: Staged) -> list[tuple[int, int, bool]]:
    """In order of id: each variant's id, its place among the staged, and whether it counts the other allele."""
    places, names, found = {name: at for at, name in enumerate(staged.references)}, sorted(staged.references), []
    for start in range(0, len(names), NAMES_AT_A_TIME):
        some = names[start : start + NAMES_AT_A_TIME]
        known = Variant.objects.filter(name__in=some)
        new = sorted(set(some) - set(known.values_list("name", flat=True)))
        Variant.objects.bulk_create(
            [Variant(name=n, reference=staged.references[n]) for n in new], ignore_conflicts=True
        )
        for pk, name, reference in known.values_list("pk", "name", "reference"):
            if why := alleles.conflict(staged.references[name], reference):
                staged.aside.setdefault(why, []).append(name)
            else:
                found.append((pk, places[name], staged.references[name] != reference))
    return sorted(found)


def _admit(upload: Upload, patients: dict[str, int]) -> dict[str, str]:
    """Why some may not be stored. Locks them all, so that no consent is withdrawn before the calls are in."""
    here, words = set[int](), dict[int, bool]()
    for some in in_parts(sorted(patients.values())):
        own = upload.site.patients.select_for_update(no_key=True).filter(pk__in=some)
        here.update(own.order_by("id").values_list("id", flat=True))
        words.update(Consent.objects.filter(patient__in=some).values_list("patient", "given"))
    if upload.attested:
        new = sorted(here - set(words))
        attested = {"given": True, "attested": True, "recorded_by": upload.created_by}
        Consent.objects.bulk_create([Consent(patient_id=pk, **attested) for pk in new], 500)
        _audit(upload, "attested consent to genotypes", new)
        words |= dict.fromkeys(new, True)
    causes = {None: NO_CONSENT, False: REFUSED, True: ""}
    return {code: why for code, pk in patients.items() if (why := causes[words.get(pk)] if pk in here else UNKNOWN)}


def _write(staged: Staged, variants: list[tuple[int, int, bool]], columns: dict[int, int]) -> None:
    patients, chosen = list(columns), np.array(list(columns.values()), dtype=np.int64)
    for _, group in groupby(variants, lambda variant: variant[0] // calls.BLOCK):
        block = list(group)
        codes = np.array([alleles.turned(staged.row(at)) if turn else staged.row(at) for _, at, turn in block])
        calls.write(patients, np.array([pk for pk, _, _ in block]), codes[:, chosen])


def _audit(upload: Upload, action: str, patients: Iterable[int]) -> None:
    event = {"actor": upload.created_by, "action": action, "subject": f"upload {upload.pk}", "site": upload.site}
    for some in in_parts(list(patients)):
        uuids = Patient.objects.filter(pk__in=some).values_list("uuid", flat=True)
        AuditEvent.objects.bulk_create([AuditEvent(**event, patient=uuid) for uuid in uuids], 500)


def _rejected(places: list[tuple[int, str]], why_not: dict[str, str]) -> dict[str, list[str]]:
    rejected: dict[str, list[str]] = {}
    for place, code in places:
        if why := why_not.get(code, UNKNOWN):
            rejected.setdefault(why, []).append(str(place))
    return rejected


def _named(kind: str, asides: dict[str, list[str]]) -> list[dict[str, Any]]:
    return [{"kind": kind, "why": why, "count": len(all_), "names": all_[:MOST_NAMED]} for why, all_ in asides.items()]
