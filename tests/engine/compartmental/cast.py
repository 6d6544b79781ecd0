"""Models and tables that the tests share. The drugs' figures are the published ones."""

from importlib.resources import files

import numpy as np
import pandas as pd

from farm.engine.compartmental.family import FAMILY
from farm.engine.compartmental.model import Compartmental
from farm.engine.dataset import Dataset
from farm.engine.model_file import parse_model


def model(parameters, residual=None, patient=None, **keys):
    random = {"patient": {"variances": patient or {}}} | keys.pop("random", {})
    given = {"parameters": parameters, "residual": residual or {"proportional": 0.15}, "random": random}
    return Compartmental.model_validate({"safeguards": False} | given | keys)


def changed(given, **keys):
    return Compartmental.model_validate(given.model_dump() | keys)


def example(name):
    folder = files("farm") / "examples"
    return parse_model((folder / f"{name}.toml").read_text()), pd.read_csv(folder / f"{name}.csv")


def dose(time, amount, **cells):
    return {"TIME": time, "EVID": 1, "AMT": amount} | cells


def level(time, value=np.nan, **cells):
    return {"TIME": time, "EVID": 0, "DV": value} | cells


def table(*rows, **columns):
    return Dataset.from_frame(pd.DataFrame([{"ID": 1} | columns | row for row in rows]))


def design(patients, rows_of):
    return Dataset.from_frame(pd.DataFrame([{"ID": i} | row for i in range(patients) for row in rows_of(i)]))


def simulated(truth, patients, rows_of, seed=1):
    return FAMILY.simulate(truth, design(patients, rows_of), np.random.default_rng(seed))


def frame_of(data):
    frame = pd.DataFrame({"ID": np.array(data.ids)[data.patient], **data.columns})
    return frame if data.site is None else frame.assign(SITE=np.array(data.sites)[data.site])


def single_dose(patient):
    return [dose(0, 100), *(level(time) for time in (0.5, 2, 6, 12, 24))]


SIMPLE = model({"CL": "cl", "V": "v"}, patient={"CL": 0.09, "V": 0.04}, fixed={"cl": 4, "v": 40})

# Thomson et al., J Antimicrob Chemother 2009;63:1050.
VANCOMYCIN = model(
    {"CL": "cl * (1 + renal * (CRCL - 66))", "V": "v * WT", "V2": "v2 * WT", "Q": "q"},
    {"additive": 1.6, "proportional": 0.15},
    {"CL": 0.0729, "V": 0.0225, "V2": 1.69, "Q": 0.2401},
    fixed={"cl": 2.99, "renal": 0.0154, "v": 0.675, "v2": 0.732, "q": 2.28},
    safeguards=True,
)
