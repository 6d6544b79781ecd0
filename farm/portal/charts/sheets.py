"""A dashboard's chart: its picture, a sentence on how to read it, and its figures, which can be downloaded."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from farm.charts.canvas import Canvas, Markup, number_ticks
from farm.charts.figures import figure
from farm.studies.rendering.plots import draw
from farm.studies.report import Branch, Forest, Interval
from farm.tables.writer import as_text

Cell = str | float | None
# A value for each of some months, which are written as 2026-03.
Series = Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Chart:
    """The first of `table` is its header. Each of `legend` has the look `line0`, `line1` and so on."""

    key: str
    title: str
    reading: str
    picture: str
    table: Sequence[Sequence[Cell]]
    x_axis: str = ""
    y_axis: str = ""
    legend: Sequence[str] = ()


def with_charts(request: HttpRequest, template: str, charts: Iterable[Chart | None], **context: Any) -> HttpResponse:
    """The page or, with `?csv=KEY`, the figures of one of its charts."""
    found = {chart.key: chart for chart in charts if chart}
    if (key := request.GET.get("csv")) is None:
        return render(request, template, {"charts": found, **context})
    if key not in found:
        raise Http404
    response = download(f"{context['drug'].slug}-{key}.csv", "text/csv", "\N{BYTE ORDER MARK}")
    csv.writer(response).writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in found[key].table)
    return response


def download(name: str, kind: str, text: str) -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return HttpResponse(text, content_type=f"{kind}; charset=utf-8", headers=headers)


def padded(values: Iterable[float]) -> tuple[float, float]:
    values = list(values)
    margin = 0.08 * (max(values) - min(values)) or 0.1 * abs(values[0]) or 1
    return min(values) - margin, max(values) + margin


def by_month(
    key: str, title: str, reading: str, y_axis: str, lines: Mapping[str, Series], reference: float | None = None
) -> Chart | None:
    """Without a reference line, the axis begins at zero."""
    lines = {name: series for name, series in lines.items() if series}
    if not lines:
        return None
    months = sorted({_count(month) for series in lines.values() for month, _ in series})
    low, high = padded([reference or 0, *(value for series in lines.values() for _, value in series)])
    canvas = Canvas((months[0] - 0.5, months[-1] + 0.5), (0 if reference is None else low, high))
    labelled = range(months[-1], months[0] - 1, -1 - (months[-1] - months[0]) // 4)
    canvas.axes([(at, f"{date(at // 12, at % 12 + 1, 1):%b %Y}") for at in labelled], number_ticks(*canvas.y_range))
    if reference is not None:
        canvas.level(reference, "reference")
    for number, (name, series) in enumerate(lines.items()):
        canvas.line([(_count(month), value) for month, value in series], f"curve line{number}")
        for month, value in series:
            canvas.dot(_count(month), value, f"point line{number}", f"{name}, {month}: {figure(value)}", 2)
    rows = [(name, month, round(value, 3)) for name, series in lines.items() for month, value in series]
    legend = list(lines) if len(lines) > 1 else []
    return Chart(
        key, title, reading, canvas.svg(title, "medium"), [("Series", "Month", y_axis), *rows], "", y_axis, legend
    )


def in_percent(series: Series) -> Series:
    return [(month, 100 * share) for month, share in series]


def forest(
    key: str, title: str, reading: str, axis: str, branches: Sequence[Branch], *, ratios: bool = True
) -> Chart | None:
    if not branches:
        return None
    plot = Forest(title=title, caption=reading, axis=axis, reference=ratios, ratios=ratios, branches=tuple(branches))
    rows = [(each.label, each.value.estimate, each.value.low, each.value.high) for each in branches]
    return Chart(key, title, reading, Markup(draw(plot)), [("", axis, "95% interval from", "to"), *rows])


def branch(label: str, estimate: float, low: float | None = None, high: float | None = None, **look: bool) -> Branch:
    return Branch(label=label, value=Interval(estimate=estimate, low=low, high=high), **look)


def _count(month: str) -> int:
    return 12 * int(month[:4]) + int(month[5:]) - 1
