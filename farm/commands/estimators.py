"""`dosefarm estimators`."""

from typing import Any

from farm.commands.files import naming
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.studies.estimators import Start, compare_estimators


def main(start: Start, **shared: Any) -> int:
    files = Files(**shared)
    model = files.model()
    data = files.data([model])
    with naming(files.data_path, files.model_path), progress_line() as progress:
        report = compare_estimators(model, data, start=start if files.save else None, progress=progress)
    return files.deliver(report)
