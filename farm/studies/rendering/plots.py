"""A report's plots as SVG."""

from html import escape
from math import exp, log

from farm.charts.canvas import Canvas, number_ticks
from farm.charts.figures import figure
from farm.studies.rendering.cells import cell_text
from farm.studies.report import Branch, Forest, Scatter

# One wild interval must not squeeze the others: past this factor it runs off the edge.
WIDEST = log(50)


def draw(plot: Forest | Scatter) -> str:
    return _forest(plot) if isinstance(plot, Forest) else _scatter(plot)


def _forest(plot: Forest) -> str:
    """A strip for each estimate, so that the labels are the page's own text and the height needs no inline style."""

    def place(value: float) -> float:
        return min(max(log(max(value, 1e-300)), -WIDEST), WIDEST) if plot.ratios else value

    ends = [place(end) for branch in plot.branches for _, end in branch.value if end is not None]
    low, high = min([*ends, place(plot.reference)]), max([*ends, place(plot.reference)])
    margin = max(0.06 * (high - low), 0.02)
    span = (low - margin, high + margin)
    ticks = _ratio_ticks(*span) if plot.ratios else number_ticks(*span)

    def strip(branch: Branch) -> str:
        canvas, value, figures = Canvas(span, (-1, 1)), branch.value, cell_text(branch.value, "interval")
        for x, _ in ticks:
            canvas.upright(x, "grid")
        canvas.upright(place(plot.reference), "reference")
        if value.low is not None and value.high is not None:
            canvas.segment((place(value.low), 0), (place(value.high), 0), "interval")
        canvas.dot(place(value.estimate), 0, "point" if branch.filled else "point hollow", figures, radius=4)
        return f"<span>{escape(branch.label)}</span>{canvas.svg(f'{branch.label}: {figures}', 'branch')}"

    axis = Canvas(span, (0, 1))
    axis.axes(ticks, [])
    foot = f'<span></span>{axis.svg(plot.axis, "foot")}<span></span><p class="axis">{escape(plot.axis)}</p>'
    return f'<div class="forest">{"".join(map(strip, plot.branches))}{foot}</div>'


def _ratio_ticks(low: float, high: float) -> list[tuple[float, str]]:
    if high - low < log(3):
        values = [value for value, _ in number_ticks(exp(low), exp(high))]
    elif high - low < log(12):
        values = [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10]
    else:
        values = [0.03, 0.1, 0.3, 1, 3, 10, 30]
    return [(log(value), figure(value)) for value in values if value > 0 and low <= log(value) <= high]


def _scatter(plot: Scatter) -> str:
    right = 1.05 * max([1.0, *(x for x, _ in plot.points)])
    top = 1.05 * max([right, plot.limit or 0.0, *(y for _, y in plot.points)])
    canvas = Canvas((0, right), (0, top))
    canvas.axes(number_ticks(0, right), number_ticks(0, top))
    canvas.segment((0, 0), (right, right), "reference")
    if plot.limit is not None:
        canvas.level(plot.limit, "limit")
    for x, y in plot.points:
        canvas.dot(x, y, "point", f"{x:.2f}, {y:.2f}", radius=2)
    canvas.text(0, top, plot.y_axis, dy=-5)
    return f'{canvas.svg(f"{plot.y_axis} against {plot.x_axis}")}<p class="axis">{escape(plot.x_axis)}</p>'
