"""Each patient's posterior in a fit: the mean and SD of the effects, given the fixed and site effects."""

import numpy as np

from farm.engine.compiled import in_threads
from farm.engine.dataset import Dataset
from farm.engine.loglinear.likelihood import TILES_FOR_A_THREAD, Evaluation
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.pool import Pool
from farm.engine.loglinear.structure import Structure
from farm.engine.loglinear.tiles import WIDTH
from farm.engine.results import Individuals
from farm.engine.values import Floats


def individuals(
    model: LogLinear, data: Dataset, pool: Pool, evaluation: Evaluation, structure: Structure, prior_sds: Floats
) -> Individuals:
    """A patient without a level has the population's distribution."""
    weights, layout, size = evaluation.solved.weights, pool.sums.layout, len(model.effects)
    to_effects, residual = structure.uncentre @ evaluation.priors(), evaluation.variances.residual
    prior_variances = np.einsum("fab,ab->af", to_effects, structure.uncentre)
    # The columns after ln DV's hold what is not known of hidden levels.
    columns = np.eye(evaluation.sums.tiles.shape[2])
    right = np.vstack([weights @ columns[: len(weights)], columns[pool.sums.varying], columns[len(weights) :]])
    by_slot, site_effects = np.empty((2, size, layout.slots)), evaluation.site_effects

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, TILES_FOR_A_THREAD):
            span = range(first, min(first + TILES_FOR_A_THREAD, stop))
            found, fresh = (
                evaluation.combined(to_effects, right, site_effects, span),
                layout.fresh[first : span.stop] * 1,
            )
            own = found[:, 1 : 1 + size].reshape(size, size, -1, WIDTH)
            left = prior_variances[:, fresh, None] - np.einsum("abti,tab->ati", own, to_effects[fresh])
            variances = residual * left.reshape(size, -1) + np.square(found[:, 1 + size :]).sum(axis=1)
            by_slot[..., first * WIDTH : span.stop * WIDTH] = found[:, 0], np.sqrt(np.maximum(variances, 0))

    in_threads(fill, len(layout.site), least=TILES_FOR_A_THREAD)
    means, sds = by_slot.take(layout.slot, axis=2)
    if pool.titration:
        means[0] -= weights[-2] * pool.titration.excess
    unmeasured = np.flatnonzero(layout.slot < 0)
    means[:, unmeasured], sds[:, unmeasured] = 0.0, prior_sds[:, None]
    names = model.random.patient.names
    chosen, present = [model.effects.index(name) for name in names], pool.rows_by_patient > 0
    if names != model.effects:
        means, sds = means[chosen], sds[chosen]
    if present.all():
        return Individuals(data.ids, names, means.T, sds.T)
    ids = [data.ids[patient] for patient in np.flatnonzero(present).tolist()]
    return Individuals(ids, names, means.T[present], sds.T[present])
