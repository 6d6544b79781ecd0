"""How well a fit describes its data, from bins of ten patients or more."""

from collections.abc import Sequence
from typing import Any

from farm.charts.canvas import Canvas, number_ticks
from farm.pool.reports import Report
from farm.portal.charts.sheets import Chart, padded

PERCENTILES = {"low": "10th percentile", "median": "Median", "high": "90th percentile"}
BAND = "The line is each bin's median, and the band holds 8 in 10 of its levels."
TITRATED = ", unless doses were adjusted to levels, which flattens it"


def diagnostics(found: Report, unit: str) -> list[Chart | None]:
    level, residual = f"Level ({unit})", "ln(level / prediction)"
    typical, own = f"Predicted for a typical patient ({unit})", f"Predicted for the patient ({unit})"
    hours = "Hours since the patient's first record"
    panels = [
        ("observed_by_population", "Observed against predicted, with no level known", typical, level),
        ("observed_by_patient", "Observed against predicted, with the patient's levels", own, level),
        ("residual_by_prediction", "Residuals by prediction", own, residual),
        ("residual_by_time", "Residuals by time", hours, residual),
    ]
    charts = [_binned(key, title, found.get(key, []), x, y, equal=y == level) for key, title, x, y in panels]
    spreads = [_spread(each) for each in found.get("effects", [])]
    return [*charts, *spreads, _predictive_check(found.get("predictive_check", []), typical, level)]


def _frame(xs: Sequence[float], ys: Sequence[float]) -> Canvas:
    canvas = Canvas(padded(xs), padded(ys))
    canvas.axes(number_ticks(*canvas.x_range), number_ticks(*canvas.y_range))
    return canvas


def _binned(key: str, title: str, bins: Sequence[Report], x_axis: str, y_axis: str, equal: bool) -> Chart | None:
    if not bins:
        return None
    xs, lows, medians, highs = ([each[name] for each in bins] for name in ("x", *PERCENTILES))
    aims = xs if equal else [0.0] * len(xs)
    canvas = _frame(xs, [*lows, *highs, *aims])
    canvas.band(xs, lows, highs, "forecast")
    canvas.segment((xs[0], aims[0]), (xs[-1], aims[-1]), "reference")
    canvas.line(zip(xs, medians, strict=True), "curve")
    for x, median in zip(xs, medians, strict=True):
        canvas.dot(x, median, "point", radius=2)
    header = [x_axis, *(f"{y_axis}: {name.lower()}" for name in PERCENTILES.values())]
    table = [header, *zip(xs, lows, medians, highs, strict=True)]
    reading = f"{BAND} In a good fit the line follows the dashed one{TITRATED if key.endswith('population') else ''}."
    return Chart(key, title, reading, canvas.svg(title, "medium"), table, x_axis, y_axis)


def _spread(effect: Report) -> Chart | None:
    if not (bars := effect["bars"]):
        return None
    name = "level" if effect["name"] == "intercept" else effect["name"]
    widths = [each["high"] - each["low"] or 1.0 for each in bars]
    heights, normal = ([100 * b[key] / w for b, w in zip(bars, widths, strict=True)] for key in ("share", "expected"))
    canvas = _frame([bars[0]["low"], bars[-1]["high"]], [0, *heights, *normal])
    for each, height in zip(bars, heights, strict=True):
        canvas.band((each["low"], each["high"]), (0, 0), (height, height), "forecast edged")
    canvas.line([((b["low"] + b["high"]) / 2, y) for b, y in zip(bars, normal, strict=True)], "curve plain dashed")
    title, x_axis = f"Spread of the patients' effects on {name}", "The patient's effect (log scale)"
    reading = "The bars should follow the dashed normal curve; two humps suggest a missing covariate."
    if effect["shrinkage"] is not None:
        reading += f" Shrinkage is {effect['shrinkage']:.0%}: above about 30%, the bars say little."
    header = ("Effect from (log scale)", "to", "Share of patients", "Share under a normal curve", "Shrinkage")
    table = [header, *((b["low"], b["high"], round(b["share"], 2), b["expected"], effect["shrinkage"]) for b in bars)]
    picture = canvas.svg(title, "medium")
    return Chart(f"spread-{effect['name']}", title, reading, picture, table, x_axis, "% of patients per unit of effect")


def _predictive_check(bins: Sequence[Report], x_axis: str, y_axis: str) -> Chart | None:
    if not bins:
        return None
    xs = [each["observed"]["x"] for each in bins]
    rows: list[tuple[Any, ...]] = [
        (x, label, b["observed"][name], *b[name])
        for name, label in PERCENTILES.items()
        for x, b in zip(xs, bins, strict=True)
    ]
    canvas = _frame(xs, [value for row in rows for value in row[2:]])
    for name in PERCENTILES:
        canvas.band(xs, [each[name][0] for each in bins], [each[name][1] for each in bins], "forecast")
        canvas.line([(x, each["observed"][name]) for x, each in zip(xs, bins, strict=True)], "curve plain")
    reading = (
        "The lines are the levels' 10th, 50th and 90th percentiles, and the bands are where the model's simulations put"
        " them. Doses that were adjusted to levels draw the lines out of their bands, so this check decides nothing."
    )
    table = [(x_axis, "Percentile", y_axis, "95% of simulations from", "to"), *rows]
    return Chart("check", "Predictive check", reading, canvas.svg("Predictive check", "medium"), table, x_axis, y_axis)
