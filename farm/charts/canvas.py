"""Charts as SVG made on the server. Places are in percent, so a chart fits any width while its text keeps its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta, tzinfo
from html import escape
from math import ceil, floor, log10

from farm.charts.figures import figure

Ticks = Iterable[tuple[float, str]]
Point = tuple[float, float]


class Markup(str):
    """Text that is escaped already, as templates understand it."""

    def __html__(self) -> str:
        return self


def number_ticks(low: float, high: float, count: int = 4) -> list[tuple[float, str]]:
    rough = (high - low) / count
    step = min(size for factor in (1, 2, 5, 10) if (size := factor * 10.0 ** floor(log10(rough))) >= 0.8 * rough)
    return [(index * step, figure(index * step, 5)) for index in range(ceil(low / step), floor(high / step) + 1)]


def time_ticks(start: float, end: float, zone: tzinfo | None) -> list[tuple[float, str]]:
    days = (end - start) / 86400
    first = datetime.combine(datetime.fromtimestamp(start, zone).date(), time(), zone)
    step = timedelta(hours=12) if days < 2 else timedelta(days=ceil(days / 5))
    moments = [first + index * step for index in range(7)]
    form = "{0:%a %H:%M}" if days < 2 else "{0.day} {0:%b}" if days < 300 else "{0:%b %Y}"
    return [(moment.timestamp(), form.format(moment)) for moment in moments if start <= moment.timestamp() <= end]


@dataclass
class Canvas:
    """Each mark has a CSS class as its `look`. What lies outside the ranges is drawn at their edge."""

    x_range: Point
    y_range: Point
    _marks: list[str] = field(default_factory=list)

    def _x(self, x: float) -> str:
        return _share(x, *self.x_range)

    def _y(self, y: float) -> str:
        return _share(y, *reversed(self.y_range))

    def axes(self, x_ticks: Ticks, y_ticks: Ticks) -> None:
        for y, label in y_ticks:
            self.level(y, "grid")
            self._marks.append(f'<text class="tick end" x="-6" y="{self._y(y)}%" dy="4">{escape(label)}</text>')
        for x, label in x_ticks:
            self._marks.append(f'<text class="tick middle" x="{self._x(x)}%" y="100%" dy="17">{escape(label)}</text>')

    def segment(self, start: Point, end: Point, look: str) -> None:
        places = f'x1="{self._x(start[0])}%" y1="{self._y(start[1])}%" x2="{self._x(end[0])}%" y2="{self._y(end[1])}%"'
        self._marks.append(f'<line class="{look}" {places}/>')

    def level(self, y: float, look: str) -> None:
        self.segment((self.x_range[0], y), (self.x_range[1], y), look)

    def upright(self, x: float, look: str) -> None:
        self.segment((x, self.y_range[0]), (x, self.y_range[1]), look)

    def line(self, points: Iterable[Point], look: str) -> None:
        self._stretched("polyline", points, look)

    def band(self, xs: Sequence[float], lows: Sequence[float], highs: Sequence[float], look: str) -> None:
        self._stretched("polygon", [*zip(xs, lows, strict=True), *reversed([*zip(xs, highs, strict=True)])], look)

    def stripe(self, low: float, high: float, look: str) -> None:
        self.band(self.x_range, (low, low), (high, high), look)

    def dot(self, x: float, y: float, look: str, title: str = "", radius: int = 5) -> None:
        place = f'cx="{self._x(x)}%" cy="{self._y(y)}%" r="{radius}"'
        self._marks.append(f'<circle class="{look}" {place}><title>{escape(title)}</title></circle>')

    def text(self, x: float, y: float, words: str, look: str = "", dx: int = 0, dy: int = 0) -> None:
        place = f'x="{self._x(x)}%" y="{self._y(y)}%" dx="{dx}" dy="{dy}"'
        self._marks.append(f'<text class="{look}" {place}>{escape(words)}</text>')

    def _stretched(self, shape: str, points: Iterable[Point], look: str) -> None:
        places = " ".join(f"{self._x(x)},{self._y(y)}" for x, y in points)
        frame = 'viewBox="0 0 100 100" preserveAspectRatio="none" overflow="visible"'
        self._marks.append(f'<svg {frame}><{shape} class="{look}" points="{places}"/></svg>')

    def svg(self, description: str, size: str = "") -> Markup:
        opening = f'<div class="chart {size}"><svg role="img" aria-label="{escape(description)}">'
        return Markup(f"{opening}{''.join(self._marks)}</svg></div>")


def _share(value: float, start: float, end: float) -> str:
    return f"{100 * min(1.0, max(0.0, (value - start) / (end - start))):.2f}"
