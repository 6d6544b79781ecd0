"""`dosefarm compare`."""

from pathlib import Path
from typing import Any

from farm.commands.files import naming
from farm.commands.inputs import load_model
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.studies.comparison import compare_models


def main(other_path: Path, **shared: Any) -> int:
    files = Files(**shared)
    paths = (files.model_path, other_path)
    first, second = files.model(other_path), load_model(other_path)
    data = files.data([first, second])
    names = [path.name if paths[0].name != paths[1].name else str(path) for path in paths]
    with naming(files.data_path), progress_line() as progress:
        report = compare_models(first, second, data, names=(names[0], names[1]), progress=progress)
    return files.deliver(report)
