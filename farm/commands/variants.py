"""`dosefarm variants`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from farm.commands.files import naming
from farm.commands.study import Files
from farm.commands.terminal import progress_line
from farm.studies.candidates import columns_in
from farm.studies.variants.findings import combine_variants
from farm.studies.variants.screen import Screen
from farm.tables.genotypes import Rows, open_genotypes


def main(genotypes_path: Path, rows: Rows | None, adjust: list[str], alpha: float, **shared: Any) -> int:
    files = Files(**shared)
    model = files.model(genotypes_path)
    with naming("--adjust"):
        columns = columns_in(adjust)
    data = files.data([model], columns)
    with ExitStack() as stack:
        with naming(genotypes_path):
            genotypes = stack.enter_context(open_genotypes(genotypes_path, data.ids, rows))
        with naming(files.data_path, files.model_path):
            screen = Screen(model, data, genotypes.ids, adjust)
        with naming(genotypes_path), progress_line() as progress:
            part = screen.run(genotypes.chunks, progress=progress)
    return files.deliver(combine_variants([part], alpha=alpha))
