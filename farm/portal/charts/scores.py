"""The scoreboard: forecasts of later levels, month by month, and what came of the advice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import sqrt

from farm.pool.models import Score
from farm.pool.reports import Report
from farm.portal.charts.sheets import Chart, Series, by_month, in_percent

FORECASTERS = {"live": "Live model", "prior": "Published prior", "usual": "Usual rule"}


def pooled(scores: Sequence[Score], levels: str, forecaster: str) -> Report | None:
    """Several periods as one. `levels` is all, or repeat for those that had an earlier level."""
    found = [figures for score in scores if (figures := score.figures.get(levels, {}).get(forecaster))]
    if not found:
        return None
    count = sum(each["forecasts"] for each in found)

    def mean(name: str, power: int = 1) -> float:
        return float(sum(each["forecasts"] * each[name] ** power for each in found) / count)

    coverage = None if found[0]["coverage90"] is None else 100 * mean("coverage90")
    return {"forecasts": count, "bias": mean("bias"), "rmse": sqrt(mean("rmse", 2)), "coverage": coverage}


def forecasts(scores: Sequence[Score]) -> list[Chart | None]:
    months = defaultdict(list)
    for score in scores:
        months[f"{score.at:%Y-%m}"].append(score)

    def lines(levels: str, figure: str) -> dict[str, Series]:
        found = {
            name: {m: pooled(some, levels, key) for m, some in months.items()} for key, name in FORECASTERS.items()
        }
        return {name: [(month, row[figure]) for month, row in rows.items() if row] for name, rows in found.items()}

    error = "Root mean square of ln(forecast / level)"
    lower = "Lower is better: 0.3 is a typical miss of about 30%."
    usual = "The usual rule scales the last level by the change of dose, so it needs an earlier level."
    bias = "Above the dashed line, forecasts were too high: 0.1 is about 10%."
    covered = "A model that knows its own uncertainty stays near the dashed line."
    return [
        by_month("error", "Forecast error", lower, error, lines("all", "rmse")),
        by_month("repeat", "Forecast error of repeat levels", f"{lower} {usual}", error, lines("repeat", "rmse")),
        by_month("bias", "Forecast bias", bias, "Mean of ln(forecast / level)", lines("all", "bias"), 0),
        by_month(
            "coverage", "Coverage", covered, "% of levels within their 90% interval", lines("all", "coverage"), 90
        ),
    ]


def practice(activity: Report) -> list[Chart | None]:
    within = "By the month of the sample, against the usual window. Sites in doubt do not count."
    followed = "Of the advice that a clinician decided on, the share that was accepted unchanged."
    shares = {name: {"The pool": in_percent(activity.get(name, []))} for name in ("in_window", "followed")}
    return [
        by_month("window", "Levels in the window", within, "% of levels", shares["in_window"]),
        by_month("followed", "Advice followed", followed, "% of decisions", shares["followed"]),
    ]


def growth(lines: Mapping[str, Series]) -> Chart | None:
    reading = "Usable levels up to the end of each month, to the nearest ten. A site shows from its tenth patient."
    return by_month("growth", "Growth of the pool", reading, "Levels", lines)
