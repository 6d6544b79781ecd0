"""By simulation: how often the interactions' intervals cover, and how often the search adds a covariate without effect.

python -m tests.benchmarks.interactions [clozapine|olanzapine|search|families] [--runs N]
"""

from argparse import ArgumentParser
from collections import defaultdict
from functools import partial

import numpy as np

from farm.studies.covariates import search_covariates
from farm.studies.interactions import study_interactions
from tests.studies.simulated import (
    CLOZAPINE,
    OLANZAPINE,
    comedicated,
    coverage,
    dataset,
    idle_covariates,
    infusions,
    model,
    outcomes,
)


def interactions(drug, design, runs):
    for routine in (False, True):
        covered, effects = defaultdict(list), design["effects"]
        for seed in range(runs):
            data = dataset(comedicated(seed, **design, routine=routine))
            report = study_interactions(model(), data, list(effects), modifiers=["SMOKER"])
            for name, inside in coverage(report, effects).items():
                covered[name].append(inside)
        print(f"{drug}, {'routine care' if routine else 'doses at random'}: the share of intervals that cover")
        for name, inside in covered.items():
            print(f"  {name:46}{np.mean(inside):6.1%} of {len(inside)}", flush=True)


def search(runs):
    def routine(seed, **keys):
        table, prior = idle_covariates(seed)
        return model(fixed=prior, **keys), table

    names = ["NOISE", "PRESCRIBED", "PROXY", "CHANGING", "REAL"]
    first_steps("log-linear, routine care", routine, names, runs)
    first_steps("the same, safeguards off", lambda seed: routine(seed, safeguards=False), names, runs)


def families(runs):
    first_steps("compartmental", lambda seed: infusions(seed, effect=0.0), ["CL:MALE", "CL:NOISE"], runs)
    first_steps("response, 4 outcomes each", lambda seed: outcomes(seed, effect=0.0), ["MALE", "SMOKER"], runs)
    first_steps("response, 1 outcome each", lambda seed: outcomes(seed, 400, 1, effect=0.0), ["MALE", "SMOKER"], runs)


def first_steps(title, simulate, names, runs):
    found = defaultdict(list)
    for seed in range(runs):
        given, table = simulate(seed)
        report = search_covariates(given, dataset(table), names, forward=1e-300, backward=1e-300)
        for step in report.table("Steps").records():
            found[step["Term"].partition(" ")[0]].append(step["p"] < 0.05)
    print(f"{title}: the share with p < 0.05")
    for name, significant in sorted(found.items()):
        print(f"  {name:12}{np.mean(significant):6.1%} of {len(significant)}", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("only", nargs="?", choices=["clozapine", "olanzapine", "search", "families"])
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    drugs = {"clozapine": CLOZAPINE, "olanzapine": OLANZAPINE}
    coverages = {drug: partial(interactions, drug, design) for drug, design in drugs.items()}
    for name, run in {**coverages, "search": search, "families": families}.items():
        if options.only in (None, name):
            run(options.runs)
