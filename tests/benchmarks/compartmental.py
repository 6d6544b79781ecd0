"""FOCE-I with standard errors, against nlmixr2: python -m tests.benchmarks.compartmental [CASE ...]

Rscript comes from PATH, or from the variable RSCRIPT. `--scale` times our fit of larger and larger pools instead.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pandas as pd

from farm.engine.compartmental.family import FAMILY
from farm.engine.compartmental.model import with_values
from farm.engine.dataset import Dataset
from farm.engine.families import fit
from farm.engine.model_file import write_model
from tests.engine.compartmental.cast import dose, example, frame_of, level, model, simulated

ROOT = Path(__file__).parents[2]
# The peer's outer optimiser, and its form of the kinetics. A small case tries each, and the fastest counts.
SETTINGS = [(optimiser, form) for form in ("equations", "closed") for optimiser in ("nlminb", "lbfgsb3c", "bobyqa")]
# A run counts if it ends this near the better -2 log-likelihood, which is about 2 standard errors.
REACHED = 4.0

VANCOMYCIN = model(
    {"CL": "cl * (CRCL / 120) ** renal", "V": "v * WT / 70", "Q": "6.5", "V2": "v2"},
    {"additive": 1.5, "proportional": 0.15},
    {"CL": 0.1, "V": 0.1, "V2": 0.1},
    fixed={"cl": 4, "v": 50, "v2": 30, "renal": 0.6},
)
ORAL = model(
    {name: name.lower() for name in ("CL", "V", "Q", "V2", "KA")},
    {"proportional": 0.3},
    dict.fromkeys(("CL", "V", "Q", "V2", "KA"), 0.15),
    fixed={"cl": 5, "v": 50, "q": 3, "v2": 40, "ka": 1.2},
)


def vancomycin(patients):
    """Simulated: nine infusions, and three or four levels each."""
    rng = np.random.default_rng(0)

    def rows(patient):
        covariates = {"WT": round(rng.uniform(50, 110)), "CRCL": round(rng.uniform(30, 140))}
        amount = 250 * round(covariates["WT"] * 15 / 250)
        events = [dose(12 * index, amount, RATE=amount / 1.5) for index in range(9)]
        events += map(level, (np.array([23, 47, 95, 50]) + rng.uniform(0, 0.9, 4))[: 3 + patient % 2])
        return [row | covariates for row in sorted(events, key=lambda row: row["TIME"])]

    truth = {"fixed.cl": 4.7, "fixed.v": 60, "fixed.v2": 38, "fixed.renal": 0.8, "residual.proportional": 0.11}
    return simulated(with_values(VANCOMYCIN, truth | {"variances.patient.V": 0.15}), patients, rows)


def oral():
    """Simulated: 120 patients, with three profiles over eleven doses."""
    profile = [0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 16, 20, 23.9]
    times = [*(start + hour for start in (0, 144, 288) for hour in profile), *range(318, 390, 6), 60]
    events = [*(dose(hour, 60_000) for hour in (0, *range(72, 289, 24))), *map(level, times)]
    truth = {"fixed.cl": 4, "fixed.v": 70, "fixed.q": 4, "fixed.v2": 50, "fixed.ka": 1, "residual.proportional": 0.2}
    truth |= {f"variances.patient.{name}": 0.09 for name in ORAL.parameters}
    return simulated(with_values(ORAL, truth), 120, lambda _: sorted(events, key=lambda row: row["TIME"]))


CASES = {
    "phenobarbital": lambda: example("phenobarbital"),
    "theophylline": lambda: example("theophylline"),
    "oral-two-compartments": lambda: (ORAL, frame_of(oral())),
    "vancomycin": lambda: (VANCOMYCIN, frame_of(vancomycin(1000))),
}


def ours(model_path, data_path):
    """The median of five runs of the command, after one that fills the kernels' cache."""
    runs = []
    for _ in range(6):
        began, command = perf_counter(), [sys.executable, ROOT / "manage.py", "fit", model_path, data_path, "--json"]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        runs.append((result["fit_seconds"], perf_counter() - began))
    return *map(median, zip(*runs[1:], strict=True)), result["minus2ll"]


def peer(case, data_path, settings, limit):
    """Seconds and -2 log-likelihood, or None at the limit. The clock starts once the model is compiled."""
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript")) or sys.exit("Rscript was not found: set RSCRIPT")
    environment = os.environ | {"PATH": f"{Path(rscript).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [rscript, Path(__file__).with_suffix(".R"), case, data_path, *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        if "compiled\n" not in process.stdout:
            sys.exit("nlmixr2 could not compile the model")
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    return None if process.returncode else tuple(map(float, output.split()[-2:]))


def compare(case, folder, limit):
    given, frame = CASES[case]()
    (folder / "model.toml").write_text(write_model(given))
    frame.fillna({"AMT": 0, "RATE": 0}).to_csv(folder / "data.csv", index=False)
    seconds, whole, objective = ours(folder / "model.toml", folder / "data.csv")
    runs = {
        one: peer(case, folder / "data.csv", one, limit) for one in (SETTINGS if len(frame) < 1000 else SETTINGS[:1])
    }
    ended = [(*run, one) for one, run in runs.items() if run]
    if best := min([run for run in ended if run[1] < objective + REACHED] or ended, default=None):
        theirs, ratio = f"{best[0]:.1f} ({', '.join(best[2])}) | {best[1]:.2f}", f"{best[0] / seconds:.0f}"
    else:
        theirs, ratio = f"stopped at {limit:g} | ", f"over {limit / seconds:.0f}"
    counts = f"{frame.ID.nunique():,} | {frame.DV.count():,}"
    return f"| {case} | {counts} | {seconds:.3f} | {whole:.2f} | {objective:.2f} | {theirs} | {ratio} |"


def scale():
    """Larger pools repeat one design, and draw its levels anew."""
    print("| Patients | Fit, s | Refit after a tenth more patients, s | Memory of the fit, MB |\n" + "|---" * 4 + "|")
    design = frame_of(vancomycin(1000))
    truth = fit(VANCOMYCIN, Dataset.from_frame(design)).model
    for copies in (1, 5, 50):
        frame = pd.concat([design.assign(ID=design.ID + f"-{copy}") for copy in range(copies)])
        data = FAMILY.simulate(truth, Dataset.from_frame(frame), np.random.default_rng(0))
        cold, last = fit(VANCOMYCIN, data), fit(VANCOMYCIN, data.take(data.patient % 11 > 0), start=truth)
        warm = fit(VANCOMYCIN, data, start=last.model)
        tracemalloc.start()
        fit(VANCOMYCIN, data, start=warm.model)
        memory = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        assert cold.converged
        assert warm.converged
        print(f"| {cold.patients:,} | {cold.fit_seconds:.2f} | {warm.fit_seconds:.2f} | {memory:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--limit", type=float, default=120, help="seconds for each of the peer's fits")
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    if options.scale:
        return scale()
    print("| Case | Patients | Levels | Our fit, s | Our whole command, s | Our -2LL | nlmixr2, s | Its -2LL | Ratio |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases or CASES:
            print(compare(case, Path(folder), options.limit), flush=True)
    return None


if __name__ == "__main__":
    main()
