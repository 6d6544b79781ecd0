"""A site's consult notes as CSV, for it to take along. They are no part of a record, and cannot be imported."""

from collections.abc import Iterator
from typing import Any

from farm.advice.models import Note
from farm.drugs.products import describe
from farm.records.exports.records import in_groups
from farm.records.exports.streams import csv_stream
from farm.sites.access import audit, require
from farm.sites.models import Role, Site, User

HEADINGS = ["patient", "drug", "at", "author", "model_version", "decision", "reason", "regimen", "prescribed_from"]
HEADINGS += ["addenda", "advice"]


def export_notes(*, actor: User, site: Site) -> Iterator[bytes]:
    require(actor, Role.MANAGER, site.pk)
    audit(actor, "exported notes", site, site_id=site.pk)
    return csv_stream(HEADINGS, (_row(note) for note in _notes(site)))


def _notes(site: Site) -> Iterator[Note]:
    related = ["author", "prescription", *(f"recommendation__{name}" for name in ("patient", "drug", "version"))]
    notes = Note.objects.select_related(*related).defer("recommendation__version__report").order_by("id")
    for group in in_groups(site.patients.all()):
        yield from notes.filter(recommendation__patient__in=group).prefetch_related("addenda__author")


def _row(note: Note) -> list[Any]:
    advice, steps = note.recommendation, note.choice.steps if note.choice else ()
    return [
        advice.patient.code,
        advice.drug.slug,
        note.created_at,
        note.author.name,
        advice.version and advice.version.number,
        note.decision,
        note.reason,
        "; then ".join(describe(step.regimen) for step in steps),
        note.prescription.starts_at if hasattr(note, "prescription") else None,
        "\n".join(f"{each.created_at:%Y-%m-%d}, {each.author}: {each.text}" for each in note.addenda.all()),
        advice.content,
    ]
