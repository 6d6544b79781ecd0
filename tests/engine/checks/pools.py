"""Simulated routine pools with a calendar, and the faults that sites make. For the tests and the benchmarks."""

import numpy as np
import pandas as pd

from farm.engine.compartmental.family import FAMILY
from farm.engine.dataset import Dataset
from tests.engine.compartmental.cast import VANCOMYCIN, changed, frame_of
from tests.engine.loglinear.simulated import INTERCEPT, SITE, Clinics, guarded

MODEL = guarded(random=INTERCEPT | SITE)
WARD = changed(VANCOMYCIN, random=VANCOMYCIN.random.model_dump() | {"site": {"variances": {"CL": 0.01}}})


class Region(Clinics):
    """Sites of the given sizes, whose shares of smokers and habits of dosing differ. Patients join over two years."""

    def __init__(self, sizes, seed=0, site_sd=0.1, **keys):
        super().__init__(seed=seed, sites=len(sizes), **{"missed": 0.08, "habit_sd": 0.15, **keys})
        self.sizes, self.site_effects = sizes, self.rng.normal(0, site_sd, len(sizes))
        self.smokers = self.rng.uniform(0.05, 0.95, len(sizes))

    def patients(self, count, prefix="p"):
        site = np.repeat(np.arange(self.sites), self.sizes)
        smoker, male = self.rng.random(count) < self.smokers[site], self.rng.integers(2, size=count)
        columns = {"ID": np.arange(count), "SITE": site, "SMOKER": 1 * smoker, "MALE": male}
        typical = 6.1 + self.site_effects[site] - 0.4 * smoker - 0.2 * male
        joined = self.rng.integers(730, size=count)
        return pd.DataFrame(columns | {"DAY": joined}), typical + self.rng.normal(0, self.patient_sd, count)

    def table(self, **keys):
        """A level every 90 days. The order of the patients says nothing of the calendar."""
        table = self.pool(sum(self.sizes), **{"fresh": 0.3, **keys})
        return table.assign(DAY=table.DAY + table.TIME / 500 * 90, TIME=table.TIME / 500 * 90 * 24)


def spoiled(table, site, levels=1.0, doses=1.0, last=1.0):
    """With the `last` share of a site's rows, by the calendar, multiplied."""
    wrong = site == table.SITE
    if last < 1:
        wrong &= table.DAY[wrong].quantile(1 - last) < table.DAY
    dose = "DOSE" if "DOSE" in table else "AMT"
    scaled = {"DV": levels, dose: doses} | ({"RATE": doses} if "RATE" in table else {})
    return table.assign(**{name: table[name] * np.where(wrong, factor, 1) for name, factor in scaled.items()})


def ward(sizes, seed=0, site_sd=0.1, missed=0.0, levels=3):
    """Vancomycin every 12 hours, with a trough every two days. Doses that were missed still stand in the table."""
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    renal = rng.uniform(30, 130, len(site))
    patients = pd.DataFrame({"ID": np.arange(len(site)), "SITE": site.astype(str), "CRCL": renal})
    patients = patients.assign(WT=rng.uniform(50, 110, len(site)), DAY=rng.integers(730, size=len(site)))
    times = np.sort(np.append(12.0 * np.arange(4 * levels), 48 * np.arange(1, levels + 1) - 0.5))
    table = patients.merge(pd.DataFrame({"TIME": times, "EVID": 1 * (times % 12 == 0)}), how="cross")
    amounts = 250 * np.round(table.CRCL / 20) * table.EVID
    skipped = (rng.random((len(site), levels)) < missed)[table.ID, (table.TIME // 48).astype(int)]
    taken = amounts * ~(skipped & (table.TIME % 48 >= 24))
    truth = changed(WARD, random=WARD.random.model_dump() | {"site": {"variances": {"CL": site_sd**2}}})
    drawn = frame_of(FAMILY.simulate(truth, Dataset.from_frame(table.assign(AMT=taken, RATE=taken)), rng))
    return table.assign(SITE=site[table.ID], AMT=amounts, RATE=amounts, DV=drawn.DV, DAY=table.DAY + table.TIME // 24)


def moved(model, **by):
    """With these amounts added to its fixed effects."""
    fixed = {name: one.model_copy(update={"value": one.value + by.get(name, 0)}) for name, one in model.fixed.items()}
    return model.model_copy(update={"fixed": fixed})
