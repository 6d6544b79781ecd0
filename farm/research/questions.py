"""Puts each kind of study to the pool. The statistics are all in `farm.studies`."""

from collections.abc import Callable, Sequence
from math import ceil

from farm.engine.errors import Refusal
from farm.engine.interface import Progress
from farm.engine.model_file import parse_model
from farm.engine.values import Value
from farm.pool.disclosure import FEWEST_PATIENTS
from farm.research import calls
from farm.research.material import Material
from farm.research.models import Part, Study
from farm.studies import bootstrap
from farm.studies.candidates import columns_in
from farm.studies.comparison import compare_models
from farm.studies.covariates import search_covariates
from farm.studies.estimators import compare_estimators
from farm.studies.interactions import study_interactions
from farm.studies.report import Report
from farm.studies.variants import findings, screen, tally

Kind = Study.Kind
# Each part reads the pool and fits it once, so it needs this much work of its own to be worth a job.
REPLICATES_A_PART, BLOCKS_A_PART, MOST_PARTS = 50, 4, 32


def _covariates(material: Material, progress: Progress) -> Report:
    model, options = material.study.model, material.study.options
    medicines = material.medicines(least=FEWEST_PATIENTS) if options.get("medicines") else []
    candidates = [*options.get("candidates", ()), *(name for name in medicines if name not in model.columns)]
    if not candidates:
        raise Refusal(f"No co-medication that the model lacks was taken by {FEWEST_PATIENTS} pooled patients.")
    levels = {name: options[name] for name in ("forward", "backward") if name in options}
    return search_covariates(model, material.table(columns_in(candidates)), candidates, **levels, progress=progress)


def _interactions(material: Material, progress: Progress) -> Report:
    options = material.study.options
    medicines, modifiers = material.medicines(grouped=options.get("grouped", False)), options.get("modifiers", ())
    if not medicines:
        raise Refusal("No pooled patient took a co-medication of the vocabulary at the time of an observation.")
    data, least = material.table([*medicines, *modifiers]), options.get("least", FEWEST_PATIENTS)
    return study_interactions(
        material.study.model, data, medicines, modifiers=modifiers, least_patients=least, progress=progress
    )


def _estimators(material: Material, progress: Progress) -> Report:
    return compare_estimators(material.study.model, material.table(), progress=progress)


def _comparison(material: Material, progress: Progress) -> Report:
    second = parse_model(material.study.options["second"])
    return compare_models(material.study.model, second, material.table_for(second), progress=progress)


AT_ONCE: dict[str, Callable[[Material, Progress], Report]] = {
    Kind.COVARIATES: _covariates,
    Kind.INTERACTIONS: _interactions,
    Kind.ESTIMATORS: _estimators,
    Kind.COMPARISON: _comparison,
}


def parts_of(material: Material) -> list[Part]:
    """Of a study that is not done at once. They are not saved yet."""
    study = material.study
    if study.kind == Kind.BOOTSTRAP:
        count = min(ceil(study.options["replicates"] / REPLICATES_A_PART), MOST_PARTS)
        return [Part(study=study, number=number) for number in range(count)]
    if len(material.genotyped) < FEWEST_PATIENTS:
        raise Refusal(f"Fewer than {FEWEST_PATIENTS} pooled patients on this drug have genotypes and have consented.")
    blocks = calls.blocks_of(material.genotyped)
    count = min(ceil(len(blocks) / BLOCKS_A_PART), MOST_PARTS)
    return [Part(study=study, number=number, blocks=blocks[number::count]) for number in range(count)]


def work_on(material: Material, part: Part, parts: int, progress: Progress) -> Value:
    model, options = material.study.model, material.study.options
    if material.study.kind == Kind.BOOTSTRAP:
        plan = {"replicates": options["replicates"], "seed": options.get("seed", 0)}
        return bootstrap.bootstrap_part(model, material.table(), part.number, parts, **plan, progress=progress)
    adjust, patients = _adjustments(material), material.genotyped
    return screen.variants_part(
        model,
        material.table(columns_in(adjust)),
        list(map(str, patients)),
        calls.chunks(patients, part.blocks),
        part.number,
        parts,
        adjust=adjust,
        total=calls.BLOCK * len(part.blocks),
        progress=progress,
    )


def _adjustments(material: Material) -> list[str]:
    """Sex, smoking, co-medication and ancestry, where the model lacks them."""
    study = material.study
    ancestry = [each.column for each in study.revision.definition.covariates if each.column.startswith("ANCESTRY")]
    usual = ["FEMALE", "SMOKER", *ancestry, *material.medicines(least=FEWEST_PATIENTS)]
    return [*(name for name in usual if name not in study.model.columns), *study.options.get("adjust", ())]


def combined(study: Study, results: Sequence[str]) -> Report:
    if study.kind == Kind.BOOTSTRAP:
        return bootstrap.combine_bootstrap(map(bootstrap.Part.model_validate_json, results))
    return findings.combine_variants(map(tally.Part.model_validate_json, results))
