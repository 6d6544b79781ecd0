"""How often the screening of sites accuses an honest site or misses a bad one, and how long the checks take.

python -m tests.benchmarks.screening [sites|wards|forecasts|drift|speed] [RUNS]. All data are simulated.
"""

import sys
from functools import partial

import numpy as np

from farm.engine.checks.screening import screen_sites
from farm.engine.dataset import Dataset
from tests.engine.checks.pools import MODEL, WARD, Region, spoiled, ward
from tests.engine.loglinear.simulated import published

EIGHT, FIVE, SMALL = [100] * 8, [100] * 5, [100] * 4 + [1, 2, 3, 5, 8, 12]
UNIT, INTAKE = {"levels": 3.06}, {"doses": 0.5}
LATE = UNIT | {"last": 0.3}
# A name, the sites' sizes, each bad site's fault, and what else differs.
CASES = [
    ("honest", EIGHT, [], {}),
    ("honest, site SD 0.2", EIGHT, [], {"site_sd": 0.2}),
    ("honest, 30 sites, SD 0.2", [40] * 30, [], {"site_sd": 0.2}),
    ("honest, 3 sites, SD 0.2", [100] * 3, [], {"site_sd": 0.2}),
    ("honest, 2 sites, SD 0.2, a prior", [100] * 2, [], {"site_sd": 0.2, "model": published()}),
    ("honest, one assay 20% higher", EIGHT, [], {"honest": {"levels": 1.2}}),
    ("honest, one assay changes by 20%", EIGHT, [], {"honest": {"levels": 1.2, "last": 0.5}}),
    ("honest, sites of 1 to 12 patients", SMALL, [], {}),
    ("honest, 25% of levels after missed doses", EIGHT, [], {"missed": 0.25}),
    ("honest, dose exponent 0.6", EIGHT, [], {"dose": 0.6}),
    ("x1000", EIGHT, [{"levels": 1000}], {}),
    ("x3.06", EIGHT, [UNIT], {}),
    ("x3.06, site SD 0.2", EIGHT, [UNIT], {"site_sd": 0.2}),
    ("x3.06, 10 patients", [10, *EIGHT], [UNIT], {}),
    ("x3.06, the biggest", [1000, 50, 50, 50], [UNIT], {}),
    ("x3.06, 2 of 5", FIVE, [UNIT, UNIT], {}),
    ("x3.06, 1 of 3", [100] * 3, [UNIT], {}),
    ("x3.06, 1 of 2, a prior", [100] * 2, [UNIT], {"model": published()}),
    ("3 intakes", EIGHT, [{"doses": 1 / 3}], {}),
    ("2 intakes", EIGHT, [INTAKE], {}),
    ("2 intakes, site SD 0.2", EIGHT, [INTAKE], {"site_sd": 0.2}),
    ("2 intakes, 2 of 5", FIVE, [INTAKE, INTAKE], {}),
    ("2 intakes and x1000, 2 of 5", FIVE, [INTAKE, {"levels": 1000}], {}),
    ("last 30% x3.06, DAY", EIGHT, [LATE], {"day": True}),
    ("last 5% x3.06, DAY", EIGHT, [UNIT | {"last": 0.05}], {"day": True}),
    ("last 30% at 2 intakes, DAY", EIGHT, [INTAKE | {"last": 0.3}], {"day": True}),
    ("last 30% x3.06, rows in order of entry", EIGHT, [LATE], {"order": "DAY"}),
    ("last 30% x3.06, no calendar", EIGHT, [LATE], {}),
    ("last 30% x3.06, no calendar, 300 patients", [300] * 5, [LATE], {}),
    ("last 5% x1000, no calendar", EIGHT, [{"levels": 1000, "last": 0.05}], {}),
]
WARD_CASES = [CASES[index] for index in (0, 1, 7, 10, 11, 15, 19, 23)]


def region(sizes, seed, **keys):
    return Region(sizes, seed, **keys).table()


def accused(draw, usual, sizes, faults, seed, model=None, honest=None, day=None, order="ID", **keys):
    """Honest pools get their DAY, since each clock is one more chance of a false alarm."""
    table = spoiled(draw(sizes, seed, **keys), len(sizes) - 1, **(honest or {}))
    for site, fault in enumerate(faults):
        table = spoiled(table, site, **fault)
    table = table.sort_values(order, kind="stable").drop(columns=[] if day or not faults else "DAY")
    return {int(one.site) for one in screen_sites(model or usual, Dataset.from_frame(table))}


def sites(runs, cases=CASES, draw=region, model=MODEL):
    print("| Pool | Bad sites found | Honest sites accused |\n|---|---|---|")
    for name, sizes, faults, keys in cases:
        found, bad = [accused(draw, model, sizes, faults, 1000 + run, **keys) for run in range(runs)], len(faults)
        power = f"{np.mean([site in each for each in found for site in range(bad)]):.0%}" if bad else ""
        wrongly = sum(site >= bad for each in found for site in each)
        print(f"| {name} | {power} | {wrongly} of {runs * (len(sizes) - bad):,} |", flush=True)


PARTS = {"sites": sites, "wards": partial(sites, cases=WARD_CASES, draw=ward, model=WARD)}

if __name__ == "__main__":
    PARTS[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 200)
