"""The pharmacogenomic screen on simulated data: against lme4, its memory, and its false positives and power.

python -m tests.benchmarks.variants [speed|errors] [--runs N]

`speed` needs R with lme4, data.table and jsonlite: Rscript on the PATH, or named by RSCRIPT.
"""

import json
import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from farm.engine.model_file import write_model
from farm.studies.variants.findings import MEETS, judge
from farm.studies.variants.screen import Screen, screen_variants
from farm.tables.genotypes import Variants, open_genotypes
from tests.studies.simulated import care, dataset, genotyped, genotypes, model, people

PATIENTS, VARIANTS, SAMPLE = 2000, 10_000, 40
EFFECT = 0.17
MANAGE = Path(__file__).parents[2] / "manage.py"
# Run from a small process, since a child's peak memory starts at its parent's.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"  # noqa: E501


def write_genotypes(path, ids, dosages, repeats=1):
    cells = np.array(["0", "1", "2", "NA"])
    rows = [",".join(cells[np.nan_to_num(row, nan=3).astype(int)].tolist()) for row in dosages]
    with path.open("w") as file:
        print("VARIANT", *ids, sep=",", file=file)
        file.writelines(f"rs{number},{row}\n" for number, row in enumerate(rows * repeats))


def speed(runs):
    levels, ids, chunk = genotyped(patients=PATIENTS, variants=VARIANTS, effect=EFFECT)
    chunk.dosages[np.random.default_rng(1).random(chunk.dosages.shape) < 0.02] = np.nan
    data, textbook = dataset(levels), model(safeguards=False)
    with TemporaryDirectory() as name:
        folder = Path(name)
        levels.to_csv(folder / "levels.csv", index=False)
        (folder / "model.toml").write_text(write_model(model()))
        for file, count, repeats in (("sample", SAMPLE, 1), ("all", VARIANTS, 1), ("more", VARIANTS, 5)):
            write_genotypes(folder / f"{file}.csv", ids, chunk.dosages[:count], repeats)
        script = [os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_suffix(".R"), "levels.csv", "sample.csv"]
        peer = json.loads(subprocess.run(script, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
        each = peer["seconds"] / SAMPLE
        print(f"{len(levels):,} levels. lme4 {peer['version']}: {1000 * each:.1f} ms a variant, on {SAMPLE} of them")
        agreement(Screen(textbook, data, ids), chunk, peer["results"])

        def from_file():
            with open_genotypes(folder / "all.csv", ids) as table:
                screen_variants(model(), data, table.ids, table.chunks)

        for label, work in {
            "in memory": lambda: screen_variants(model(), data, ids, [chunk]),
            "from CSV": from_file,
            "the command, with its start": lambda: command(folder, "all.csv"),
        }.items():
            seconds = np.median([timed(work) for _ in range(3)])
            print(f"  {label}: {seconds:.2f} s, {each * VARIANTS / seconds:.0f} times as fast")
        for file, count in (("all.csv", VARIANTS), ("more.csv", 5 * VARIANTS)):
            print(f"  peak memory with {count:,} variants: {command(folder, file) / 1024:.0f} MB")


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(folder, file):
    words = [sys.executable, "-c", PEAK, sys.executable, MANAGE, "variants", "model.toml", "levels.csv", file]
    return int(subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


def agreement(screen, chunk, theirs):
    found = screen.run([Variants(chunk.names[:SAMPLE], chunk.dosages[:SAMPLE])]).tally
    ours = {one.name: one for one in found.strongest}
    for key in theirs[0]:
        gap = max(abs(getattr(ours[name], key) - peer[key]) for name, peer in zip(chunk.names, theirs, strict=False))
        print(f"  largest difference in {key}: {gap:.1e}")
        assert gap < 1e-4


def screened(seed, scenario, effect):
    """500 patients and 1,000 variants, a third of them rare. The first has the effect."""
    rng = np.random.default_rng(seed)
    table, own = people(rng, 500), rng.normal(0, 0.4, 500)
    dosages = np.vstack([genotypes(rng, 667, 500), rng.binomial(2, 0.015, (333, 500))])
    dosages[0], adjust = rng.binomial(2, 0.3, 500), []
    if scenario == "extreme patients":
        own += 2.0 * (rng.random(500) < 0.02)
    if scenario.startswith("two ancestries"):
        table["ANCESTRY"] = rng.integers(2, size=500)
        dosages[1:100] = rng.binomial(2, 0.2 + 0.2 * table.ANCESTRY.to_numpy(), (99, 500))
        own, adjust = own + 0.4 * table.ANCESTRY.to_numpy(), ["ANCESTRY"] * scenario.endswith(", adjusted")
    levels = care(rng, table, own + effect * (dosages[0] - 0.6), 1500, routine=scenario == "routine care")
    screen = Screen(model(), dataset(levels), list(table.ID), adjust)
    return screen.run([Variants([f"rs{number}" for number in range(1000)], dosages)]).tally


def errors(runs):
    print(
        "Share of screens with a false finding, then power: the plain test with Holm's correction / all three criteria"
    )
    for scenario in ("normal", "routine care", "extreme patients", "two ancestries", "two ancestries, adjusted"):
        outcomes, nominal, effects = [], [], []
        for seed in range(runs):
            tally = screened(seed, scenario, EFFECT)
            judged = judge(tally, 0.05)
            kinds = [{one.variant.name for one in judged if one.adjusted < 0.05}]
            kinds.append({one.variant.name for one in judged if one.verdict == MEETS})
            outcomes.append([*(bool(names - {"rs0"}) for names in kinds), *("rs0" in names for names in kinds)])
            nominal.append(np.mean([one.p < 0.05 for one in tally.strongest if one.name != "rs0"]))
            size = next(one.size for one in judged if one.variant.name == "rs0")
            effects.append((size.estimate, size.interval.low < EFFECT < size.interval.high))
        shares, (mean, covered) = np.mean(outcomes, axis=0), np.mean(effects, axis=0)
        print(f"  {scenario:26}", "{:6.1%} /{:6.1%}  {:6.1%} /{:6.1%}".format(*shares), end="")
        print(
            f"   null p < 0.05: {np.mean(nominal):.1%}   effect {mean:.3f} of {EFFECT}, covered {covered:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("only", nargs="?", choices=["speed", "errors"])
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    for name, run in {"speed": speed, "errors": errors}.items():
        if options.only in (None, name):
            run(options.runs)
