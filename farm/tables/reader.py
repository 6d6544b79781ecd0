"""Reads a data file for a model."""

from pathlib import Path

from farm.engine.dataset import Dataset
from farm.engine.model import Model


def read_dataset(path: Path, model: Model) -> Dataset:
    import pandas as pd

    return Dataset.from_frame(pd.read_csv(path, dtype={"ID": str, "SITE": str}))
