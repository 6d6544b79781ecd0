"""`dosefarm fit`."""

from pathlib import Path

from farm.commands.files import check_target, naming, show_json, write_file
from farm.commands.fit_json import fit_as_json
from farm.commands.runner import NOT_CONVERGED
from farm.engine import families
from farm.engine.model_file import parse_model, write_model
from farm.tables.reader import read_dataset


def main(model_path: Path, data_path: Path, save: Path | None, as_json: bool, **reading: str | None) -> int:
    if save:
        check_target(save, model_path, data_path)
    with naming(data_path, model_path):
        model = parse_model(model_path.read_text())
        fit = families.fit(model, read_dataset(data_path, model))
    if save and fit.converged:
        write_file(save, write_model(fit.model).encode())
    show_json(fit_as_json(fit))
    return 0 if fit.converged else NOT_CONVERGED
