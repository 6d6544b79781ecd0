"""By simulation: how often the interactions' intervals cover, and how often the search adds a covariate without effect.

python -m tests.benchmarks.interactions [coverage|search] [--runs N]
"""

from argparse import ArgumentParser
from collections import defaultdict

import numpy as np

from farm.studies.covariates import search_covariates
from farm.studies.interactions import study_interactions
from tests.studies.simulated import CLOZAPINE, OLANZAPINE, comedicated, coverage, dataset, idle_covariates, model


def interactions(runs):
    for drug, design in {"clozapine": CLOZAPINE, "olanzapine": OLANZAPINE}.items():
        for routine in (False, True):
            covered, effects = defaultdict(list), design["effects"]
            for seed in range(runs):
                data = dataset(comedicated(seed, **design, routine=routine))
                report = study_interactions(model(), data, list(effects), modifiers=["SMOKER"])
                for name, inside in coverage(report, effects).items():
                    covered[name].append(inside)
            print(f"{drug}, {'routine care' if routine else 'doses at random'}")
            for name, inside in covered.items():
                print(f"  {name:46}{np.mean(inside):6.1%} of {len(inside)}", flush=True)


def search(runs):
    for safeguards in (True, False):
        found = defaultdict(list)
        for seed in range(runs):
            table, prior = idle_covariates(seed)
            names = ["NOISE", "PRESCRIBED", "PROXY", "CHANGING", "REAL"]
            report = search_covariates(
                model(safeguards=safeguards, fixed=prior), dataset(table), names, forward=1e-300, backward=1e-300
            )
            for step in report.table("Steps").records():
                found[step["Term"]].append(step["p"] < 0.05)
        print(f"p < 0.05, safeguards {'on' if safeguards else 'off'}")
        for name, significant in sorted(found.items()):
            print(f"  {name:12}{np.mean(significant):6.1%} of {len(significant)}", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("only", nargs="?", choices=["coverage", "search"])
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    for name, run in {"coverage": interactions, "search": search}.items():
        if options.only in (None, name):
            run(options.runs)
