"""How often the screening of sites accuses an honest site or misses a bad one, and how long the checks take.

python -m tests.benchmarks.screening sites|wards|coverage|drift|comparison|speed RUNS. All data are simulated.
"""

import sys
import timeit
from functools import partial

import numpy as np

from farm.engine import families
from farm.engine.checks.diagnostics import diagnose
from farm.engine.checks.forecasts import compare, drift, forecast_levels, score
from farm.engine.checks.screening import screen_sites
from farm.engine.checks.shift import dose_shift
from farm.engine.dataset import Dataset
from tests.engine.checks.pools import MODEL, WARD, Region, moved, spoiled, ward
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


def fitted(model, table):
    return families.fit(model, Dataset.from_frame(table)).model


def coverage(runs):
    """Half of each pool is fitted, and the other half forecast."""
    print("| Model | Safeguards | Missed doses | Levels | Bias | Coverage |\n|---|---|---|---|---|---|")
    for model, draw, sizes in ((MODEL, region, [600] * 8), (WARD, ward, [100] * 4)):
        for safeguards, missed in ((True, 0), (True, 0.08), (True, 0.2), (False, 0)):
            found = []
            for run in range(runs):
                table = draw(sizes, 1000 + run, missed=missed)
                learned = fitted(model.model_copy(update={"safeguards": safeguards}), table[table.ID % 2 == 0])
                found.append(score(forecast_levels(learned, Dataset.from_frame(table[table.ID % 2 == 1]))))
            bias, share = np.mean([(one.bias, one.coverage90) for one in found], axis=0)
            levels = sum(one.forecasts for one in found)
            print(
                f"| {model.family} | {safeguards} | {missed:.0%} | {levels:,} | {bias:+.3f} | {share:.1%} |", flush=True
            )


def drifts(runs):
    """The model is fitted up to day 550. One site's assay reads 20% higher from then on, or from day 640."""
    print("| Patients a site | From day | Its levels since | Flagged | Honest sites flagged |\n|---|---|---|---|---|")
    for size, start in ((100, 550), (200, 550), (400, 550), (400, 640)):
        found, levels = [], []
        for run in range(runs):
            table = region([size] * 6, 1000 + run).query("DAY < 730")
            changed = (table.SITE == 0) & (start <= table.DAY)
            data = Dataset.from_frame(table.assign(DV=table.DV * np.where(changed, 1.2, 1)))
            forecasts = forecast_levels(fitted(MODEL, table[table.DAY < 550]), data, data.columns["DAY"] >= 550)
            found += [int(one.site) for one in drift(forecasts)]
            levels.append(changed.sum())
        hits, wrongly = found.count(0), len(found) - found.count(0)
        print(f"| {size} | {start} | {np.mean(levels):.0f} | {hits / runs:.0%} | {wrongly} of {5 * runs} |", flush=True)


def comparison(runs):
    """A fit of 800 patients is live. The candidate is a fit of 1,200, as it is or with its intercept moved."""
    print("| Patients held out | Sound | 20% off | 50% off |\n|---|---|---|---|")
    failed = {count: [] for count in (30, 100, 400)}
    for run in range(runs):
        table = region([200] * 8, 1000 + run)
        live, sound = fitted(MODEL, table[table.ID % 4 > 1]), fitted(MODEL, table[table.ID % 4 > 0])
        candidates = [moved(sound, intercept=np.log(factor)) for factor in (1, 1.2, 1.5)]
        for count, verdicts in failed.items():
            held = Dataset.from_frame(table[table.ID.isin(4 * np.linspace(0, 399, count).astype(int))])
            before = forecast_levels(live, held)
            verdicts.append([not compare(before, forecast_levels(one, held)).passed for one in candidates])
    for count, verdicts in failed.items():
        print(f"| {count} |", " | ".join(f"{share:.0%}" for share in np.mean(verdicts, axis=0)), "|")


def speed(runs):
    """The best of some runs, on a million levels."""
    for model, prior, table in ((MODEL, published(), region([27_800] * 12, 1)), (WARD, WARD, ward([27_800] * 12))):
        data, limit = Dataset.from_frame(table), 100_000 if model is MODEL else 300
        fit = families.fit(model, data if model is MODEL else data.take(data.patient % 500 == 0))
        checks = {
            "screen_sites": partial(screen_sites, model, data),
            "dose_shift": partial(dose_shift, prior, fit.model, data),
            "diagnose": partial(diagnose, fit, data),
            f"forecast_levels, limit {limit:,}": partial(forecast_levels, fit.model, data, limit=limit),
        }
        for name, check in checks.items():
            print(f"{model.family}, {name}: {min(timeit.repeat(check, number=1, repeat=runs)):.2f} s", flush=True)


PARTS = {"coverage": coverage, "drift": drifts, "comparison": comparison, "speed": speed}
PARTS |= {"sites": sites, "wards": partial(sites, cases=WARD_CASES, draw=ward, model=WARD)}

if __name__ == "__main__":
    PARTS[sys.argv[1]](int(sys.argv[2]))
