"""A study's jobs. The first reads the pool, and either answers or hands out parts, which a last job combines."""

from django.conf import settings
from django.db import transaction

from farm.advice.words import day
from farm.engine.interface import Progress
from farm.jobs.models import State
from farm.jobs.running import Run, enqueue
from farm.research import questions
from farm.research.disclosure import blurred_report, discreet
from farm.research.material import Material
from farm.research.models import Finding, Part, Study
from farm.research.responses import REVERSED
from farm.research.studies import COMBINE, PART, jobs_of, locked
from farm.sites.access import audit
from farm.sites.models import Site
from farm.studies.report import Report

DEMO = "This is the demo: but for the levels of quinidine and phenobarbital, its data are simulated."
READ = ["model_toml", "snapshot", "rule_set", "live", "left_out", "input_hash"]


def begin(run: Run) -> None:
    study = Study.objects.get(pk=run.job.subject)
    run.progress(0.02, "Reading and screening the pool")
    with discreet():
        material, answer = Material.read(study), questions.AT_ONCE.get(study.kind)
        report, parts = (answer(material, _progress(run)), []) if answer else (None, questions.parts_of(material))
    study.snapshot = material.pool.snapshot()
    with transaction.atomic():
        locked(study)
        run.finish(State.DONE, "The report is ready." if report else f"It was divided into {len(parts)} part(s).")
        study.snapshot.save()
        study.save(update_fields=READ)
        for part in parts:
            part.save()
            enqueue(PART, part.pk, actor=run.job.requested_by)
        if report:
            _keep(study, report)


def do_part(run: Run) -> None:
    part = Part.objects.select_related("study").get(pk=run.job.subject)
    study = part.study
    if jobs_of(study).filter(state=State.FAILED).exists():
        return run.finish(State.SKIPPED, "Another part of its study failed.")
    run.progress(0.02, "Reading the pool")
    with discreet():
        result = questions.work_on(Material.read_again(study), part, study.parts.count(), _progress(run))
    with transaction.atomic():
        # Under the lock, exactly one part finds that it is the last.
        locked(study)
        run.finish(State.DONE, "The part is stored.")
        Part.objects.filter(pk=part.pk).update(result_json=result.model_dump_json())
        if not study.parts.filter(result_json="").exists():
            enqueue(COMBINE, study.pk, actor=run.job.requested_by)
    return None


def combine(run: Run) -> None:
    study = Study.objects.get(pk=run.job.subject)
    with discreet():
        report = questions.combined(study, list(study.parts.order_by("number").values_list("result_json", flat=True)))
    with transaction.atomic():
        locked(study)
        run.finish(State.DONE, "The report is ready.")
        _keep(study, report)
        study.parts.update(result_json="")


def _progress(run: Run) -> Progress:
    return lambda share, stage: run.progress(0.1 + 0.9 * share, stage[:1].upper() + stage[1:])


def _keep(study: Study, report: Report) -> None:
    title = f"{study.drug}, {study.subject.lower()}: {report.title[0].lower()}{report.title[1:]}"
    report = blurred_report(report, _provenance(study)).model_copy(update={"title": title})
    Finding.objects.create(study=study, summary=report.summary, report_json=report.model_dump_json())
    audit(None, "stored study's report", study)


def _provenance(study: Study) -> list[str]:
    assert study.snapshot is not None
    rules = f", under the curators' rule set {study.rule_set.number}" if study.rule_set else ""
    notes = [f"The data are the pool as it stood on {day(study.snapshot.taken_at.date())}{rules}."]
    if settings.DEMO:
        notes.append(DEMO)
    if names := list(Site.objects.filter(pk__in=study.left_out).values_list("name", flat=True)):
        notes.append(f"Sites in doubt were left out: {', '.join(names)}.")
    if study.scale:
        predicted = f", or else the level that {study.live} predicts for the patient" if study.live else ""
        notes.append(f"The exposure, CONC, is a level that was measured near the outcome{predicted}.")
        notes += [REVERSED] if study.options.get("reversed") else []
    elif study.kind == Study.Kind.INTERACTIONS:
        unpooled = [each.when for each in study.revision.definition.cautions if each.lowers_levels]
        notes += [f"The drug's cautions keep levels out of the pool where this holds: {when}." for when in unpooled]
    return notes
