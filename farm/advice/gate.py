"""Reasons to give no dose at all, each with what to do next."""

from collections.abc import Iterator
from datetime import timedelta
from math import inf, isnan

from farm.advice.answer import Notice
from farm.advice.case import Case
from farm.advice.words import day, the_level
from farm.drugs.products import listed
from farm.drugs.vocabulary import DERIVED, vocabulary
from farm.engine.expressions import parse
from farm.records.covariates import entered_columns
from farm.records.usability import OF_THE_LEVEL, WHY_NOT, Use

OF_THE_PATIENT = {"AGE": "date of birth", "MALE": "sex", "FEMALE": "sex"}


def reasons_to_withhold(case: Case) -> Iterator[Notice]:
    if case.ended:
        yield Notice(tone="info", text="This course has ended.", action="Start a new course to get advice again.")
        return
    yield from _dangerous_level(case)
    if case.site_doubt:
        action = "Check this patient's levels and doses against their source. Your site's manager has been told."
        yield Notice(tone="warning", text=case.site_doubt, action=action)
    for caution in case.cautions("withhold"):
        yield Notice(tone="warning", text=caution.text, action=caution.action)
    if missing := missing_columns(case):
        names = listed(sorted({OF_THE_PATIENT.get(column) or case.definition.label(column) for column in missing}))
        yield Notice(tone="warning", text=f"The dose depends on what is not recorded: {names}.", action="Record it.")
    elif not (0 < case.ceiling_mg < inf and case.step_mg >= 0):
        yield Notice(
            tone="warning", text="The drug's limits give no number for this patient.", action="Tell a curator."
        )
    for column in stale_columns(case):
        text = f"The last {case.definition.label(column)} is from {day(case.measured[column][-1][0])}: too old."
        yield Notice(tone="warning", text=text, action="Record a current one.")
    if not case.targets and not case.indication.usual_daily_mg:
        text = f"No target level or usual dose is defined for {case.indication.name.lower()}."
        yield Notice(tone="info", text=text, action="Dose by response. Levels are still watched for the alert level.")


def needed_columns(case: Case) -> set[str]:
    """All but those that only a warning, or another indication, reads."""
    definition = case.definition
    idle = {("cautions", index) for index, caution in enumerate(definition.cautions) if caution.effect == "warn"}
    idle |= {("indications", index) for index, each in enumerate(definition.indications) if each != case.indication}
    formulas = (text for place, text in definition.formulas.items() if place[:2] not in idle)
    return ({name for text in formulas for name in parse(text).names} | case.model_columns) - OF_THE_LEVEL


def missing_columns(case: Case) -> list[str]:
    """What someone can enter, so a derived column is named by the part that it lacks."""
    missing = set()
    for column in needed_columns(case):
        if isnan(case.values[column]):
            parts = (*DERIVED[column][2], *(("AGE", "FEMALE") if column == "CRCL" else ())) if column in DERIVED else ()
            missing |= {part for part in parts if isnan(case.values[part])} or {column}
    return sorted(missing - set(vocabulary().medicine_columns))


def stale_columns(case: Case) -> list[str]:
    stale = []
    for column in sorted(entered_columns(needed_columns(case))):
        if values := case.measured.get(column):
            days = case.definition.stale_days.get(column) or case.definition.known_covariates[column].stale_days
            if days and case.now - values[-1][0] > timedelta(days=days):
                stale.append(column)
    return stale


def _dangerous_level(case: Case) -> Iterator[Notice]:
    level, toxic = case.latest, case.indication.toxic
    if level is None or not level.is_alert:
        return
    if toxic and level.is_trough and level.reaches(toxic):
        action = "Assess the patient today, before any further dose. Advice returns with a level under the toxic range."
        yield Notice(tone="danger", text=f"{the_level(case, level)} is in the toxic range.", action=action)
    elif level.use != Use.USED:
        text = f"{the_level(case, level)} may be dangerous, and the model cannot use it: {WHY_NOT[level.use]}."
        yield Notice(tone="danger", text=text, action="Check the patient for toxicity, and repeat the level now.")
