"""Genotypes at rest: a byte a call, in hundredths of a copy, compressed for each patient and block of variants.

Only one block is ever in memory, so that does not grow with the number of variants.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.engine.values import Integers
from farm.records.imports.limits import in_parts
from farm.research.models import Calls, Consent, Variant
from farm.tables.genotypes import Variants

Codes = NDArray[np.uint8]
BLOCK = 1024
A_COPY, TWO_COPIES, NO_CALL = 100, 200, 255


def encoded(dosages: NDArray[Any]) -> Codes:
    codes: Codes = np.nan_to_num(np.rint(A_COPY * dosages), nan=NO_CALL).astype(np.uint8)
    return codes


def genotyped(patients: Integers) -> list[int]:
    """Those of them who have consented, and have calls."""
    having = Consent.objects.filter(given=True, patient__in=Calls.objects.values("patient"))
    return sorted(set(having.values_list("patient", flat=True)) & set(patients.tolist()))


def blocks_of(patients: Sequence[int]) -> list[int]:
    found: set[int] = set()
    for some in in_parts(list(patients)):
        found.update(Calls.objects.filter(patient__in=some).values_list("block", flat=True).distinct())
    return sorted(found)


def chunks(patients: Sequence[int], blocks: Sequence[int]) -> Iterator[Variants]:
    """Without the variants that none of these patients has a call for."""
    for block in blocks:
        codes, first = _read(patients, block), block * BLOCK
        called = (codes != NO_CALL).any(axis=0)
        variants = [
            each for each in Variant.objects.filter(pk__range=(first, first + BLOCK - 1)) if called[each.pk - first]
        ]
        own = codes.T[[each.pk - first for each in variants]]
        dosages = np.where(own == NO_CALL, np.float32(np.nan), own / np.float32(A_COPY))
        counted = [each.reference and f"not {each.reference}" for each in variants]
        yield Variants([each.name for each in variants], dosages, counted)


def write(patients: Sequence[int], variants: Integers, codes: Codes) -> None:
    """`variants` are ids within one block, and `codes` has a row for each. A missing call leaves an earlier one."""
    block, places = int(variants[0]) // BLOCK, variants % BLOCK
    whole = _read(patients, block)
    whole[:, places] = np.where(codes.T == NO_CALL, whole[:, places], codes.T)
    rows = [
        Calls(patient_id=patient, block=block, called=called, packed=_packed(own))
        for patient, own, called in zip(patients, whole, (whole != NO_CALL).sum(axis=1).tolist(), strict=True)
        if called
    ]
    Calls.objects.bulk_create(
        rows, 500, update_conflicts=True, unique_fields=["patient", "block"], update_fields=["called", "packed"]
    )


def _packed(codes: Codes) -> bytes:
    """Calls repeat no patterns, so coding each by its frequency is both quicker and smaller."""
    packer = zlib.compressobj(memLevel=4, strategy=zlib.Z_HUFFMAN_ONLY)
    return packer.compress(codes.data) + packer.flush()


def _read(patients: Sequence[int], block: int) -> Codes:
    """A row for each patient."""
    places = {patient: place for place, patient in enumerate(patients)}
    codes = np.full((len(patients), BLOCK), NO_CALL, dtype=np.uint8)
    for some in in_parts(list(patients)):
        for patient, packed in Calls.objects.filter(block=block, patient__in=some).values_list("patient", "packed"):
            codes[places[patient]] = np.frombuffer(zlib.decompress(packed), np.uint8)
    return codes
