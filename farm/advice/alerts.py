"""Keeps each site's list of who needs attention. It hangs on the one path by which records change."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, time, timedelta
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.functions import Concat
from django.utils import timezone

from farm.advice.case import Case, SeenLevel
from farm.advice.casework import Casework
from farm.advice.explain import dated_change
from farm.advice.models import Alert
from farm.advice.monitoring import level_due
from farm.advice.words import day, level_value
from farm.pool.models import live_version
from farm.records.models import Entry, Level
from farm.records.record import Record
from farm.records.usability import Use
from farm.sites.models import Role
from farm.sites.notifications import notify

TAKEN_BACK = ", since corrected, withdrawn or set aside"


def on_record_changed(*, record: Record, added: Sequence[Entry], retired: Sequence[Entry], **_: Any) -> None:
    taken_back = any(isinstance(entry, Level) for entry in retired)
    refresh_alerts(record, {entry.pk for entry in added if isinstance(entry, Level)}, taken_back=taken_back)


def refresh_alerts(record: Record, new_levels: Collection[int], *, taken_back: bool = False) -> None:
    now, patient = timezone.now(), record.patient
    standing = []
    for drug in record.treated_with():
        course, version = record.course(drug, now), live_version(drug)
        if course is None:
            continue
        case = Casework(record, course, (version or drug.revision).model, now).case
        if taken_back:
            _mark_those_taken_back(patient.alerts.filter(drug=drug), case)
        for kind, cause, text, due_at in _causes(case, new_levels):
            alert, created = Alert.objects.get_or_create(
                patient=patient,
                drug=drug,
                kind=kind,
                cause=cause,
                defaults={"site": patient.site, "text": text, "due_at": due_at},
            )
            standing.append(alert.pk)
            if created and kind in (Alert.Kind.NEW_LEVEL, Alert.Kind.ALERT_LEVEL):
                patient.alerts.filter(drug=drug, kind=Alert.Kind.NEW_LEVEL, closed_at=None, due_at__lt=due_at).delete()
            if created and alert.is_urgent:
                body = f"An alert level is waiting at {patient.site}. Sign in to Dosefarm to see it and acknowledge it."
                notify(Role.CLINICIAN, patient.site_id, subject=f"Alert level at {patient.site}", body=body)
    # These two follow from the record, and go when their cause does. A level stays until someone has seen it.
    derived = patient.alerts.filter(kind__in=[Alert.Kind.INTERACTION, Alert.Kind.OVERDUE], closed_at=None)
    derived.exclude(pk__in=standing).delete()


def _causes(case: Case, new_levels: Collection[int]) -> Iterator[tuple[Alert.Kind, str, str, datetime]]:
    for level in case.levels:
        if level.id in new_levels and (level.is_alert or level == case.latest):
            kind = Alert.Kind.ALERT_LEVEL if level.is_alert else Alert.Kind.NEW_LEVEL
            yield kind, _cause_of(level), _in_words(case, level), min(level.at, case.now)
    for change in () if case.ended else case.changes:
        text = dated_change(case, change)
        yield Alert.Kind.INTERACTION, f"{change.column} {change.at.timestamp():.0f}", text, change.at
    if due := level_due(case):
        overdue = datetime.combine(due.date() + timedelta(days=1), time(), due.tzinfo)
        yield Alert.Kind.OVERDUE, due.date().isoformat(), f"A level was due on {day(due)}", overdue


def _cause_of(level: SeenLevel) -> str:
    """Not its id, since an answer about missed doses supersedes the row and is no new level."""
    return f"{level.at.timestamp():.0f} {level.value:g}"


def _mark_those_taken_back(alerts: QuerySet[Alert], case: Case) -> None:
    standing = [_cause_of(level) for level in case.levels if level.use != Use.SET_ASIDE]
    gone = alerts.filter(cause__regex=r"^-?[0-9]+ ", closed_at=None).exclude(cause__in=standing)
    gone.exclude(text__endswith=TAKEN_BACK).update(text=Concat("text", Value(TAKEN_BACK)))


def _in_words(case: Case, level: SeenLevel) -> str:
    place = ", above the window" if case.is_high(level) else ", below the window" if case.is_low(level) else ""
    return f"{level_value(case, level)} on {day(level.at)}{'' if level.is_alert else place}"
