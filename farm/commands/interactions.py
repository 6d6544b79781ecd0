"""`dosefarm interactions`."""

from typing import Any

from farm.commands.files import naming
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.studies.interactions import study_interactions


def main(comedications: list[str], modifiers: list[str], least: int, alpha: float, **shared: Any) -> int:
    files = Files(**shared)
    model = files.model()
    data = files.data([model], [*comedications, *modifiers])
    with naming(files.data_path, files.model_path), progress_line() as progress:
        report = study_interactions(
            model, data, comedications, modifiers=modifiers, least_patients=least, alpha=alpha, progress=progress
        )
    return files.deliver(report)
