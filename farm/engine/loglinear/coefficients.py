"""The fixed effects: which are held, which have priors, and their best values for given variances.

They are handled as weights c on the pool's centred columns, such that W c is the residual.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from farm.engine.loglinear.model import INTERCEPT
from farm.engine.model import Fixed, in_class
from farm.engine.values import Floats


@dataclass(frozen=True)
class Solved:
    """`log_volume` is what integrating over the fixed effects adds to -2 ln L, as REML does."""

    weights: Floats
    covariance: Floats
    penalty: float
    log_volume: float


@dataclass(frozen=True)
class Coefficients:
    """The weights are offset + basis x, for any x. `to_values` takes weights to the model's own coefficients.

    `prior` has a row for each prior, which takes weights to its z score.
    """

    free: list[str]
    with_prior: list[str]
    offset: Floats
    basis: Floats
    to_values: Floats
    prior: Floats
    prior_constant: float

    def solve(self, information: Floats) -> Solved:
        """Minimise c' information c and the priors' squared z scores."""
        whole = information + self.prior.T @ self.prior
        root = np.linalg.cholesky(self.basis.T @ whole @ self.basis)
        scale = root.diagonal()
        half = np.linalg.solve(root / scale[:, None], self.basis.T / scale[:, None])
        covariance = half.T @ half
        weights = self.offset - half.T @ (half @ (whole @ self.offset))
        log_volume = 2 * np.log(scale).sum() - len(self.free) * np.log(2 * np.pi) + self.prior_constant
        return Solved(weights, covariance, float(np.square(self.prior @ weights).sum()), float(log_volume))

    def slopes(self, information: Floats, weights: Floats) -> Floats:
        """Half the derivative of what `solve` minimises, by each of the model's own coefficients."""
        pull = information @ weights + self.prior.T @ (self.prior @ weights)
        slopes: Floats = -pull[:-1]
        slopes[1:] -= self.to_values[0, 1:-1] * pull[0]
        return slopes


def coefficients(names: Sequence[str], centres: Floats, fixed: Mapping[str, Fixed]) -> Coefficients:
    held = {name: in_class(given.value, 0) for name, given in fixed.items() if given.hold}
    free = [name for name in names if name not in held]
    identity = np.eye(len(names) + 1)
    to_values = -identity[:-1]
    to_values[0, 1:] = centres[1:]
    offset = np.array([*(-held.get(name, 0.0) for name in names), 1.0])
    basis = -identity[:, [names.index(name) for name in free]]
    if INTERCEPT in held:
        offset[0] += centres @ offset
        basis[0] = centres @ basis
    sds = {name: sd for name in free if name in fixed and (sd := fixed[name].prior_sd)}
    prior = [(to_values[names.index(name)] - in_class(fixed[name].value, 0) * identity[-1]) / sds[name] for name in sds]
    constant = sum(np.log(2 * np.pi * sd**2) for sd in sds.values())
    return Coefficients(free, list(sds), offset, basis, to_values, np.reshape(prior, (-1, len(identity))), constant)
