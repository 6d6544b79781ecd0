"""How far a new model would move doses."""

import numpy as np

from farm.engine.families import family_of
from farm.engine.model import Model
from farm.pool.snapshots import Pool

MAX_DOSE_SHIFT = 0.2
SHARE_OF_LEVELS = 0.95


def dose_shift(old: Model, new: Model, pool: Pool) -> float:
    """The relative change that 95% of the pool's rows stay within, in the level that a dose is expected to give.

    It is of a new patient at the row's site, whose dose rests on the model alone.
    """
    levels = ~np.isnan(pool.data.column("DV"))
    before, after = (family_of(model).predict(model, pool.data).site[levels] for model in (old, new))
    with np.errstate(all="ignore"):
        return float(np.expm1(np.quantile(np.abs(np.log(after / before)), SHARE_OF_LEVELS)))
