"""`dosefarm bootstrap`."""

from typing import Any

from farm.commands.files import naming
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.studies.bootstrap import bootstrap


def main(replicates: int, seed: int, **shared: Any) -> int:
    files = Files(**shared)
    model = files.model()
    data = files.data([model])
    with naming(files.data_path, files.model_path), progress_line() as progress:
        report = bootstrap(model, data, replicates=replicates, seed=seed, progress=progress)
    return files.deliver(report)
