"""The levels of a table, reduced once to the sums that the likelihood needs."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from farm.engine.compiled import in_threads
from farm.engine.dataset import Dataset
from farm.engine.errors import DataError, NotIdentifiable
from farm.engine.loglinear import rows, tiles
from farm.engine.loglinear.arrival import FirstDoses, Habits, first_doses, learn_habits
from farm.engine.loglinear.model import SITE_HABIT, TITRATION, LogLinear
from farm.engine.values import Flags, Floats, Integers

MAX_SITES = 5000


@dataclass(frozen=True)
class Layout:
    """Where the patients stand in the tiles: `slot` is by patient, -1 without a level; the next two are by tile."""

    slot: Integers
    site: Integers
    fresh: Flags
    sites: int

    @property
    def slots(self) -> int:
        return len(self.site) * tiles.WIDTH


@dataclass(frozen=True)
class Sums:
    """Z'W by patient, and W'W. W's columns are the fixed effects', then ln DV; Z's are those in `varying`.

    Where levels are hidden these are expectations, and further columns hold a root of the covariance of Z' ln DV.
    """

    by_patient: Floats
    gram: Floats
    varying: Integers
    layout: Layout

    @property
    def count(self) -> int:
        return int(self.gram[0, 0])

    @property
    def own(self) -> Floats:
        """Z'Z, by slot."""
        return self.by_patient[:, self.varying].reshape(len(self.varying), len(self.varying), -1)


@dataclass(frozen=True)
class Titration:
    """`excess` is by patient. `habits` is None where they were given and not learned."""

    first: FirstDoses
    excess: Floats
    sd: float
    habits: Habits | None


@dataclass(frozen=True)
class Pool:
    """`matrix` is W', less `centres`. Where levels are hidden, its rows stand in the order of their patients' slots."""

    names: list[str]
    matrix: Floats
    centres: Floats
    slots: Integers
    censored: Flags
    doubtful: Flags
    hides_levels: bool
    sums: Sums
    titration: Titration | None
    rows_by_patient: Integers
    notes: list[str]

    @property
    def patients(self) -> int:
        return int(np.count_nonzero(self.sums.layout.slot >= 0))


def gather(model: LogLinear, data: Dataset) -> Pool:
    used = rows.levels_in(data)
    if not used.any():
        raise NotIdentifiable("the data hold no level to fit")
    data, filled = rows.carried(model, data)
    rows.check_doses(model, data, used)
    site, sites = _sites(model, data)
    levels = data if used.all() else data.take(used)
    measured = np.bincount(levels.patient, minlength=len(data.ids))
    present = measured if levels is data else np.bincount(data.patient, minlength=len(data.ids))
    titration = _titration(model, data, measured > 0, site, sites)
    layout = _layout(measured > 0, site, sites, titration)
    hides_levels = model.safeguards or bool(rows.flag(levels, "CENS").any())
    if hides_levels:
        levels = levels.take(rows.group_order(layout.slot[levels.patient], layout.slots))
    added = _added_terms(titration, site)
    matrix, centres = _matrix(model, levels, added)
    slots = layout.slot[levels.patient]
    varying = np.array([model.names.index(name) for name in model.effects])
    return Pool(
        names=[*model.names, *added],
        matrix=matrix,
        centres=centres,
        slots=slots,
        censored=rows.flag(levels, "CENS"),
        doubtful=~rows.flag(levels, "CONFIRMED") if model.safeguards else np.zeros(len(levels), dtype=np.bool_),
        hides_levels=hides_levels,
        sums=Sums(_by_patient(matrix, varying, slots, layout), gram_of(matrix), varying, layout),
        titration=titration,
        rows_by_patient=present,
        notes=_notes(data, len(levels), int(np.count_nonzero(present) - np.count_nonzero(measured)), filled),
    )


def gram_of(matrix: Floats) -> Floats:
    parts = in_threads(lambda start, stop: tiles.gram(matrix, start, stop), matrix.shape[1], least=50_000)
    total: Floats = np.sum(parts, axis=0)
    return total


def _sites(model: LogLinear, data: Dataset) -> tuple[Integers, int]:
    site = rows.site_by_patient(data)
    if not model.random.site.variances:
        return np.zeros_like(site), 1
    if data.site is None:
        raise DataError("the column SITE is missing, and the model has a site effect")
    if len(data.sites) > MAX_SITES:
        raise DataError(f"a site effect takes {MAX_SITES:,} sites at most", column="SITE")
    return site, len(data.sites)


def _titration(model: LogLinear, data: Dataset, measured: Flags, site: Integers, sites: int) -> Titration | None:
    first = first_doses(model, data).of(measured)
    excess, site = np.zeros(len(data.ids)), site[first.patients]
    if model.method != "none" and (habits := learn_habits(first, site, sites)):
        excess[first.patients] = first.excess(habits.usual, habits.by_site[site])
        return Titration(first, excess, habits.sd, habits)
    if model.method == "none" and model.safeguards and model.fitted and (given := model.fitted.arrival):
        known = model.fitted.sites
        by_site = np.array([known[name].arrival if name in known else 0.0 for name in data.sites] or [0.0])
        excess[first.patients] = first.excess(given.usual, by_site[site])
        return Titration(first, excess, given.sd, None)
    return None


def _layout(measured: Flags, site: Integers, sites: int, titration: Titration | None) -> Layout:
    group = 2 * site
    if titration:
        group += 1
        group[titration.first.patients] -= 1
    patients = np.flatnonzero(measured)
    sizes = np.bincount(group[patients], minlength=2 * sites)
    widths = -(-sizes // tiles.WIDTH)
    padding = widths * tiles.WIDTH - sizes
    slot = np.full(len(measured), -1)
    in_order = patients[rows.group_order(group[patients], 2 * sites)]
    slot[in_order] = np.arange(len(patients)) + np.repeat(padding.cumsum() - padding, sizes)
    by_tile = np.repeat(np.arange(2 * sites), widths)
    return Layout(slot, by_tile // 2, by_tile % 2 == 1, sites)


def _added_terms(titration: Titration | None, site: Integers) -> dict[str, Floats]:
    """By patient."""
    if not titration:
        return {}
    habit = {SITE_HABIT: titration.habits.by_site[site]} if titration.habits and titration.habits.by_site.any() else {}
    return habit | {TITRATION: titration.excess}


def _matrix(model: LogLinear, levels: Dataset, added: dict[str, Floats]) -> tuple[Floats, Floats]:
    """Centred on a sample's medians, so that a covariate far from 0 loses no precision in the sums of squares."""
    formulas = {name: model.terms.get(name, "1") for name in model.names}
    formulas |= dict.fromkeys(added, "0") | {"ln.DV": "log(DV)"}
    sample = levels.take(np.arange(0, len(levels), max(1, len(levels) // 1000)))
    try:
        centres = np.median(rows.formula_values(formulas, sample, np.zeros(len(formulas))), axis=1)
    except DataError:
        # The whole table is refused below, by its first faulty row.
        centres = np.zeros(len(formulas))
    centres[0] = 0.0
    matrix = rows.formula_values(formulas, levels, centres)
    for place, values in enumerate(added.values(), len(model.names)):
        matrix[place] = values[levels.patient]
    return matrix, centres


def _by_patient(matrix: Floats, varying: Integers, slots: Integers, layout: Layout) -> Floats:
    sums = np.zeros((len(varying), len(matrix), layout.slots))
    pairs = list(product(range(len(varying)), range(len(matrix))))

    def add(start: int, stop: int) -> None:
        for effect, column in pairs[start:stop]:
            tiles.add_by_slot(matrix[varying[effect]], matrix[column], slots, sums[effect, column])

    in_threads(add, len(pairs), least=1 if len(slots) > 50_000 else len(pairs))
    return sums.reshape(len(varying), len(matrix), -1, tiles.WIDTH)


def _notes(data: Dataset, levels: int, unmeasured: int, filled: dict[str, int]) -> list[str]:
    empty = int(np.isnan(data.columns["DV"]).sum()) if levels < len(data) else 0
    counts = {
        "Rows left out for an empty DV": empty,
        "Levels left out for MDV = 1": len(data) - levels - empty,
        "Patients left out for having no level, whose prediction is the population's": unmeasured,
        **{f"Empty cells of {name} that took the patient's last value": count for name, count in filled.items()},
    }
    return [f"{text}: {count:,}." for text, count in counts.items() if count]
