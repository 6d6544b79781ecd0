"""What may be shown to people who see no record: no figure of a few patients, and no exact count.

Exact counts would give small ones away by subtraction: between versions, between a whole and its parts, or between a
fit with a rule and one without.
"""

import re

from farm.engine.model import Model

FEWEST_PATIENTS = 10


def blurred(count: float) -> int:
    """To the nearest ten, and 0 for all that is under ten."""
    return 0 if count < FEWEST_PATIENTS else 10 * int(count / 10 + 0.5)


def about(count: float) -> str:
    return f"about {blurred(count):,}" if blurred(count) else f"under {FEWEST_PATIENTS}"


def blurred_note(note: str) -> str:
    """A fit's notes give their counts last, after a colon."""
    return re.sub(r"(?<=: )\d[\d,]*(?=\.$)", lambda found: about(int(found[0].replace(",", ""))), note)


def blurred_model(model: Model, shown_sites: set[str]) -> Model:
    """Without the effects of the other sites, each of which rests on a few patients."""
    keys = model.model_dump()
    if fitted := keys.get("fitted"):
        fitted["sites"] = {site: effect for site, effect in fitted["sites"].items() if site in shown_sites}
        fitted |= {name: max(blurred(fitted[name]), 1) for name in ("patients", "observations") if name in fitted}
    return type(model).model_validate(keys)
