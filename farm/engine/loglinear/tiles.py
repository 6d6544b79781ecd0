"""Kernels over each patient's sums Z'W, where W holds the terms and ln DV, and Z the terms with a patient effect.

The sums have the shape (effects, columns, tiles, WIDTH). A tile holds patients of one site who all began afresh or
all did not, and is padded with zeros, which add nothing. So every inner loop is one of fixed length over patients.
"""

import math
from typing import cast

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


@kernel
def add_by_slot(left: Floats, right: Floats, slots: Integers, sums: Floats) -> None:
    for row in range(len(slots)):
        sums[np.uint64(slots[row])] += left[row] * right[row]


@vectorised
def gram(matrix: Floats, start: int, stop: int) -> Floats:
    """The products of the matrix's rows with each other, over some of its columns."""
    size = len(matrix)
    products = np.zeros((size, size))
    for first in range(start, stop, 2048):
        last = min(first + 2048, stop)
        for j in range(size):
            for k in range(j + 1):
                total = 0.0
                for row in range(np.uint64(first), np.uint64(last)):
                    total += matrix[j, row] * matrix[k, row]
                products[j, k] += total
                products[k, j] = products[j, k]
    return products


@vectorised
def absorb(
    sums: Floats,
    varying: Integers,
    factor: Floats,
    fresh: Flags,
    weighted: Floats,
    by_tile: Floats,
    start: int,
    stop: int,
) -> tuple[Floats, float]:
    """Integrate out the patient effects, whose covariance over the residual's is factor' factor.

    Each row of `factor` is one Sherman-Morrison update, and the last applies only to those who began afresh.
    Writes Z'V^-1 W to `weighted` and its sum over each tile to `by_tile`. Gives W'W - W'V^-1 W and ln det V.
    """
    effects, columns = sums.shape[:2]
    own, along, gain = np.empty((effects, columns, WIDTH)), np.empty((columns, WIDTH)), np.empty((columns, WIDTH))
    pivot, explained, log_det = np.empty(WIDTH), np.zeros((columns, columns)), 0.0
    for tile in range(np.uint64(start), np.uint64(stop)):
        for a in range(effects):
            for j in range(columns):
                for i in range(WIDTH):
                    own[a, j, i] = sums[a, j, tile, i]
        for step in range(len(factor) if fresh[tile] else len(factor) - 1):
            log_det += _project(own, varying, factor[step], along, pivot)
            _update(own, varying, along, pivot, gain, explained)
        for a in range(effects):
            for j in range(columns):
                total = 0.0
                for i in range(WIDTH):
                    weighted[a, j, tile, i] = own[a, j, i]
                    total += own[a, j, i]
                by_tile[tile, a, j] = total
    return explained, log_det


@vectorised
def _project(own: Floats, varying: Integers, direction: Floats, along: Floats, pivot: Floats) -> float:
    """along = l'Z'V^-1 W and pivot = 1 / (1 + l'Z'V^-1 Z l), for the direction l. Gives the rise in ln det V."""
    along[:] = 0.0
    pivot[:] = 1.0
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
    for first in range(0, WIDTH, 16):
        product = 1.0
        for i in range(16):
            product *= pivot[np.uint64(first + i)]
        log_det += math.log(product)
    for i in range(WIDTH):
        pivot[i] = 1 / pivot[i]
    return log_det


@vectorised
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


@vectorised
def spread(weighted: Floats, moments: Floats, by_site: Floats, sites: Integers, start: int, stop: int) -> Floats:
    """The sum over patients of F Q F', for F = Z'V^-1 W.

    Q is `moments`, with the site's row of `by_site` added to its first row and to its first column.
    """
    effects, columns = weighted.shape[:2]
    mixed, sums = np.empty(WIDTH), np.zeros((effects, effects))
    for tile in range(np.uint64(start), np.uint64(stop)):
        site = sites[tile]
        for a in range(effects):
            for j in range(columns):
                mixed[:] = 0.0
                # Half of Q, by its lower triangle: the transpose is added at the end.
                for k in range(j + 1):
                    weight = (moments[j, k] / 2 if k == j else moments[j, k]) + (by_site[site, j] if k == 0 else 0.0)
                    for i in range(WIDTH):
                        mixed[i] += weight * weighted[a, k, tile, i]
                for b in range(effects):
                    total = 0.0
                    for i in range(WIDTH):
                        total += mixed[i] * weighted[b, j, tile, i]
                    sums[a, b] += total
                    sums[b, a] += total
    return sums
