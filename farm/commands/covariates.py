"""`dosefarm covariates`."""

from typing import Any

from farm.commands.files import naming
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.engine.errors import Refusal
from farm.studies.candidates import columns_in, places
from farm.studies.covariates import search_covariates


def main(candidates: list[str], forward: float, backward: float, **shared: Any) -> int:
    files = Files(**shared)
    model = files.model()
    if backward > forward:
        raise Refusal("--backward cannot be above --forward")
    with naming("--try"):
        places(model, candidates)
    data = files.data([model], columns_in(candidates))
    with naming(files.data_path, files.model_path), progress_line() as progress:
        report = search_covariates(model, data, candidates, forward=forward, backward=backward, progress=progress)
    return files.deliver(report)
