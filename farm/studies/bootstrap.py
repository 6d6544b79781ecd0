"""Refits to patients drawn with replacement. Each replicate has its own seed, so parts can run apart."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.errors import NotIdentifiable, Refusal
from farm.engine.interface import Progress, silent
from farm.engine.model import Model
from farm.engine.values import Integers, Value
from farm.studies.baseline import Baseline, baseline, flat
from farm.studies.cohort import Cohort
from farm.studies.parallel import in_parallel
from farm.studies.report import Branch, Forest, Interval, Report, Table

LEAST_REPLICATES, MAX_REPLICATES = 40, 100_000
# Failures are not at random, so past this share the rest would mislead.
MOST_FAILED = 0.2


class Part(Value):
    """Some replicates' estimates, by number, in the order of `fitted`; None for one that failed. It dumps to JSON."""

    replicates: int
    seed: int
    fitted: tuple[tuple[str, Interval], ...]
    draws: dict[int, tuple[float, ...] | None]
    counts: tuple[tuple[str, int | str], ...]
    method: str
    notes: tuple[str, ...]


def bootstrap(
    model: Model, data: Dataset, *, replicates: int = 500, seed: int = 0, progress: Progress = silent
) -> Report:
    return combine_bootstrap([bootstrap_part(model, data, 0, 1, replicates=replicates, seed=seed, progress=progress)])


def bootstrap_part(
    model: Model,
    data: Dataset,
    part: int,
    parts: int,
    *,
    replicates: int = 500,
    seed: int = 0,
    progress: Progress = silent,
) -> Part:
    """`part` counts from 0."""
    if not LEAST_REPLICATES <= replicates <= MAX_REPLICATES:
        raise Refusal(f"a bootstrap takes from {LEAST_REPLICATES} to {MAX_REPLICATES:,} replicates")
    if not 0 <= part < parts or seed < 0:
        raise Refusal("the part must be below the number of parts, and neither it nor the seed can be negative")
    progress(0.0, "fitting all the patients")
    base = baseline(model, Cohort(data), restricted=model.method != "ml")
    fitted, notes = _reported(base)
    sampler, numbers = Sampler(base.cohort, bool(model.random.site.variances)), range(part, replicates, parts)

    def replicate(number: int) -> tuple[float, ...] | None:
        fit = base.refit(base.model, sampler.draw(np.random.default_rng([seed, number])))
        found = flat(fit) if fit else {}
        return tuple(found[path].estimate for path in fitted) if fit and set(fitted) <= set(found) else None

    draws = in_parallel(replicate, numbers, lambda share: progress(share, "refitting"))
    return Part(
        replicates=replicates,
        seed=seed,
        fitted=tuple(fitted.items()),
        draws=dict(zip(numbers, draws, strict=True)),
        counts=base.counts,
        method=base.method,
        notes=(*base.notes, *notes),
    )


def _reported(base: Baseline) -> tuple[dict[str, Interval], list[str]]:
    found = base.estimates(base.fit)
    free = [path for path, one in found.items() if one.se or path.partition("[")[0] in base.fit.on_boundary]
    if not base.model.random.site.variances:
        return {path: Interval.of(found[path]) for path in free}, []
    note = (
        "Patients were drawn within their sites, so the intervals hold for these sites. The site variances and the"
        " intercept, whose error comes from which sites there are, get none."
        " A typical value's interval is too narrow for other sites."
    )
    return {path: Interval.of(found[path]) for path in free if ".site." not in path and path != "fixed.intercept"}, [
        note
    ]


class Sampler:
    """The patients stand in the order of their ids, so that the order of the rows changes no draw."""

    def __init__(self, cohort: Cohort, by_site: bool) -> None:
        self.data = data = cohort.data
        self.rows = np.argsort(data.patient, kind="stable")
        self.sizes = np.bincount(data.patient, minlength=len(data.ids))
        self.starts = self.sizes.cumsum() - self.sizes
        patients = np.array(sorted(np.unique(cohort.patient).tolist(), key=data.ids.__getitem__))
        site = data.site[self.rows[self.starts[patients]]] if by_site and data.site is not None else 0 * patients
        self.strata: list[Integers] = [patients[site == code] for code in dict.fromkeys(site.tolist())]
        self.ids = [str(number) for number in range(len(patients))]

    def draw(self, rng: np.random.Generator) -> Dataset:
        drawn = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in self.strata])
        sizes = self.sizes[drawn]
        places = np.repeat(self.starts[drawn] - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        return replace(self.data.take(self.rows[places]), ids=self.ids, patient=np.arange(len(drawn)).repeat(sizes))


def combine_bootstrap(parts: Iterable[Part]) -> Report:
    """In any order. A part that was delivered twice counts once."""
    first, *others = parts
    draws = {number: draw for part in (first, *others) for number, draw in part.draws.items()}
    plans = {(part.replicates, part.seed, part.counts, *(path for path, _ in part.fitted)) for part in (first, *others)}
    if len(plans) > 1 or len(draws) != first.replicates:
        raise Refusal("the parts are not those of one whole bootstrap")
    values = np.array([draw for _, draw in sorted(draws.items()) if draw is not None])
    if (failed := first.replicates - len(values)) > MOST_FAILED * first.replicates:
        raise NotIdentifiable(f"{failed} of {first.replicates} replicates failed: hold what these data can hardly tell")
    lows, highs = np.quantile(values, [0.025, 0.975], axis=0, method="weibull")
    drawn = [
        (path, fitted, Interval(estimate=fitted.estimate, low=low, high=high), column)
        for (path, fitted), low, high, column in zip(first.fitted, lows, highs, values.T, strict=True)
    ]
    table = Table(
        title="Estimates",
        caption="With 95% intervals. The bias is the mean of the replicates less the estimate.",
        columns=(("Parameter", "text"), ("Bootstrap", "interval"), ("Model-based", "interval"), *_SPREAD),
        rows=tuple(
            (path, own, fitted, float(column.std(ddof=1)), float(column.mean() - fitted.estimate))
            for path, fitted, own, column in drawn
        ),
    )
    return Report(
        study="bootstrap",
        title="Bootstrap by patient",
        summary=f"{len(values):,} of {first.replicates:,} replicates converged.",
        method=(
            "Each replicate drew as many patients as there are, whole and with replacement, and refitted the model."
            f" The interval runs from the 2.5th to the 97.5th percentile of the estimates. The seed was {first.seed}.",
            first.method,
        ),
        counts=(*first.counts, ("Replicates", first.replicates), ("Failed, and left out", failed)),
        tables=(table,),
        plots=(_forest([(path, fitted, own) for path, fitted, own, _ in drawn]),),
        notes=first.notes,
    )


_SPREAD = (("Bootstrap SE", "number"), ("Bias", "number"))


def _forest(intervals: list[tuple[str, Interval, Interval]]) -> Forest:
    branches = []
    for path, fitted, own in intervals:
        if fitted.low is not None and fitted.high is not None and own.low is not None and own.high is not None:
            half = (fitted.high - fitted.low) / 2
            low, high = ((end - own.estimate) / half for end in (own.low, own.high))
            branches.append(Branch(label=path, value=Interval(estimate=0.0, low=low, high=high)))
    return Forest(
        title="Bootstrap intervals against the model's own",
        caption="A line from about -1 to 1 agrees with the model-based interval. A longer one casts doubt on it.",
        axis="Distance from the estimate, in half-widths of the model-based interval",
        reference=0.0,
        ratios=False,
        branches=tuple(branches),
    )
