"""Whose each row is. In an import's tables a patient is a slot: their place among the file's patients."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from django.db.models import QuerySet

from farm.engine.values import Flags, Integers
from farm.records.columns import of_query
from farm.records.imports.limits import MOST_LISTED
from farm.records.imports.sheet import Sheet
from farm.records.models import Entry, Identity, Import, Patient, Retired, Transfer
from farm.sites.models import Site
from farm.tables.labels import read_ids

CODE_LENGTH = 40
CONTROL = r"[\x00-\x1f\x7f]"


@dataclass(frozen=True)
class People:
    """`slots` is by row; `codes` and `ids` are by slot, and a new patient's id is 0."""

    site: Site
    slots: Integers
    codes: list[str]
    ids: Integers
    revisions: dict[str, tuple[int, int]]

    def are_unchanged(self) -> bool:
        """Whether none of them has been added, changed, moved or erased since they were matched."""
        now, then = _revisions(self.site), self.revisions
        return now == then or all(now.get(key) == then.get(key) for key in map(code_key, self.codes))

    def with_any(self, rows: Flags) -> Flags:
        """The rows of each patient who has one of these."""
        found: Flags = np.bincount(self.slots[rows], minlength=len(self.codes))[self.slots] > 0
        return found

    def entries(self, kind: type[Entry], fields: str = "", **chosen: Any) -> pd.DataFrame:
        """What their records hold, current or retired, with `patient` as a slot."""
        known = np.flatnonzero(self.ids)
        rows: QuerySet[Any] = kind.objects.filter(**chosen).exclude(retired_why=Import.WITHDRAWN_WHY)
        few = {"patient__in": self.ids[known].tolist() or [0]} if len(known) <= MOST_LISTED else None
        rows = rows.filter(**few or {"patient__site": self.site})
        table = frame(of_query(rows, ["id", "patient_id", "at", "retired_as", *fields.split()]))
        place = pd.Index(self.ids[known]).get_indexer(pd.Index(table.pop("patient_id")))
        table = table[place >= 0].assign(patient=known[place[place >= 0]])
        return table.assign(current=table["retired_as"] == "").sort_values(["patient", "at", "id"], ignore_index=True)

    def imported(self, kind: type[Entry]) -> Integers:
        """The ids of the entries that came from a file, and not from a person or their system."""
        return self.entries(kind, batch__isnull=False, recorded_by=None)["id"].to_numpy()


def frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Text stays as shared objects, and nothing is copied."""
    kept = {
        name: pd.Series(values, dtype=values.dtype, copy=False) if isinstance(values, np.ndarray) else values
        for name, values in columns.items()
    }
    return pd.DataFrame(kept, copy=False)


def code_key(code: str) -> str:
    return unicodedata.normalize("NFC", code).upper().casefold()


def read_people(sheet: Sheet) -> People:
    written, places = read_ids(sheet.column("patient"), any_case=True)
    if "date" not in sheet and sheet.layout != "records":
        text = "Put this before each ID, if the IDs are not this site's own codes"
        prefix = sheet.ask("prefix", text, default="", kind="text")
        written = [prefix + code for code in written]
    slot_of, keys = pd.factorize(np.array([code_key(code) for code in written], dtype=object))
    codes = [written[first] for first in np.unique(slot_of, return_index=True)[1]]
    revisions = _revisions(sheet.site)
    ids = np.array([revisions.get(key, (0, 0))[0] for key in keys], dtype=np.int64)
    people = People(sheet.site, slot_of[places], codes, ids, revisions)
    _check_codes(sheet, people, list(keys))
    _check_sites(sheet, people)
    return people


def _revisions(site: Site) -> dict[str, tuple[int, int]]:
    rows = Patient.objects.filter(site=site).values_list("code", "id", "revision")
    return {code_key(code): (pk, revision) for code, pk, revision in rows.iterator(10_000)}


def _check_codes(sheet: Sheet, people: People, keys: Sequence[str]) -> None:
    def new_and(flags: list[bool]) -> Flags:
        rows: Flags = (np.array(flags) & (people.ids == 0))[people.slots]
        return rows

    too_long = new_and([len(code) > CODE_LENGTH for code in people.codes])
    sheet.reject(too_long, "patient", f"{{cell}} is longer than a code's {CODE_LENGTH} characters")
    sheet.reject(sheet.columns["patient"].rows_matching(CONTROL), "patient", "the code holds a control character")
    handed = Transfer.objects.filter(sender=sheet.site, state=Transfer.State.ACCEPTED)
    corrected = Identity.objects.filter(patient__site=sheet.site, retired_as=Retired.CORRECTED)
    for rows, cause in (
        (handed, "{cell} was handed to another site, which has the record now"),
        (corrected, "{cell} was a patient's code until a clinician corrected it: write the present one"),
    ):
        former = set(map(code_key, rows.values_list("code", flat=True)))
        sheet.reject(new_and([key in former for key in keys]), "patient", cause)
    everyone = {*keys, *people.revisions}
    padded = {key.lstrip("0") for key in everyone if re.fullmatch(r"0\d+", key)}
    alike = new_and([key in padded or (key[:1] == "0" and key.lstrip("0") in everyone) for key in keys])
    sheet.doubt(alike, "patient", "a new patient's code, {cell}, differs from another only in its leading zeros")


def _check_sites(sheet: Sheet, people: People) -> None:
    if "site" in sheet:
        sites = sheet.texts("site").each(lambda name: " ".join(name.casefold().split()).rstrip(".") or None, object)
        counts = pd.Series(sites).groupby(people.slots).transform("nunique").to_numpy()
        sheet.reject(counts > 1, "site", "this ID is under two sites")
