"""Two simulation studies of the compartmental family: python -m tests.benchmarks.studies guzy|popy"""

import argparse
from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental.model import with_values
from farm.engine.families import fit
from tests.engine.compartmental.cast import changed, dose, level, model, simulated

# Guzy's abstract gives the design but no values: these are ours.
GUZY = model(
    {"CL": "cl", "V": "v"},
    {"proportional": 0.1},
    {"CL": 0.09, "V": 0.09},
    fixed={"cl": [2, 8], "v": 40},
    mixture=[0.6, 0.4],
    random={"occasion": {"variances": {"CL": 0.04}}},
    method="mcpem",
)
GUZY_START = {"fixed.cl": (3, 6), "fixed.v": 25, "mixture": (0.5, 0.5), "residual.proportional": 0.2}
GUZY_START |= {"variances.patient.CL": 0.2, "variances.patient.V": 0.2, "variances.occasion.CL": 0.1}

# The values and starts of the PoPy manual's example of inter-subject variation.
POPY = model(
    {"KA": "ka", "CL": "cl", "V": "v"},
    {"additive": 0.05, "proportional": 0.1},
    {"CL": 0.2},
    fixed={"ka": 0.3, "cl": 3, "v": 20},
)
POPY_START = {"fixed.ka": 0.5, "fixed.cl": 1, "fixed.v": 15, "residual.additive": 0.2, "residual.proportional": 0.2}


@dataclass
class Row:
    name: str
    truth: float
    mean: float
    median: float
    sd: float
    mean_se: float
    covered: float


def summarised(truth, fits):
    rows = []
    for path, value in truth.values.items():
        for index, true in enumerate(np.atleast_1d(value)):
            each = [np.atleast_1d(one.estimates[path])[index] for one in fits]
            found = [one.estimate for one in each]
            errors = np.mean([one.se for one in each if one.se] or [np.nan])
            covered = np.mean([bool(one.se and one.low <= true <= one.high) for one in each])
            name = f"{path}[{index}]" if isinstance(value, tuple) else path
            rows.append(Row(name, true, np.mean(found), np.median(found), np.std(found, ddof=1), errors, covered))
    return rows


def two_occasions(patient):
    visit = [dose(0, 100, EVID=4), *map(level, (0.5, 2, 6, 12))]
    return [row | {"TIME": row["TIME"] + 500 * occasion, "OCC": occasion} for occasion in (0, 1) for row in visit]


def guzy(sets):
    start = with_values(GUZY, GUZY_START)
    fits = [fit(start, simulated(GUZY, 100, two_occasions, seed)) for seed in range(sets)]
    return summarised(GUZY, fits), sum(not one.converged for one in fits)


def drawn_variance(seed):
    """Of ln CL between the very patients of one set: the same draws, without classes and nearly without error."""
    plain = with_values(GUZY, {"fixed.cl": (2, 2), "residual.proportional": 1e-9})
    curves = np.log(simulated(plain, 100, two_occasions, seed).columns["DV"].reshape(100, 2, 5))
    k = (curves[..., 1] - curves[..., 2]) / 1.5
    return np.cov(np.log(k).T - (curves[..., 1] + 0.5 * k).T)[0, 1]


def popy(sets):
    rng = np.random.default_rng(0)
    data = [
        simulated(POPY, 30, lambda _: [dose(1, 100), *map(level, np.sort(rng.uniform(1, 50, 4)))], seed)
        for seed in range(sets)
    ]
    starts = [with_values(POPY, POPY_START | {"variances.patient.CL": variance}) for variance in (0.0, 0.01)]
    bounded = {"ka": (0.01, 1), "cl": (0.01, 10), "v": (0.01, 100)}
    for start in starts:
        fixed = {
            name: {"value": start.fixed[name].value, "lower": low, "upper": high}
            for name, (low, high) in bounded.items()
        }
        fits = [fit(changed(start, fixed=fixed), one) for one in data]
        yield summarised(POPY, [one for one in fits if one.converged])
        print(f"{sum(one.converged for one in fits)} of {sets} fits converged")


def show_guzy(sets):
    rows, failed = guzy(sets)
    print(f"{sets - failed} of {sets} fits converged\n")
    print(
        "| Value | Truth | Mean | Bias, % | Bias / its SE | SD | Mean SE | 95% interval covers |\n" + "|---" * 8 + "|"
    )
    for row in rows:
        bias = row.mean - row.truth
        numbers = f"{row.truth:g} | {row.mean:.4g} | {100 * bias / row.truth:+.1f} | {bias / row.sd * sets**0.5:+.1f}"
        print(f"| `{row.name}` | {numbers} | {row.sd:.2g} | {row.mean_se:.2g} | {row.covered:.0%} |")
    print(f"\nThe variance of ln CL between the patients as drawn: {np.mean([*map(drawn_variance, range(sets))]):.4f}")


def show_popy(sets):
    naive, mixed = popy(sets)
    print("\n| Value | Truth | Naive fit: median (SD) | Mixed fit: median (SD) |\n" + "|---" * 4 + "|")
    for one, other in zip(naive, mixed, strict=True):
        print(
            f"| `{one.name}` | {one.truth:g} | {one.median:.3g} ({one.sd:.2g}) | {other.median:.3g} ({other.sd:.2g}) |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["guzy", "popy"])
    parser.add_argument("--sets", type=int, default=100)
    options = parser.parse_args()
    {"guzy": show_guzy, "popy": show_popy}[options.study](options.sets)
