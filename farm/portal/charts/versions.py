"""A population parameter, version after version."""

from collections.abc import Mapping
from typing import Any

from farm.charts.canvas import Canvas, number_ticks
from farm.charts.figures import figure
from farm.portal.charts.sheets import padded

Row = Mapping[str, Any]


def trend(name: str, course: Mapping[int, Row], live: int, prior: Row | None) -> str:
    """A row's `hollow` says that its version is not live yet, or was withdrawn."""
    values = [row[key] for row in course.values() for key in ("estimate", "low", "high") if row[key] is not None]
    low, high = padded(values + ([prior["estimate"]] if prior else []))
    canvas, numbers = Canvas((-0.5, len(course) - 0.5), (low, high)), list(course)
    labelled = range(len(numbers) - 1, -1, -1 - len(numbers) // 5)
    canvas.axes([(place, f"v{numbers[place]}") for place in labelled], number_ticks(low, high, 3))
    if prior:
        canvas.level(prior["estimate"], "reference")
    for place, (number, row) in enumerate(course.items()):
        if row["low"] is not None and row["high"] is not None:
            canvas.segment((place, row["low"]), (place, row["high"]), "interval")
        title, look = f"Version {number}: {figure(row['estimate'])}", "point hollow" if row["hollow"] else "point"
        canvas.dot(place, row["estimate"], look, title, 4 if number == live else 2)
    return canvas.svg(f"{name}, with its 95% interval, in each version", "small")
