import gc
import shutil
from dataclasses import dataclass
from importlib.resources import files

import pytest

from farm import commands


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def dosefarm(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds model.toml and data.csv, the quinidine example."""
    shutil.copy(files("farm") / "examples/quinidine.toml", tmp_path / "model.toml")
    shutil.copy(files("farm") / "examples/quinidine.csv", tmp_path / "data.csv")
    monkeypatch.chdir(tmp_path)
    thresholds = gc.get_threshold()
    yield lambda line: Outcome(commands.run(line.split()), *capsys.readouterr())
    gc.set_threshold(*thresholds)
