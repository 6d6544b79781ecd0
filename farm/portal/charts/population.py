"""What a fit says of the population: where its variation lies, what moves the level, and how the sites differ."""

from collections.abc import Callable, Mapping, Sequence
from math import exp, log

from farm.pool.models import Standing
from farm.pool.reports import Report
from farm.portal.charts.sheets import Chart, branch, forest
from farm.studies.report import Branch

SOURCES = {
    "patient": "Between patients",
    "site": "Between sites",
    "occasion": "Between occasions",
    "residual": "Residual",
}
MOST_SITES = 40


def variation(report: Report) -> Chart | None:
    found = report.get("diagnostics", {}).get("variation")
    branches = [branch(name, round(100 * found[source], 1)) for source, name in SOURCES.items()] if found else []
    reading = "Of the variation that dose and covariates leave, a patient's own levels can explain the first part."
    return forest(
        "variation", "Where the variation lies", reading, "% of the variance of ln level", branches, ratios=False
    )


def effects(report: Report) -> list[Chart | None]:
    """A model that has no such terms shows its fixed effects among the parameters."""
    levels, doses = [], []
    for effect in report.get("effects", []):
        label = effect["term"].replace("_", " ").capitalize()
        percent, factor = effect["percent"], effect["dose_factor"]
        if percent["estimate"] is not None:
            levels.append(_branch(label, percent, lambda percent: 1 + percent / 100))
        if factor and factor["estimate"] is not None:
            doses.append(_branch(label, factor, float))
    size = "Right of the dashed line, one unit of the term raises the level. A line is a 95% interval."
    undo = "Multiply the dose by this factor to keep the level. A line is a 95% interval."
    return [
        forest("effects", "Effect sizes", size, "Level with the term, over the level without (ratio)", levels),
        forest("factors", "Dose correction factors", undo, "Factor on the dose (ratio)", doses),
    ]


def sites(report: Report, standings: Sequence[Standing], names: Mapping[int, str], own: int = 0) -> list[Chart | None]:
    """Of the sites with ten patients or more. Those that `names` lacks go unnamed, and `own` is always among them."""
    found: dict[str, dict[int, Branch]] = {}
    for site in report.get("sites", []):
        for effect in site["effects"]:
            label, filled = names.get(site["site"], "Another site"), not own or site["site"] == own
            found.setdefault(effect["name"], {})[site["site"]] = _branch(label, effect, exp, filled)
    reading = "Right of the dashed line, a site lies above the typical site. A line is a 95% interval."
    charts = []
    for name, branches in found.items():
        what = "level" if name == "intercept" else name
        axis = f"The site's {what} over the typical site's (ratio)"
        charts.append(
            forest(f"sites-{name}", f"The sites in the live model: {what}", reading, axis, _some(branches, own))
        )
    return [*charts, _screened(standings, names, own)]


def _screened(standings: Sequence[Standing], names: Mapping[int, str], own: int) -> Chart | None:
    branches = {}
    for each in standings:
        if each.has_figures and (factor := each.factor or each.figures.get("factor")):
            filled = each.site_id == own if own else not each.in_doubt
            branches[each.site_id] = branch(
                names.get(each.site_id, "Another site"), float(f"{factor:.3g}"), filled=filled
            )
    hollow = "Yours is the filled dot." if own else "A hollow dot is a site in doubt."
    reading = f"Each site's levels against the other sites', at the same dose and covariates. {hollow}"
    axis = "The site's levels over the others' (ratio)"
    return forest("screen", "The sites at the last screening", reading, axis, _some(branches, own))


def _some(branches: Mapping[int, Branch], own: int) -> list[Branch]:
    """Of many sites, those furthest from the rest."""
    kept = sorted(branches, key=lambda site: (site != own, -abs(log(branches[site].value.estimate or 1e-9))))
    return sorted((branches[site] for site in kept[:MOST_SITES]), key=lambda each: -each.value.estimate)


def _branch(label: str, found: Report, ratio: Callable[[float], float], filled: bool = True) -> Branch:
    low, high = (None if found[end] is None else ratio(found[end]) for end in ("low", "high"))
    return branch(label, ratio(found["estimate"]), low, high, filled=filled)
