"""Kernels over each patient's sums Z'W, where W holds the terms and ln DV, and Z the terms with a patient effect.

The sums have the shape (tiles, effects, columns, WIDTH). A tile holds patients of one site who all began afresh or
all did not, and is padded with zeros, which add nothing. So every inner loop is one of fixed length over patients.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from farm.engine.compiled import Function, kernel
from farm.engine.values import Flags, Floats, Integers

WIDTH = 128
# Sums may be reordered, which lets loops be vectorised. NaN and infinity keep their meaning.
REORDERED = {"reassoc", "contract", "nsz", "arcp"}


def vectorised(function: Function) -> Function:
    return cast(Function, kernel(function, fastmath=REORDERED))


def inlined(function: Function) -> Function:
    return cast(Function, kernel(function, fastmath=REORDERED, inline="always"))


@vectorised
def add_rows(block: Floats, count: int, varying: Integers, slots: Integers, sums: Floats, gram: Floats) -> None:
    """Add the first `count` columns of a block of W' to W'W and to `sums`, which is by slot until `turn`."""
    size = len(block)
    for first in range(0, count, 1024):
        last = min(first + 1024, count)
        for j in range(size):
            for k in range(j + 1):
                total = 0.0
                for row in range(np.uint64(first), np.uint64(last)):
                    total += block[j, row] * block[k, row]
                gram[j, k] += total
                gram[k, j] = gram[j, k]
        for a in range(len(varying)):
            column = varying[a]
            # Two columns at a time, which halves the wait for a patient's previous sum.
            for j in range(0, size, 2):
                k, counts = min(j + 1, size - 1), 1.0 if j + 1 < size else 0.0
                for row in range(np.uint64(first), np.uint64(last)):
                    slot, term = np.uint64(slots[row]), block[column, row]
                    sums[slot, a, j] += term * block[j, row]
                    sums[slot, a, k] += counts * term * block[k, row]


@kernel
def turn(tiles: Floats) -> None:
    """Transpose each row, as a matrix of WIDTH rows, in place: a large new array would cost more than the work."""
    size = tiles.shape[1] // WIDTH
    old = np.empty(tiles.shape[1])
    for tile in range(len(tiles)):
        for place in range(len(old)):
            old[place] = tiles[tile, place]
        for j in range(size):
            for i in range(WIDTH):
                tiles[tile, np.uint64(j * WIDTH + i)] = old[np.uint64(i * size + j)]


class Patients(NamedTuple):
    """The patient effects have the covariance factor' factor, over the residual's. `site` and `fresh` are by tile.

    The factor's last row applies only to those who began afresh.
    """

    sums: Floats
    varying: Integers
    factor: Floats
    site: Integers
    fresh: Flags


@vectorised
def absorb(patients: Patients, sites: int, start: int, stop: int) -> tuple[Floats, float, Floats, Floats, Floats]:
    """Integrate out the patient effects. With F = Z'V^-1 W for each patient, gives:

    W'W - W'V^-1 W; ln det V; the sum of F by site; the sum of F[a, j] F[b, k]; and that for j = 0, by site.
    """
    effects, columns = patients.sums.shape[1:3]
    own, work, explained = _scratch(patients)
    totals, log_det = np.zeros((sites, effects, columns)), 0.0
    products, by_site = np.zeros((effects, columns, effects, columns)), np.zeros((sites, effects, effects, columns))
    for tile in range(start, stop):
        site = patients.site[tile]
        log_det += _condition(patients, tile, own, work, explained)
        for b in range(effects):
            for k in range(columns):
                total = 0.0
                for i in range(WIDTH):
                    total += own[b, k, i]
                totals[site, b, k] += total
                for j in range(k + 1):
                    for a in range(effects):
                        total = 0.0
                        for i in range(WIDTH):
                            total += own[a, j, i] * own[b, k, i]
                        products[a, j, b, k] += total
                        if j < k:
                            products[b, k, a, j] += total
                        if j == 0:
                            by_site[site, a, b, k] += total
    return explained, log_det, totals, products, by_site


@vectorised
def combine(patients: Patients, left: Floats, right: Floats, shifts: Floats, out: Floats, start: int) -> None:
    """out[a, b, t] = left[fresh, a] F right[b] for the tiles from `start`, less the site's shift in right[0, 0]."""
    own, work, explained = _scratch(patients)
    for place in range(out.shape[2]):
        tile = start + place
        _condition(patients, tile, own, work, explained)
        for a in range(out.shape[0]):
            for b in range(out.shape[1]):
                for i in range(WIDTH):
                    out[a, b, place, i] = 0.0
                for c in range(own.shape[0]):
                    for j in range(own.shape[1]):
                        weight = right[b, j] - (shifts[patients.site[tile]] if b == 0 and j == 0 else 0.0)
                        weight *= left[int(patients.fresh[tile]), a, c]
                        for i in range(WIDTH if weight else 0):
                            out[a, b, place, i] += weight * own[c, j, i]


@kernel
def _scratch(patients: Patients) -> tuple[Floats, tuple[Floats, Floats, Floats], Floats]:
    effects, columns = patients.sums.shape[1:3]
    work = np.empty((columns, WIDTH)), np.empty(WIDTH), np.empty((columns, WIDTH))
    return np.empty((effects, columns, WIDTH)), work, np.zeros((columns, columns))


@vectorised
def _condition(
    patients: Patients, tile: int, own: Floats, work: tuple[Floats, Floats, Floats], explained: Floats
) -> float:
    """Write a tile's F to `own`, by a Sherman-Morrison update for each row of the factor. Gives its ln det V."""
    (sums, varying, factor, _, fresh), (along, pivot, gain), log_det = patients, work, 0.0
    for a in range(own.shape[0]):
        for j in range(own.shape[1]):
            for i in range(WIDTH):
                own[a, j, i] = sums[tile, a, j, i]
    for step in range(len(factor) if fresh[tile] else len(factor) - 1):
        log_det += _project(own, varying, factor[step], along, pivot)
        _update(own, varying, along, pivot, gain, explained)
    return log_det


@inlined
def _project(own: Floats, varying: Integers, direction: Floats, along: Floats, pivot: Floats) -> float:
    """along = l'Z'V^-1 W and pivot = 1 / (1 + l'Z'V^-1 Z l), for the direction l. Gives the rise in ln det V."""
    for j in range(len(along)):
        for i in range(WIDTH):
            along[j, i] = 0.0
    for i in range(WIDTH):
        pivot[i] = 1.0
    for a in range(len(direction)):
        weight = direction[a]
        for j in range(len(along)):
            for i in range(WIDTH):
                along[j, i] += weight * own[a, j, i]
    for a in range(len(direction)):
        weight, column = direction[a], varying[a]
        for i in range(WIDTH):
            pivot[i] += weight * along[column, i]
    log_det = 0.0
    for part in range(WIDTH // 16):
        product = 1.0
        for i in range(16):
            product *= pivot[np.uint64(16 * part + i)]
        log_det += math.log(product)
    for i in range(WIDTH):
        pivot[i] = 1 / pivot[i]
    return log_det


@inlined
def _update(own: Floats, varying: Integers, along: Floats, pivot: Floats, gain: Floats, explained: Floats) -> None:
    for j in range(len(along)):
        for i in range(WIDTH):
            gain[j, i] = along[j, i] * pivot[i]
        for k in range(j + 1):
            total = 0.0
            for i in range(WIDTH):
                total += gain[j, i] * along[k, i]
            explained[j, k] += total
            explained[k, j] = explained[j, k]
        for a in range(len(varying)):
            column = varying[a]
            for i in range(WIDTH):
                own[a, j, i] -= along[column, i] * gain[j, i]
