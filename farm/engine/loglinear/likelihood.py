"""-2 ln L of the linear mixed model and its gradient, from the pool's sums.

With V the covariance of the levels over the residual's, patients are integrated out tile by tile, then each site by one
more rank-one update, then the fixed effects (Henderson's equations, by blocks).
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from farm.engine.compiled import in_threads
from farm.engine.loglinear import tiles
from farm.engine.loglinear.coefficients import Coefficients, Solved
from farm.engine.loglinear.pool import Sums
from farm.engine.values import Floats

TILES_FOR_A_THREAD = 100
PASSES_KEPT = 8


@dataclass(frozen=True)
class Variances:
    """All but `residual` are over the residual variance, and are of the centred terms.

    The patient effects have the covariance factor factor'. Who began afresh has `fresh` more on the intercept.
    """

    factor: Floats
    site: float
    residual: float
    fresh: float = 0.0

    def patient(self, fresh: bool) -> Floats:
        covariance: Floats = self.factor @ self.factor.T
        covariance[0, 0] += self.fresh * fresh
        return covariance


@dataclass(frozen=True)
class Sites:
    """After the sites are integrated out: W'V^-1 W, each site's 1'V^-1 W, and its variance over the residual's."""

    information: Floats
    totals: Floats
    variances: Floats
    log_det: float


@dataclass(frozen=True)
class Gradient:
    """By the fields of Variances: the patient covariance, the site variance and ln residual."""

    patient: Floats
    site: float
    log_residual: float


def integrate_sites(information: Floats, totals: Floats, variance: float) -> Sites:
    """From W'V^-1 W and each site's 1'V^-1 W, for a V without sites."""
    pivots = 1 + variance * totals[:, 0]
    after = totals / pivots[:, None]
    explained = variance * np.einsum("sj,sk->jk", after, totals)
    return Sites(information - explained, after, variance / pivots, float(np.log(pivots).sum()))


def by_site(sums: Sums, by_tile: Floats) -> Floats:
    totals = np.zeros((sums.layout.sites, by_tile.shape[1]))
    np.add.at(totals, sums.layout.site, by_tile)
    return totals


def _absorb(sums: Sums, patients: tiles.Patients) -> list[Any]:
    """Remembered, since a step in the site or residual variance alone needs no pass over the patients."""
    key, count = patients.factor.tobytes(), len(sums.tiles)
    if key not in sums.passes:
        if len(sums.passes) >= PASSES_KEPT:
            del sums.passes[next(iter(sums.passes))]
        parts = in_threads(
            lambda *span: tiles.absorb(patients, sums.layout.sites, *span), count, least=TILES_FOR_A_THREAD
        )
        sums.passes[key] = [reduce(add, part) for part in zip(*parts, strict=True)]
    return sums.passes[key]


class Evaluation:
    """The model at given variances. F stands for a patient's Z'V^-1 W, for a V without sites."""

    def __init__(self, sums: Sums, fixed: Coefficients, variances: Variances, restricted: bool) -> None:
        self.sums, self.variances, self.restricted = sums, variances, restricted
        layout, columns = sums.layout, len(sums.gram)
        factor = np.zeros((variances.factor.shape[1] + 1, len(sums.varying)))
        factor[:-1], factor[-1, 0] = variances.factor.T, np.sqrt(variances.fresh)
        self._patients = tiles.Patients(sums.tiles, sums.varying, factor, layout.site, layout.fresh)
        explained, self.patient_log_det, totals, self._products, self._site_products = _absorb(sums, self._patients)
        self._own = totals.sum(axis=0)[:, sums.varying]
        self.sites = integrate_sites(sums.gram - explained[:columns, :columns], totals[:, 0, :columns], variances.site)
        self.solved: Solved = fixed.solve(self.sites.information / variances.residual)
        weights = self.solved.weights
        self.squares = float(weights @ self.sites.information @ weights - explained.diagonal()[columns:].sum())

    @property
    def site_effects(self) -> Floats:
        effects: Floats = self.variances.site * self.sites.totals @ self.solved.weights
        return effects

    @property
    def minus2ll(self) -> float:
        residual = self.variances.residual
        value = self.sums.count * np.log(2 * np.pi * residual) + self.squares / residual
        value += self.patient_log_det + self.sites.log_det
        return float(value + self.restricted * (self.solved.log_volume + self.solved.penalty))

    @property
    def objective(self) -> float:
        """Under ML the priors of fixed effects are a penalty, and no part of the likelihood."""
        return self.minus2ll + (not self.restricted) * self.solved.penalty

    def gradient(self) -> Gradient:
        """For each level of effects, tr(Z'V^-1 Z) less the expected square of Z'V^-1 W c."""
        sites, residual = self.sites, self.variances.residual
        uncertainty = self.restricted * self.solved.covariance
        moments = (np.outer(self.solved.weights, self.solved.weights) + uncertainty) / residual
        pulls = np.einsum("sj,jk->sk", sites.totals, moments)
        site_squares = np.einsum("sj,sj->s", pulls, sites.totals)
        shifts = -self.variances.site * pulls
        shifts[:, 0] += (self.variances.site**2 * site_squares + sites.variances) / 2
        return Gradient(
            patient=self._own - self._spread(moments, shifts),
            site=float((sites.totals[:, 0] - site_squares).sum()),
            log_residual=float(self.sums.count - (self.squares + (uncertainty * sites.information).sum()) / residual),
        )

    def priors(self) -> Floats:
        """The patient covariance of those who arrived on a dose, and of those who began afresh."""
        return np.stack([self.variances.patient(fresh=False), self.variances.patient(fresh=True)])

    def combined(self, left: Floats, right: Floats, site_effects: Floats, span: range | None = None) -> Floats:
        """left F right' by slot, for some tiles or all. `left` is one matrix, or two as in `priors`.

        The first row of `right` is weights, from whose residuals the site effects are taken.
        """
        span = span or range(len(self.sums.tiles))
        left = left + np.zeros((2, 1, 1))
        wide, out = (
            np.zeros((len(right), self.sums.tiles.shape[2])),
            np.empty((left.shape[1], len(right), len(span), tiles.WIDTH)),
        )
        wide[:, : right.shape[1]] = right
        tiles.combine(self._patients, np.ascontiguousarray(left), wide, site_effects, out, span.start)
        return out.reshape(*out.shape[:2], -1)

    def _spread(self, moments: Floats, shifts: Floats) -> Floats:
        """The sum of F Q F', where Q is `moments` with the site's `shifts` added to its first row and column."""
        known = len(moments)
        whole = np.eye(self._products.shape[1]) / self.variances.residual
        whole[:known, :known] = moments
        half = np.einsum("sabk,sk->ab", self._site_products[..., :known], shifts)
        spread: Floats = np.einsum("ajbk,jk->ab", self._products, whole) + half + half.T
        return spread
