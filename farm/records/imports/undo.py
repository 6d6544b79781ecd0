"""Takes an import out again. Where someone may have acted on its entries, they stay in sight as withdrawn."""

from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from farm.jobs.models import State as JobState
from farm.jobs.running import Run, enqueue
from farm.records.imports import pieces
from farm.records.imports.actions import ALERTS
from farm.records.imports.limits import in_parts
from farm.records.models import ENTRIES, Comedication, Course, DrugEntry, Entry, Identity, Import, Patient, Retired
from farm.sites.access import audit
from farm.sites.models import AuditEvent, Site

NEVER = datetime(9999, 1, 1, tzinfo=UTC)
# An import puts its own in the place of these.
REPLACING = (Comedication, Course, Identity)


def undo(run: Run) -> None:
    run.progress(0.1, "Taking the entries out")
    with transaction.atomic():
        site = Site.objects.select_for_update(no_key=True).get(imports=run.job.subject)
        source = site.imports.get(pk=run.job.subject)
        if not site.imports.filter(pk=source.pk, state=Import.State.UNDOING).update(state=Import.State.UNDONE):
            return run.finish(JobState.SKIPPED, "There was nothing to undo.")
        _take_out(source)
        pieces.forget(site.imports.filter(pk=source.pk))
        audit(run.job.requested_by, "undid import", source, site_id=site.pk)
        enqueue(ALERTS, source.pk, actor=run.job.requested_by)
        return run.finish(JobState.DONE, "The import was undone.")


def _take_out(source: Import) -> None:
    """Also what earlier undoings had to leave, since other entries needed it."""
    undone = list(source.site.imports.filter(state=Import.State.UNDONE).values_list("id", flat=True))
    patients = Patient.objects.filter(site=source.site_id)
    seen = Exists(AuditEvent.objects.filter(patient=OuterRef("uuid"), at__gte=source.created_at))

    def own(kind: type[Entry]) -> QuerySet[Any]:
        return kind.objects.filter(batch__in=undone, retired_at=None, patient__site=source.site_id)

    brought = (kind.objects.filter(batch=source.pk).values_list("patient", flat=True).distinct() for kind in ENTRIES)
    for part in in_parts(sorted(set().union(*brought))):
        list(patients.select_for_update(no_key=True).filter(pk__in=part).order_by("id").values_list("id"))
        patients.filter(pk__in=part).update(revision=F("revision") + 1)
    for kind in ENTRIES:
        if kind not in REPLACING:
            _remove(own(kind), patients.filter(seen))
    for kind in REPLACING:
        while _put_back(_spare(own(kind).filter(recorded_by=None)), patients.filter(seen)):
            pass
    others = [kind.objects.filter(patient=OuterRef("pk")).exclude(batch__in=undone) for kind in ENTRIES]
    others += [kind.objects.filter(patient=OuterRef("pk"), retired_at=None) for kind in ENTRIES if kind is not Identity]
    anyone = AuditEvent.objects.filter(patient=OuterRef("uuid"))
    empty = patients.filter(pk__in=own(Identity).values("patient")).filter(
        *(~Exists(each) for each in [*others, anyone])
    )
    for part in in_parts(list(empty.values_list("id", flat=True))):
        Patient.objects.filter(pk__in=part).only("id").delete()


def _spare(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Not a patient's only identity, nor a course in which other entries lie that the one before it would not hold."""
    if rows.model is Identity:
        return rows.exclude(replaces=None)
    if rows.model is not Course:
        return rows
    before = Course.objects.filter(pk=OuterRef(OuterRef("replaces")), at__lte=OuterRef("at"))
    before = before.filter(Q(until=None) | Q(until__gt=OuterRef("at")))
    for kind in (kind for kind in ENTRIES if issubclass(kind, DrugEntry) and kind is not Course):
        within = kind.objects.filter(patient=OuterRef("patient"), drug=OuterRef("drug"), retired_at=None)
        within = within.filter(at__gte=OuterRef("at"), at__lte=Coalesce(OuterRef("until"), Value(NEVER)))
        rows = rows.filter(~Exists(within.filter(~Exists(before))))
    return rows


def _put_back(rows: QuerySet[Any], seen: QuerySet[Patient]) -> bool:
    """Whether any had replaced a row, which may be of an undone import too."""
    replaced = list(rows.exclude(replaces=None).values_list("replaces", flat=True))
    _remove(rows, seen)
    for part in in_parts(replaced):
        rows.model.objects.filter(pk__in=part).update(retired_at=None, retired_as="", retired_why="")
    return bool(replaced)


def _remove(rows: QuerySet[Any], seen: QuerySet[Patient]) -> None:
    rows.filter(patient__in=seen).update(
        retired_at=timezone.now(), retired_as=Retired.WITHDRAWN, retired_why=Import.WITHDRAWN_WHY
    )
    rows.delete()
