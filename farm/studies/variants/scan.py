"""Refits the random-intercept model by ML for many variants at once.

With the patient variance at r times the residual's, a patient with n levels has the weight n / (1 + n r), and a variant
needs only weighted products with the patients' means. These are taken at fixed values of r, by one matrix product for
all variants. The profile likelihood is smooth in r, so a Chebyshev series through those values gives each optimum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse
from scipy.special import chdtrc, ndtr

from farm.engine.values import Flags, Floats
from farm.studies.variants.levels import Levels

NODES = chebyshev.chebpts1(20)
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
GRID = np.linspace(-1, 1, 101)
# The share of a variant's sum of squares that the model's terms must leave unexplained.
INDEPENDENT = 1e-8


@dataclass(frozen=True)
class Results:
    """By variant. The effect is of one copy on ln DV. The last two p-values are one-sided, for a fall."""

    testable: Flags
    effect: Floats
    se: Floats
    statistic: Floats
    patient_variance: Floats
    residual_variance: Floats
    p_patient: Floats
    p_residual: Floats

    @property
    def p(self) -> Floats:
        return np.asarray(chdtrc(1, self.statistic))


class Node:
    """The model without a variant, at one ratio of the variances. P is the precision of the patients' means."""

    def __init__(self, levels: Levels, ratio: float) -> None:
        self.site, free = levels.site, levels.means.shape[1] - 2
        self.weights = levels.counts / (1 + levels.counts * ratio)
        pivots = 1 + levels.site_ratio * np.bincount(self.site, self.weights)
        self.shrink = levels.site_ratio / pivots
        self.by_site: Any = sparse.csr_array((self.weights, (self.site, np.arange(len(self.site)))))
        self.log_det = float(np.log1p(levels.counts * ratio).sum() + np.log(pivots).sum())
        means = levels.means
        gram = levels.within + means.T @ (self.weights[:, None] * self.less_sites(means))
        whiten = np.linalg.inv(np.linalg.cholesky(gram[:free, :free])).T
        explained = whiten.T @ gram[:free, free:]
        self.squares = float(gram[-1, -1] - explained[:, 1] @ explained[:, 1])
        # The terms, orthonormal under the model; then what they leave of the dose's term and of the outcome.
        terms = means[:, :free] @ whiten
        self.left = self.less_sites(np.column_stack([terms, means[:, free:] - terms @ explained]))
        self.basis = self.weights[:, None] * self.left

    def less_sites(self, columns: Floats) -> Floats:
        return np.asarray(columns - (self.shrink[:, None] * (self.by_site @ columns))[self.site])


class Scan:
    def __init__(self, levels: Levels) -> None:
        self.levels, self.count = levels, float(levels.counts.sum())
        self.reach = self._reach()
        self.nodes = nodes = [Node(levels, ratio) for ratio in self._ratio(NODES).tolist()]
        self.basis = np.hstack([node.basis for node in nodes])
        self.weights = np.column_stack([node.weights for node in nodes])
        self.by_site: Any = sparse.vstack([node.by_site * np.sqrt(node.shrink)[:, None] for node in nodes]).tocsr()
        self.squares, self.log_dets = np.array([(node.squares, node.log_det) for node in nodes]).T
        place, deviance = _minima(self._deviance(self.squares[None]))
        self.minus2ll, ratio = float(deviance[0]), float(self._ratio(place)[0])
        self.null = Node(levels, ratio)
        self.residual_variance = self.null.squares / self.count
        self.patient_variance = ratio * self.residual_variance
        self.influence = self._influence()

    def test(self, dosages: Floats) -> Results:
        """`dosages` has a row for each variant and a column for each patient, with no gaps."""
        products = (dosages @ self.basis).reshape(len(dosages), len(NODES), self.null.basis.shape[1])
        whole = np.square(dosages) @ self.weights
        own = whole - np.square(products[..., :-2]).sum(axis=2)
        if self.levels.site_ratio:
            own -= np.square(self.by_site @ dosages.T).reshape(len(NODES), -1, len(dosages)).sum(axis=1).T
        testable = (own > INDEPENDENT * whole).all(axis=1)
        own[~testable] = np.inf
        squares = np.maximum(self.squares - products[..., -1] ** 2 / own, 1e-12 * self.squares)
        place, deviance = _minima(self._deviance(squares))
        at = chebyshev.chebvander(place, len(NODES) - 1) @ TO_SERIES
        effect, on_dose, inverse, log_squares = (
            np.einsum("vn,vn->v", at, values)
            for values in (products[..., -1] / own, products[..., -2] / own, 1 / own, np.log(squares))
        )
        residual = np.exp(log_squares) / self.count
        known = np.where(testable, residual * inverse, 1.0)
        variance = known + (on_dose * self.levels.dose_error) ** 2
        statistic = np.maximum(self.minus2ll - deviance, 0) * known / variance
        patient = self._ratio(place) * residual
        return Results(testable, effect, np.sqrt(variance), statistic, patient, residual, *self._falls(dosages))

    def _falls(self, dosages: Floats) -> Floats:
        """Paired by patient: to first order, a variance falls by a weighted sum of the falls in squared residuals."""
        null = self.null
        products = dosages @ null.basis
        left = null.less_sites(dosages.T).T if self.levels.site_ratio else dosages
        left = left - products[:, :-2] @ null.left[:, :-2].T
        left *= (products[:, -1] / np.maximum((left * dosages) @ null.weights, 1e-12))[:, None]
        falls = left * (2 * null.left[:, -1] - left)
        total = falls @ self.influence
        spread = np.square(falls, out=falls) @ self.influence**2 - total**2 / len(null.weights)
        return np.where(spread > 0, ndtr(-total / np.sqrt(np.maximum(spread, 1e-300))), 1.0).T

    def _influence(self) -> Floats:
        """Of each patient's squared mean residual on the two variances: the scores times the inverse information."""
        counts = self.levels.counts
        slopes = self.null.weights[:, None] * np.column_stack([np.ones(len(counts)), 1 / counts])
        information = slopes.T @ slopes + np.diag([0, self.count - len(counts)])
        influence: Floats = self.null.weights[:, None] * slopes @ np.linalg.inv(information)
        # Where every patient has as many levels, the means say nothing of the residual variance.
        influence[:, 1] *= np.ptp(counts) > 0
        return influence

    def _ratio(self, place: Floats) -> Floats:
        return np.asarray(np.expm1(self.reach * (place + 1) / 2) / self.levels.counts.max())

    def _deviance(self, squares: Floats) -> Floats:
        return np.asarray(self.count * (np.log(2 * np.pi * squares / self.count) + 1) + self.log_dets)

    def _reach(self) -> float:
        """ln(1 + n r) at the end of the range: well past the optimum without a variant, which one can only lower."""
        steps = np.arange(0.0, 22.0, 0.5)
        nodes = [Node(self.levels, np.expm1(step) / self.levels.counts.max()) for step in steps]
        return float(steps[np.argmin([self.count * np.log(node.squares) + node.log_det for node in nodes])]) + 1.5


def _minima(values: Floats) -> tuple[Floats, Floats]:
    """The place and height of the lowest point of each row's series: from a grid, by Newton's method."""
    series = TO_SERIES @ values.T
    place = GRID[(chebyshev.chebvander(GRID, len(NODES) - 1) @ series).argmin(axis=0)]
    first, second, width = chebyshev.chebder(series), chebyshev.chebder(series, 2), GRID[1] - GRID[0]
    for _ in range(3):
        slope, curvature = (chebyshev.chebval(place, one, tensor=False) for one in (first, second))
        place = np.clip(place - np.clip(slope / np.maximum(curvature, 1e-9), -width, width), -1, 1)
    return place, chebyshev.chebval(place, series, tensor=False)
