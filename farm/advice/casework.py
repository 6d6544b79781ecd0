"""Reads a patient's record into a Case, and into the table that the model reads."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise

import numpy as np

from farm.advice.case import Case, Change, SeenLevel, Step
from farm.advice.continuity import Continuity, continuity
from farm.advice.models import Alert
from farm.advice.timing import Timing, timing_of
from farm.drugs.definition import Indication
from farm.drugs.models import Drug, SiteWindow
from farm.drugs.vocabulary import vocabulary
from farm.engine.families import family_of
from farm.engine.interface import Measure, Posterior
from farm.engine.model import Model
from farm.pool.standing import doubt_about
from farm.records.covariates import Covariates, entered_columns
from farm.records.doses import Intake, intakes
from farm.records.history import History
from farm.records.models import Comedication, Course, Dose, Level, Regimen, Target, Wellness
from farm.records.record import Record
from farm.records.tabulate import tabulate
from farm.records.usability import OF_THE_LEVEL, Use, judge_levels

WELLNESS_LASTS = timedelta(days=30)
A_WHILE = timedelta(hours=1)
LOOK_AHEAD_S = 14 * 86400


class Casework:
    def __init__(self, record: Record, course: Course, model: Model, now: datetime) -> None:
        self.record, self.course, self.model = record, course, model
        self.drug: Drug = record.drugs[course.drug_id]
        self.definition, self.zone = self.drug.definition, record.patient.site.zone
        self.now = now.astimezone(self.zone)
        # A second on, so that what was recorded as of now is in force.
        self.seconds = float(int(now.timestamp()) + 1)
        self.history = History.of_patient(record, self.drug)
        self.covariates = Covariates(self.history)
        self.judged = judge_levels(self.history, model, self.covariates, now=self.seconds)
        self.columns = (model.columns | self.definition.columns) - OF_THE_LEVEL
        self.regimens = record.regimens(self.drug, course)

    def posterior(self, without: Collection[int] = ()) -> Posterior:
        data = tabulate(self.history, self.model, self.covariates, self.judged, visit_at=self.seconds, without=without)
        return family_of(self.model).posterior(self.model, data)

    @cached_property
    def case(self) -> Case:
        begun = [row for row in self.regimens if row.at <= self.now]
        formulation = self.definition.formulation(begun[-1].formulation if begun else self.course.formulation)
        assert formulation is not None
        run = self._continuity()
        gap_h, restarted = run.gap_h, self._local(run.resumed) if run.resumed else None
        levels, current = self._levels(), None if gap_h else self._current(begun, restarted)
        (targets, source), any_time = self._targets(), bool(self.definition.dosing.intervals_h)
        upsets = [row.until or row.at for row in self._doses if row.status not in Dose.TAKEN or row.extra]
        holds = [row.until for row in self._doses if row.until and row.at <= self.now < row.until - A_WHILE]
        unstored = self.record.patient.alerts.filter(drug=self.drug, closed_at=None, cause__startswith=Alert.UNSTORED)
        return Case(
            now=self.now,
            definition=self.definition,
            indication=self.indication,
            formulation=formulation,
            targets=targets,
            target_source=source,
            values=self._values(),
            model_columns=self.model.columns - OF_THE_LEVEL,
            course_start=self._local(self.course.at),
            run_start=self.now if gap_h else restarted or self._local(self.course.at),
            titrating=self.course.fresh or restarted is not None or gap_h is not None,
            current=current,
            ended=not self.course.covers(self.now),
            paused=bool(begun) and not begun[-1].daily_mg,
            gap_h=gap_h,
            held_until=self._local(max(holds)) if holds else None,
            planned=tuple(self._step(row) for row in self.regimens if row.at > self.now),
            upset_at=self._local(max(upsets)) if upsets else None,
            levels=levels,
            changes=self._changes(levels),
            well=self._well(levels, current),
            measured=self._measured(),
            unaccounted=self._unaccounted(),
            site_doubt=doubt_about(self.record.patient.site_id, self.drug) if levels else "",
            has_unstored_alert=unstored.exists(),
            intakes=tuple(self._intakes) if any_time else (),
            coming=tuple(each for each in self._all_intakes if each.seconds >= self.seconds) if any_time else (),
        )

    @cached_property
    def indication(self) -> Indication:
        indication = self.definition.indication(self.course.indication)
        assert indication is not None
        return indication

    @cached_property
    def _doses(self) -> list[Dose]:
        return [row for row in self.record.current(Dose, self.drug) if self.course.covers(row.at)]

    @cached_property
    def _all_intakes(self) -> list[Intake]:
        patient = self.record.patient.pk
        return intakes(self.history, {patient: self.seconds + LOOK_AHEAD_S})[patient]

    @cached_property
    def _intakes(self) -> list[Intake]:
        return [each for each in self._all_intakes if each.seconds < self.seconds]

    def _local(self, moment: datetime | float) -> datetime:
        return (
            moment.astimezone(self.zone) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, self.zone)
        )

    def _step(self, row: Regimen) -> Step:
        return Step(start=self._local(row.at), regimen=row.pattern)

    def _current(self, begun: list[Regimen], restarted: datetime | None) -> Step | None:
        dosed = [row for row in begun if row.daily_mg]
        if not dosed or (restarted and restarted > self.now):
            return None
        changes = [row for before, row in pairwise(dosed) if before.daily_mg != row.daily_mg]
        since = self._local((changes or dosed[:1])[-1].at)
        return Step(start=max(since, restarted or since), regimen=dosed[-1].pattern)

    def _continuity(self) -> Continuity:
        if self.definition.dosing.intervals_h or not (self._doses or any(not row.daily_mg for row in self.regimens)):
            return Continuity()
        return continuity(self.definition, self.course, self.regimens, self._all_intakes, self.seconds)

    def _targets(self) -> tuple[Mapping[Measure, tuple[float, float]], str]:
        targets, key = dict(self.indication.targets), self.indication.key
        if not targets:
            return targets, self.indication.source
        measure = next(iter(targets))
        own = [row for row in self.record.current(Target, self.drug) if (row.indication, row.measure) == (key, measure)]
        if own := [row for row in own if self.course.covers(row.at)]:
            return targets | {measure: (own[-1].low, own[-1].high)}, f"this patient's own: {own[-1].reason}"
        windows = SiteWindow.objects.filter(site=self.record.patient.site_id, drug=self.drug, indication=key)
        if window := windows.filter(measure=measure).first():
            return targets | {measure: (window.low, window.high)}, f"this site's: {window.reason}"
        return targets, self.indication.source

    def _values(self) -> dict[str, float]:
        columns = self.columns | entered_columns(self.columns) | {"AGE", "FEMALE"}
        values = self.covariates.at(columns, self.history.patients["id"], np.array([self.seconds]))
        return {"TAD": self.definition.levels.sample_after_h} | {
            name: float(value[0]) for name, value in values.items()
        }

    def _levels(self) -> tuple[SeenLevel, ...]:
        judged = dict(zip(self.judged.ids.tolist(), zip(self.judged.values, self.judged.use, strict=True), strict=True))
        rows = self.record.current(Level, self.drug)
        return tuple(self._level(row, float(judged[row.pk][0]), Use(judged[row.pk][1])) for row in rows)

    def _level(self, row: Level, value: float, use: Use) -> SeenLevel:
        rules, indication, daily_mg = self.definition.levels, self.indication, row.daily_mg
        dosed = [each for each in self.regimens if each.at < row.at and each.daily_mg]
        settled = sum(each.at <= row.at - timedelta(days=rules.steady_state_days) for each in dosed)
        timing = Timing((row.at - row.last_dose_at).total_seconds() / 3600 if row.last_dose_at else None)
        if self.definition.dosing.intervals_h:
            interval_h = dosed[-1].cycle_h / len(dosed[-1].amounts_mg) if dosed else rules.sample_after_h
            timing = timing_of(row, self._intakes, interval_h, indication)
            # What may be a trough is held to a trough's limits.
            timing = Timing(timing.after_dose_h) if use == Use.UNTIMED else timing
            daily_mg = dosed[-1].daily_mg if dosed else None
        metabolite = row.metabolite if rules.metabolite and not row.comparator else None
        return SeenLevel(
            id=row.pk,
            at=self._local(row.at),
            value=value,
            daily_mg=daily_mg,
            alert=indication.alert * timing.allowance,
            toxic=indication.toxic and indication.toxic * timing.allowance,
            highest_mg=max([daily_mg or 0.0, *(each.daily_mg for each in dosed[max(0, settled - 1) :])]),
            use=use,
            comparator=row.comparator,
            adherence=row.adherence,
            after_dose_h=timing.after_dose_h,
            is_trough=timing.is_trough,
            metabolite=metabolite and metabolite * rules.metabolite_factor(row.unit),
            verified=row.verified,
        )

    def _is_flag(self, column: str) -> bool:
        kind = self.definition.known_covariates.get(column)
        return kind.is_flag if kind else column in vocabulary().medicine_columns

    def _changes(self, levels: tuple[SeenLevel, ...]) -> tuple[Change, ...]:
        used = [level.at for level in levels if level.use == Use.USED]
        known_until = max([self.course.at, *used]).timestamp()
        changes = []
        for column in sorted(filter(self._is_flag, self.columns)):
            steps = self.covariates.changes(column)
            turns = [(at, value) for at, value in zip(steps.seconds, steps.values, strict=True) if at < self.seconds]
            # At the course's very start it is the patient's state, and no change.
            turns = [(at, value) for at, value in turns if at >= known_until and at > self.course.at.timestamp()]
            if len(turns) % 2:
                at, present = turns[-1]
                changes.append(Change(column, self._local(at), bool(present), self._medicine_behind(column, at)))
        return tuple(changes)

    def _medicine_behind(self, column: str, seconds: float) -> str:
        rows = self.record.current(Comedication)
        turned = [row for row in rows if seconds in [int(each.timestamp()) for each in (row.at, row.until) if each]]
        known = [name for row in turned for name in vocabulary().medicines_in(row.name)]
        return next((name for name in known if name in vocabulary().medicine_columns.get(column, ())), "")

    def _well(self, levels: tuple[SeenLevel, ...], current: Step | None) -> bool | None:
        """An answer holds until the next level or dose."""
        since = max([self.now - WELLNESS_LASTS, *(level.at for level in levels), *([current.start] if current else [])])
        answers = [row.well for row in self.record.current(Wellness, self.drug) if row.at >= since]
        return answers[-1] if answers else None

    def _measured(self) -> dict[str, tuple[tuple[datetime, float], ...]]:
        entered = entered_columns(self.columns) & set(self.definition.known_covariates)
        steps = {column: self.covariates.steps(column) for column in sorted(entered)}
        return {
            column: tuple(zip(map(self._local, each.seconds[:-1]), each.values[:-1].tolist(), strict=True))
            for column, each in steps.items()
        }

    def _unaccounted(self) -> tuple[str, ...]:
        columns = vocabulary().medicine_columns
        accounted = {name for column in self.columns & set(columns) for name in columns[column]}
        taken = [row.name for row in self.record.current(Comedication) if row.covers(self.now)]
        courses = [row for row in self.record.current(Course) if row.covers(self.now) and row != self.course]
        taken += [str(self.record.drugs[row.drug_id]) for row in courses]
        return tuple(name for name in taken if not (known := set(vocabulary().medicines_in(name))) or known - accounted)
