"""`dosefarm advise`."""

from pathlib import Path

from farm.commands.files import naming, show_json
from farm.engine.model_file import parse_model
from farm.tables.reader import read_dataset


def main(model_path: Path, data_path: Path, window: list[float], as_json: bool, **reading: str | None) -> int:
    from farm.engine.loglinear.advise import advise

    with naming(data_path, model_path):
        model = parse_model(model_path.read_text())
        show_json(advise(model, read_dataset(data_path, model), *window))
    return 0
