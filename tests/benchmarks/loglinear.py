"""The log-linear fit against lme4, mixedlm-rs and statsmodels, on simulated levels. Prints Markdown tables.

Run `python -m tests.benchmarks.loglinear [peers|statsmodels|growth|dosing ...]`. R needs lme4 and data.table, and
Rscript is taken from the variable RSCRIPT or from PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.loglinear.family import FAMILY
from farm.engine.model_file import write_model
from farm.engine.regimen import Regimen
from tests.engine.loglinear.simulated import INTERCEPT, SITE, SLOPE, Clinics, fit, guarded, history, textbook, trial
from tests.memory import peak_kb

LEVELS, PATIENTS, SITES = 1_000_000, 170_000, 40
# The model's effects, lme4's formula for them, and the columns of the design that vary by patient.
CASES = {
    "Intercept": (INTERCEPT, "(1 | ID)", [0]),
    "With a slope": (SLOPE, "(1 + SMOKER | ID)", [0, 2]),
    "With sites": (INTERCEPT | SITE, "(1 | ID) + (1 | SITE)", None),
}
ROOT = Path(__file__).parents[2]


def simulated(levels):
    return trial(0, levels * PATIENTS // LEVELS, levels, SITES, slope_sd=0.15).round({"DV": 1})


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def run(*words):
    """The seconds that a command takes, and what it prints."""
    began = time.perf_counter()
    printed = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - began, printed


def ours(model, data):
    """Medians of three commands, each in a new process: fit_seconds, the whole command, and -2 ln L."""
    path = data.with_suffix(".toml")
    path.write_text(write_model(model))
    runs = [run(sys.executable, ROOT / "manage.py", "fit", path, data, "--json") for _ in range(3)]
    results = [json.loads(printed) for _, printed in runs]
    return median(r["fit_seconds"] for r in results), median(seconds for seconds, _ in runs), results[0]["minus2ll"]


def lme4(rscript, effects, data):
    formula = f"log(DV) ~ log(DOSE / 300) + SMOKER + MALE + {effects}"
    whole, printed = run(rscript, Path(__file__).with_suffix(".R"), data, formula)
    seconds, minus2ll = map(float, printed.split())
    return seconds, whole, minus2ll


def from_arrays(peer, table, varying, repeats):
    """The median seconds from the table to standard errors, without a formula to parse; and -2 ln L."""

    def once():
        began = time.perf_counter()
        x = np.column_stack([np.ones(len(table)), np.log(table.DOSE / 300), table.SMOKER, table.MALE])
        result = peer(np.log(table.DV.to_numpy()), x, table.ID.to_numpy(), x[:, varying]).fit()
        assert np.isfinite(result.bse_fe).all()
        return time.perf_counter() - began, -2 * result.llf

    return np.median([once() for _ in range(repeats)], axis=0)


def against(theirs, own):
    return f"{theirs:.2f} s ({theirs / own:.1f}x)"


def peers():
    from mixedlm_rs import MixedLM

    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if not rscript:
        sys.exit("Rscript was not found: install R with lme4 and data.table, and put it on PATH or in RSCRIPT")
    table = simulated(LEVELS)
    heading("Model", "fit_seconds", "Shuffled", "lme4", "mixedlm-rs", "Command", "R script", "-2 ln L, less the peers'")
    with tempfile.TemporaryDirectory() as folder:
        data, shuffled = Path(folder, "data.csv"), Path(folder, "shuffled.csv")
        table.to_csv(data, index=False)
        table.sample(frac=1, random_state=0).to_csv(shuffled, index=False)
        for name, (random, effects, varying) in CASES.items():
            seconds, whole, minus2ll = ours(textbook(random=random), data)
            r_seconds, r_whole, best = lme4(rscript, effects, data)
            rust_seconds, rust_best = from_arrays(MixedLM, table, varying, 3) if varying else (None, best)
            times = [f"{seconds:.3f} s", f"{ours(textbook(random=random), shuffled)[0]:.3f} s"]
            times += [against(r_seconds, seconds), against(rust_seconds, seconds) if varying else "has no site effect"]
            row(name, *times, f"{whole:.2f} s", against(r_whole, whole), f"{minus2ll - min(best, rust_best):+.4f}")


def statsmodels():
    from statsmodels.api import MixedLM

    table = simulated(30_000)
    heading("Model, 30,000 levels", "fit_seconds", "statsmodels", "-2 ln L, less statsmodels'")
    for name, (random, _, varying) in CASES.items():
        if varying:
            result, (seconds, minus2ll) = fit(textbook(random=random), table), from_arrays(MixedLM, table, varying, 1)
            times = f"{result.fit_seconds:.3f} s", against(seconds, result.fit_seconds)
            row(name, *times, f"{result.minus2ll - minus2ll:+.4f}")


def routine_fit(levels, safeguards):
    table = Clinics(sites=SITES).pool(levels * PATIENTS // LEVELS, LEVELS / PATIENTS)
    result = fit(textbook(random=INTERCEPT | SITE, safeguards=safeguards), table)
    assert result.converged
    return f"{result.fit_seconds:.3f} s", f"{peak_kb() / 1e6:.2f} GB"


def growth():
    """Each in a new process, whose peak memory includes the simulated table."""
    heading("Routine levels, with sites", "Textbook", "Peak memory", "With safeguards", "Peak memory")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for levels in (100_000, 1_000_000, 10_000_000):
            plain, safe = fresh.map(routine_fit, [levels] * 2, [False, True])
            row(f"{levels:,}", *plain, *safe)


def dosing():
    model = fit(guarded(random=INTERCEPT | SITE), Clinics().pool(3000)).model
    regimens = [Regimen((12.5 * step,), (21.0,)) for step in range(70)]
    heading("A patient's levels", "Posterior, 70 regimens, 3 chances and 3 quantiles")
    for levels in (10, 200):
        data = Dataset.from_frame(history(np.random.default_rng(0).lognormal(6.1, 0.3, levels), SITE=1, FRESH=0.0))

        def answer(data=data):
            forecast = FAMILY.posterior(model, data).forecast(regimens)
            return [*map(forecast.below, (350, 600, 1000)), *map(forecast.quantile, (0.05, 0.5, 0.95))]

        row(levels, f"{1000 * median(timeit.repeat(answer, number=1, repeat=50)):.1f} ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, statsmodels, growth, dosing)}
    FAMILY.warm_up()
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
