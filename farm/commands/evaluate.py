"""`dosefarm evaluate`."""

from dataclasses import asdict
from pathlib import Path

from farm.commands.files import naming, show_json
from farm.commands.inputs import load_data, load_model
from farm.engine.checks.forecasts import forecast_levels, score


def main(model_path: Path, data_path: Path, as_json: bool, **answers: str | None) -> int:
    model = load_model(model_path)
    data = load_data(data_path, model, answers)
    with naming(data_path, model_path):
        show_json(asdict(score(forecast_levels(model, data))))
    return 0
