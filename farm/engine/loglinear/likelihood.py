"""-2 ln L of the linear mixed model and its gradient, from the pool's sums.

With V the covariance of the levels over the residual's, patients are integrated out tile by tile, then each site by one
more rank-one update, then the fixed effects (Henderson's equations, by blocks).
"""

from dataclasses import dataclass

import numpy as np

from farm.engine.compiled import in_threads
from farm.engine.loglinear import tiles
from farm.engine.loglinear.coefficients import Coefficients, Solved
from farm.engine.loglinear.pool import Sums
from farm.engine.values import Floats

TILES_FOR_A_THREAD = 100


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


class Evaluation:
    """The model at given variances. `weighted`, of the shape of the sums, is overwritten with Z'V^-1 W."""

    def __init__(self, sums: Sums, fixed: Coefficients, variances: Variances, restricted: bool, weighted: Floats):
        self.sums, self.variances, self.restricted, self.weighted = sums, variances, restricted, weighted
        columns = len(sums.gram)
        explained, self.patient_log_det, by_tile = self._absorb_patients()
        self._own = by_tile.sum(axis=0)[:, sums.varying]
        totals = by_site(sums, by_tile[:, 0, :columns])
        self.sites = integrate_sites(sums.gram - explained[:columns, :columns], totals, variances.site)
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

    def pulls(self, weights: Floats, site_effects: Floats) -> Floats:
        """Z'V^-1 (W c - site) by slot, for a V without sites. The patient covariance takes it to their effects."""
        pulls: Floats = np.einsum("ajti,j->ati", self.weighted[:, : len(weights)], weights)
        pulls -= self.weighted[:, 0] * site_effects[self.sums.layout.site, None]
        return pulls

    def covariance_by_tile(self) -> Floats:
        fresh = self.sums.layout.fresh[:, None, None]
        return np.where(fresh, self.variances.patient(fresh=True), self.variances.patient(fresh=False))

    def patient_covariance(self) -> Floats:
        """G - G Z'V^-1 Z G by slot: of the patient effects given every level, over the residual variance."""
        prior = self.covariance_by_tile()
        half = np.einsum("tac,cdti->adti", prior, self.weighted[:, self.sums.varying])
        covariance: Floats = prior.transpose(1, 2, 0)[..., None] - np.einsum("adti,tdb->abti", half, prior)
        return covariance

    def _absorb_patients(self) -> tuple[Floats, float, Floats]:
        sums, layout = self.sums, self.sums.layout
        factor = np.zeros((self.variances.factor.shape[1] + 1, len(sums.varying)))
        factor[:-1], factor[-1, 0] = self.variances.factor.T, np.sqrt(self.variances.fresh)
        by_tile = np.empty((len(layout.site), *sums.by_patient.shape[:2]))
        inputs = (sums.by_patient, sums.varying, factor, layout.fresh, self.weighted, by_tile)
        parts = in_threads(lambda *span: tiles.absorb(*inputs, *span), len(layout.site), least=TILES_FOR_A_THREAD)
        return np.sum([part[0] for part in parts], axis=0), sum(part[1] for part in parts), by_tile

    def _spread(self, moments: Floats, shifts: Floats) -> Floats:
        columns, known, sites = self.weighted.shape[1], len(moments), self.sums.layout.site
        all_moments, all_shifts = np.eye(columns) / self.variances.residual, np.zeros((len(shifts), columns))
        all_moments[:known, :known], all_shifts[:, :known] = moments, shifts
        inputs = (self.weighted, all_moments, all_shifts, sites)
        parts = in_threads(lambda *span: tiles.spread(*inputs, *span), len(sites), least=TILES_FOR_A_THREAD)
        total: Floats = sum(parts[1:], parts[0])
        return total
