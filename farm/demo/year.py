"""A simulated year of farming clozapine: sites join, levels arrive, one's unit goes wrong, and one's assay shifts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from itertools import groupby

import numpy as np
import time_machine
from celery import current_app
from django.conf import settings

from farm.advice import actions as advice
from farm.advice.models import Note
from farm.curation import actions as curation
from farm.demo import clozapine
from farm.demo.loading import load
from farm.drugs.actions import set_schedule
from farm.drugs.library import install_entry
from farm.drugs.models import Drug
from farm.engine.errors import Refusal
from farm.jobs.models import Job, State
from farm.pool.models import Version, live_version, waiting_versions
from farm.records import actions as records
from farm.records.models import Entry, Identity, Level, Patient
from farm.records.record import Record
from farm.records.writing import NeedsConfirmation, changed
from farm.sites.actions import create_site, set_agreement
from farm.sites.models import Membership, Role, Site, User

WEEK = timedelta(weeks=1)
# Each site's name, the share of the year after which it joins, and its share of the patients.
SITES = (("A", 0.0, 0.2), ("B", 0.0, 0.15), ("C", 0.0, 0.35), ("D", 0.15, 0.2), ("E", 0.3, 0.1))
NEW_ASSAY, WRONG_UNIT = 2, 3
ASSAY_FACTOR, MOLAR = 1.2, "nmol/L"
AGREES_WITHIN = 0.2


@dataclass(frozen=True)
class Plan:
    """Weeks count from 1. Without `by_hand`, records are loaded in bulk, which is many times quicker."""

    weeks: int = 52
    patients: int = 400
    weeks_a_refit: int = 1
    unit_week: int = 26
    mend_week: int = 36
    assay_week: int = 38
    advice_from_week: int = 1
    advice_a_refit: int = 8
    by_hand: bool = True
    seed: int = 1


@dataclass(frozen=True)
class Week:
    """How things stood at its end. Sites are named by their place in SITES."""

    number: int
    levels: int
    newest: Version
    live: Version
    in_doubt: Sequence[int]
    drifted: Sequence[int]


def address_of(role: Role) -> str:
    return f"{role}@demo.example"


def work_off_jobs() -> None:
    """By the workers' own tasks, in this process."""
    for module in settings.CELERY_IMPORTS:
        import_module(module)
    for job in Job.objects.filter(state=State.QUEUED).order_by("id"):
        current_app.tasks[job.task](job.pk)


@dataclass
class Year:
    """It needs an empty database. It ends at the last 15:00 before `end`, so that it is the same at any hour."""

    plan: Plan
    end: datetime
    people: dict[Role, User] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.end = (self.end - timedelta(hours=15)).replace(hour=15, minute=0, second=0, microsecond=0)
        self.rng, self.start = np.random.default_rng(self.plan.seed), self.end - self.plan.weeks * WEEK
        self.site_effects: list[float] = self.rng.normal(0, clozapine.SITE_SD, len(SITES)).tolist()
        with time_machine.travel(self.start):
            self._appoint()
            self.drug = self._activate()
        self.entries = [entry for place in range(len(SITES)) for entry in self._records(place)]

    def run(self) -> Iterator[Week]:
        plan = self.plan
        for number in range(plan.weeks, 0, -plan.weeks_a_refit)[::-1]:
            with time_machine.travel(now := self._when(number)):
                self._join(number)
                if number >= plan.mend_week:
                    self._mend()
                levels = self._record([entry for entry in self.entries if entry.pk is None and entry.at <= now])
                if number >= plan.advice_from_week:
                    self._consult(levels)
                curation.start_due_refits()
                work_off_jobs()
                self._curate()
            yield self._week(number)

    def _when(self, week: float) -> datetime:
        return self.start + week * WEEK

    def _appoint(self) -> None:
        """The demo's clinician works at the first site, and a colleague who cannot sign in at all of them."""
        people = self.people = {role: User.objects.create(email=address_of(role), name=f"Demo {role}") for role in Role}
        self.colleague = User.objects.create(email="colleague@demo.example", name="Simulated colleague", password="!")
        Membership.objects.bulk_create(
            Membership(user=people[each], role=each) for each in (Role.OPERATOR, Role.CURATOR)
        )
        for name, _, _ in SITES:
            self.sites.append(
                site := create_site(actor=people[Role.OPERATOR], name=f"Demo site {name}", time_zone="UTC")
            )
            Membership.objects.create(user=people[Role.MANAGER], role=Role.MANAGER, site=site)
            Membership.objects.create(user=self.colleague, role=Role.CLINICIAN, site=site)
        Membership.objects.create(user=people[Role.CLINICIAN], role=Role.CLINICIAN, site=self.sites[0])

    def _activate(self) -> Drug:
        drug, curator = install_entry("clozapine"), self.people[Role.CURATOR]
        curation.activate(actor=curator, drug=drug, seen=str(drug.revision_id))
        set_schedule(actor=curator, drug=drug, every=timedelta(days=1))
        return drug

    def _records(self, place: int) -> Iterator[Entry]:
        (name, joins, share), plan = SITES[place], self.plan
        for number in range(round(share * plan.patients)):
            start = self._when(self.rng.uniform(joins * plan.weeks, plan.weeks - 2))
            start = start.replace(hour=8, minute=0, second=0, microsecond=0)
            person = clozapine.draw_person(self.site_effects[place], start, self.end, self.rng)
            for entry in clozapine.record_of(
                person, self.drug, self.sites[place], f"SIM-{name}{number + 1:03}", self.rng
            ):
                if isinstance(entry, Level):
                    self._as_reported(entry, place)
                yield entry

    def _as_reported(self, level: Level, place: int) -> None:
        factor = 1.0
        if place == NEW_ASSAY and level.at > self._when(self.plan.assay_week - 1):
            factor = ASSAY_FACTOR
        if place == WRONG_UNIT and level.at > self._when(self.plan.unit_week - 1):
            factor = 1 / self.drug.definition.levels.factor(MOLAR)
        level.value, level.metabolite = round(factor * level.value), round(factor * (level.metabolite or 1))

    def _join(self, week: int) -> None:
        for site, (_, joins, _) in zip(self.sites, SITES, strict=True):
            if site.agreed_at is None and week >= joins * self.plan.weeks:
                set_agreement(actor=self.people[Role.MANAGER], site=site, agreement="Demo agreement")

    def _mend(self) -> None:
        """The site puts the right unit on its levels, those to come too."""
        site, since = self.sites[WRONG_UNIT], self._when(self.plan.unit_week - 1)
        for level in self.entries:
            if isinstance(level, Level) and level.patient.site == site and level.at > since and level.unit != MOLAR:
                if level.pk:
                    new = changed(level, {"unit": MOLAR})
                    _confirmed(partial(records.correct, actor=self.colleague, old=level, new=new, why="The wrong unit"))
                level.unit = MOLAR

    def _record(self, entries: list[Entry]) -> list[Level]:
        if not self.plan.by_hand:
            load(entries)
        for _, group in groupby(entries if self.plan.by_hand else [], lambda entry: entry.patient.uuid):
            self._type_in(list(group))
        return [entry for entry in entries if isinstance(entry, Level)]

    def _type_in(self, entries: list[Entry]) -> None:
        patient = entries[0].patient
        if isinstance(identity := entries[0], Identity):
            added = records.add_patient(actor=self.colleague, site=patient.site, identity=identity)
            patient.pk, patient.uuid, patient._state.adding, entries = added.pk, added.uuid, False, entries[1:]
        _confirmed(partial(records.add_entries, actor=self.colleague, patient=patient, entries=entries))

    def _consult(self, levels: list[Level]) -> None:
        """Some patients are advised. A clinician accepts the advice if it is near what they had prescribed anyway."""
        patients = sorted({level.patient.pk for level in levels})
        for pk in self.rng.permutation(patients)[: self.plan.advice_a_refit].tolist():
            record = Record.of(Patient.objects.get(pk=pk))
            found = advice.consult(actor=self.colleague, record=record, drug=self.drug)
            if found.advice.can_be_decided and found.regimen and found.case.current:
                agrees = abs(found.regimen.daily_mg / found.case.current.regimen.daily_mg - 1) <= AGREES_WITHIN
                decision, reason = (Note.Decision.ACCEPTED, "") if agrees else (Note.Decision.DECLINED, "Simulated")
                kept = advice.keep(actor=self.colleague, consultation=found)
                with suppress(Refusal):
                    advice.decide(actor=self.colleague, recommendation=kept, decision=decision, reason=reason)

    def _curate(self) -> None:
        """The curator knows no truth. A move of doses is accepted once two refits show it, unless it is a site's."""
        live = live_version(self.drug)
        for version in waiting_versions(self.drug):
            checks, shift = {each["name"]: each["passed"] for each in version.report["checks"]}, version.report["shift"]
            believed = checks.get("Forecasts") is not False and shift and shift["worst"]["kind"] != "site"
            if live and believed and version.number > live.number + 1:
                curator, reason = self.people[Role.CURATOR], "Simulated: two refits agree, and forecasts are no worse."
                curation.publish(actor=curator, version=version, instead_of=live.number, reason=reason)

    def wrong_levels(self) -> list[int]:
        """The ids of those that were entered in the wrong unit, corrected since or not."""
        since = Level.objects.filter(patient__site=self.sites[WRONG_UNIT], at__gt=self._when(self.plan.unit_week - 1))
        return list(since.exclude(unit=MOLAR).values_list("pk", flat=True))

    def _week(self, number: int) -> Week:
        live, standings = live_version(self.drug), list(self.drug.standings.select_related("site"))
        assert live is not None
        return Week(
            number,
            Level.objects.filter(drug=self.drug, retired_at=None).count(),
            self.drug.versions.latest("number"),
            live,
            in_doubt=[self.sites.index(each.site) for each in standings if each.in_doubt],
            drifted=[self.sites.index(each.site) for each in standings if each.drift],
        )


def _confirmed(action: Callable[..., None]) -> None:
    """The clinician confirms whatever the form asks about."""
    try:
        action()
    except NeedsConfirmation as question:
        action(confirmed=question.token)
