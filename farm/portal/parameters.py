"""Population parameters, named in words, across versions."""

from collections.abc import Sequence
from typing import Any

from farm.engine.model import Model
from farm.pool.models import Version
from farm.portal.charts.versions import trend

Row = dict[str, Any]
LEVELS = {"patient": "between patients", "site": "between sites", "occasion": "between occasions"}
Z95 = 1.959964


def name_of(path: str) -> str:
    match path.split(".", 2):
        case ["fixed", "dose"]:
            return "Dose exponent"
        case ["fixed", *name]:
            return ".".join(name).replace("_", " ").capitalize()
        case ["variances", level, "intercept"]:
            return f"Variance {LEVELS[level]}"
        case ["variances" | "covariances" as kind, level, name]:
            return f"{kind[:-1].capitalize()} of {name.replace('_', ' ').replace(',', ' and ')} {LEVELS[level]}"
        case ["residual", kind]:
            return f"Residual SD ({kind})"
    return path.replace(".", ": ").replace("_", " ").capitalize()


def stated(model: Model) -> dict[str, Row]:
    """A prior's values, by the paths that a fit gives them."""
    rows = {}
    for name, fixed in model.fixed.items():
        if isinstance(fixed.value, float):
            spread = {"low": fixed.value - Z95 * sd, "high": fixed.value + Z95 * sd} if (sd := fixed.prior_sd) else {}
            rows[f"fixed.{name}"] = {"estimate": fixed.value, **spread}
    keys = model.model_dump()
    groups = {f"variances.{level}": effects["variances"] for level, effects in keys["random"].items()}
    for group, values in (groups | {"residual": keys.get("residual") or {}}).items():
        rows |= {f"{group}.{name}": {"estimate": value} for name, value in values.items() if isinstance(value, float)}
    return {path: {"low": None, "high": None, "se": None} | row for path, row in rows.items()}


def estimates(version: Version) -> dict[str, Row]:
    return stated(version.model) if version.is_prior else {row["path"]: row for row in version.report["estimates"]}


def compared(version: Version, other: Version | None) -> list[Row]:
    others = estimates(other) if other else {}
    return [{**row, "name": name_of(path), "other": others.get(path)} for path, row in estimates(version).items()]


def trends(versions: Sequence[Version], live: Version | None, prior: Model | None) -> list[Row]:
    """For each parameter of the newest version: its course, its live value, and the value before that."""
    if not versions:
        return []
    tables, published = {each.number: estimates(each) for each in versions}, stated(prior) if prior else {}
    current = live.number if live and live.number in tables else versions[-1].number
    before = max((number for number in tables if number < current), default=None)
    rows = []
    for path, row in tables[current].items():
        course = {number: table[path] for number, table in tables.items() if path in table}
        chart = trend(name_of(path), course, current, published.get(path))
        rows.append({**row, "name": name_of(path), "chart": chart, "before": before, "was": course.get(before or 0)})
    return rows
