"""Each patient's posterior in a fit: the mean and SD of the effects, given the fixed and site effects."""

import numpy as np

from farm.engine.dataset import Dataset
from farm.engine.loglinear.likelihood import Evaluation
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.pool import Pool
from farm.engine.loglinear.structure import Structure
from farm.engine.results import Individuals
from farm.engine.values import Floats


def individuals(
    model: LogLinear, data: Dataset, pool: Pool, evaluation: Evaluation, structure: Structure, prior_sds: Floats
) -> Individuals:
    """A patient without a level has the population's distribution."""
    weights, slot, size = evaluation.solved.weights, pool.sums.layout.slot, len(model.effects)
    to_effects = structure.uncentre @ evaluation.covariance_by_tile()
    means = np.einsum("tab,bti->ati", to_effects, evaluation.pulls(weights, evaluation.site_effects))
    squares = structure.uncentre[:, :, None] * structure.uncentre[:, None]
    variances = np.einsum("kab,abti->kti", evaluation.variances.residual * squares, evaluation.patient_covariance())
    # The columns after ln DV's hold what is not known of hidden levels.
    for column in range(len(weights), evaluation.weighted.shape[1]):
        variances += np.einsum("tab,bti->ati", to_effects, evaluation.weighted[:, column]) ** 2
    means, sds = (values.reshape(size, -1).take(slot, axis=1) for values in (means, np.sqrt(np.maximum(variances, 0))))
    if pool.titration:
        means[0] -= weights[-2] * pool.titration.excess
    means[:, slot < 0], sds[:, slot < 0] = 0.0, prior_sds[:, None]
    names = model.random.patient.names
    chosen, present = [model.effects.index(name) for name in names], pool.rows_by_patient > 0
    if present.all():
        return Individuals(data.ids, names, means[chosen].T, sds[chosen].T)
    ids = [data.ids[patient] for patient in np.flatnonzero(present).tolist()]
    return Individuals(ids, names, means[chosen].T[present], sds[chosen].T[present])
