"""Standard error: messages, and the progress of a long fit."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from farm.studies.rendering.layout import printable

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.1


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


class ProgressLine:
    """One line that is redrawn, at a terminal only, once the work has lasted long enough to wonder about."""

    def __init__(self) -> None:
        self.watched = sys.stderr.isatty()
        self.started = time.monotonic()
        self.due = self.started + QUIET_SECONDS
        self.width = 0

    def __call__(self, share: float, stage: str) -> None:
        now = time.monotonic()
        if self.watched and now >= self.due:
            self.due = now + REDRAW_SECONDS
            self.draw(f"{share:4.0%}  {now - self.started:.0f} s  {stage}"[:79])

    def draw(self, text: str) -> None:
        print(f"\r{text:{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = len(text)


@contextmanager
def progress_line() -> Iterator[ProgressLine]:
    line = ProgressLine()
    try:
        yield line
    finally:
        if line.width:
            line.draw("")
