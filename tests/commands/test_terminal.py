import sys

import pytest

from farm.commands import terminal


@pytest.mark.parametrize(("watched", "quiet_seconds", "shown"), [(True, 0, True), (True, 99, False), (False, 0, False)])
def test_progress_shows_for_long_work_at_a_terminal_and_is_wiped(capsys, monkeypatch, watched, quiet_seconds, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: watched)
    monkeypatch.setattr(terminal, "QUIET_SECONDS", quiet_seconds)
    with terminal.progress_line() as progress:
        progress(0.5, "step 3")
    assert capsys.readouterr().err == ("\r 50%  0 s  step 3\r\r" + " " * 17 + "\r") * shown
