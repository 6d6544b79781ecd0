"""Each patient's likelihood by adaptive Gauss-Hermite quadrature, and its exact gradient. One node is Laplace's.

The effects are `loadings` z, with z standard normal, and f(z) is the log density of a patient's outcomes and of z.
A `case` is (outcomes, slots, loadings, multiplied, sigma), where a sigma of 0 marks a yes/no outcome.
A `score` holds the derivatives of f: by z, then by the loadings, by sigma, and by each row's four slots.
"""

from math import exp, log, log1p, pi, sqrt
from typing import Any

import numpy as np

from farm.engine.compiled import kernel
from farm.engine.values import Floats, Integers

# For differences of exact first derivatives: in z, and in posterior standard deviations.
CURVATURE_STEP = 1e-4
STENCIL_STEP = 2e-3
# Of the prior's. Where two peaks merge the curvature vanishes, and nodes must not fly apart.
LEAST_CURVATURE = 0.1


@kernel
def _effect(loadings: Floats, slot: int, z: Floats, multiplied: bool) -> tuple[float, float]:
    """As a factor and a shift."""
    effect = 0.0
    for axis in range(len(z)):
        effect += loadings[slot, axis] * z[axis]
    return (exp(effect), 0.0) if multiplied and effect != 0 else (1.0, effect)


@kernel
def _density(case: Any, z: Floats, score: Floats) -> float:
    outcome, slots, loadings, multiplied, sigma = case
    size = len(z)
    _, ratio_shift = _effect(loadings, 0, z, multiplied[0])
    gamma_factor, _ = _effect(loadings, 1, z, multiplied[1])
    base_factor, base_shift = _effect(loadings, 2, z, multiplied[2])
    rise_factor, rise_shift = _effect(loadings, 3, z, multiplied[3])
    value = by_ratio = by_gamma = by_base = by_rise = by_sigma = 0.0
    for row in range(len(outcome)):
        ratio, gamma = slots[row, 0] + ratio_shift, slots[row, 1] * gamma_factor
        base, rise = slots[row, 2] * base_factor + base_shift, slots[row, 3] * rise_factor + rise_shift
        position = gamma * ratio + (base if sigma == 0 else 0.0)
        tail = exp(-abs(position))
        share = (1.0 if position > 0 else tail) / (1 + tail)
        if sigma == 0:
            value += outcome[row] * position - max(position, 0.0) - log1p(tail)
            pull = slope = outcome[row] - share
        else:
            error = (outcome[row] - base - rise * share) / sigma
            value -= error * error / 2
            by_sigma += (error * error - 1) / sigma
            pull = error / sigma
            slope = pull * rise * share * (1 - share)
        at = 5 * size + 1 + 4 * row
        score[at], score[at + 1] = slope * gamma, slope * ratio * gamma_factor
        score[at + 2], score[at + 3] = pull * base_factor, pull * share * rise_factor
        by_ratio += slope * gamma
        by_gamma += slope * ratio * gamma
        by_base += pull * (base if multiplied[2] else 1.0)
        by_rise += pull * share * (rise if multiplied[3] else 1.0)
    score[5 * size] = by_sigma
    by_effect = (by_ratio, by_gamma, by_base, by_rise)
    for axis in range(size):
        value -= z[axis] * z[axis] / 2
        score[axis] = -z[axis]
        for slot in range(4):
            score[axis] += by_effect[slot] * loadings[slot, axis]
            score[size + slot * size + axis] = by_effect[slot] * z[axis]
    return value


@kernel
def _move(mode: Floats, root: Floats, direction: Floats, length: float, z: Floats) -> None:
    for axis in range(len(z)):
        z[axis] = mode[axis]
        for other in range(len(z)):
            z[axis] += length * root[axis, other] * direction[other]


@kernel
def _whitened(root: Floats, score: Floats, axis: int) -> float:
    total = 0.0
    for other in range(len(root)):
        total += root[other, axis] * score[other]
    return total


@kernel
def _add(total: Floats, weight: float, score: Floats, count: int) -> None:
    for index in range(count):
        total[index] += weight * score[index]


@kernel
def _find_root(case: Any, mode: Floats, root: Floats, z: Floats, column: Floats, score: Floats) -> None:
    """The upper triangular R with R' H R = I for H = -f'', by Gram-Schmidt. Curvature is made positive."""
    size = len(mode)
    for axis in range(size):
        for other in range(size):
            z[other], column[other], root[other, axis] = mode[other], 0.0, other == axis
        for sign in (-1.0, 1.0):
            z[axis] = mode[axis] + sign * CURVATURE_STEP
            _density(case, z, score)
            _add(column, -sign / (2 * CURVATURE_STEP), score, size)
        curvature = column[axis]
        for earlier in range(axis):
            overlap = _whitened(root, column, earlier)
            curvature -= overlap * overlap
            for other in range(size):
                root[other, axis] -= overlap * root[other, earlier]
        for other in range(size):
            root[other, axis] /= sqrt(max(abs(curvature), LEAST_CURVATURE))


@kernel
def _best_start(case: Any, mode: Floats, reach: int, z: Floats, score: Floats) -> None:
    """The last mode, or a better point on an axis: where the curve levels off, f can have a second peak."""
    best = _density(case, mode, score)
    for axis in range(len(mode)):
        for place in range(-reach, reach + 1):
            for other in range(len(z)):
                z[other] = place if other == axis else 0.0
            value = _density(case, z, score)
            if not value <= best:
                best = value
                for other in range(len(z)):
                    mode[other] = z[other]


@kernel
def _find_mode(case: Any, mode: Floats, root: Floats, work: Floats, scores: Floats) -> float:
    """Newton's method, with halving. Returns f at the mode."""
    z, step, score = work[0], work[1], scores[0]
    value: float = _density(case, mode, score)
    last = 1.0
    for _ in range(100):
        _find_root(case, mode, root, z, step, scores[1])
        decrement = 0.0
        for axis in range(len(mode)):
            step[axis] = _whitened(root, score, axis)
            decrement += step[axis] * step[axis]
        if last < 1e-10 or not decrement > 1e-22:
            break
        last, length, reached = decrement, 1.0, value
        for _ in range(40):
            _move(mode, root, step, length, z)
            reached = _density(case, z, score)
            if reached >= value + 0.1 * length * decrement - 1e-9:
                break
            length /= 2
        value = reached
        for axis in range(len(mode)):
            mode[axis] = z[axis]
    return value


@kernel
def _follow_nodes(case: Any, mode: Floats, root: Floats, moments: Floats, work: Floats, scores: Floats) -> None:
    """Adds to the gradient, `scores[1]`, what comes of the nodes moving with the mode and the curvature.

    In coordinates x where the curvature is I, with M = I + E[f' x'], that is Q s + (E f' + Q f') . s' for the score s,
    where Q is the sum of M_ij d_i d_j over i < j and of M_ii d_i d_i / 2. Differences around the mode give both.
    """
    size, count = len(mode), 5 * len(mode) + 1 + 4 * len(case[0])
    z, direction, score, total = work[0], work[1], scores[0], scores[1]
    centre = 0.0
    for first in range(size):
        for second in range(first, size):
            weight = moments[first, second]
            for axis in range(size):
                direction[axis] = axis in (first, second)
                if first == second and axis != first:
                    weight -= moments[min(axis, first), max(axis, first)]
            weight /= 2 * STENCIL_STEP**2
            centre -= 2 * weight
            for sign in (-1.0, 1.0):
                _move(mode, root, direction, sign * STENCIL_STEP, z)
                _density(case, z, score)
                _add(total, weight, score, count)
    _density(case, mode, score)
    _add(total, centre, score, count)
    norm = 1e-100
    for axis in range(size):
        direction[axis] = _whitened(root, total, axis)
        norm += direction[axis] * direction[axis]
    length = CURVATURE_STEP / sqrt(norm)
    for sign in (-1.0, 1.0):
        _move(mode, root, direction, sign * length, z)
        _density(case, z, score)
        _add(total, sign / (2 * length), score, count)


@kernel
def _integral(case: Any, mode: Floats, root: Floats, rule: Any, moments: Floats, work: Floats, scores: Floats) -> float:
    """ln L. Leaves the posterior mean of the score in `scores[1]`, and M in `moments`."""
    nodes, log_weights, adaptive = rule
    size, count = len(mode), 5 * len(mode) + 1 + 4 * len(case[0])
    peak: float = _find_mode(case, mode, root, work, scores)
    z, score, total = work[0], scores[0], scores[1]
    total[:count] = 0.0
    moments[:] = 0.0
    mass = 0.0
    for node in range(len(nodes)):
        _move(mode, root, nodes[node], 1.0, z)
        weight = exp(_density(case, z if adaptive else nodes[node], score) - peak + log_weights[node])
        if weight > 1e-18:
            mass += weight
            _add(total, weight, score, count)
            for axis in range(size):
                slope = weight * _whitened(root, score, axis)
                for other in range(axis, size):
                    moments[axis, other] += slope * nodes[node, other]
    for index in range(count):
        total[index] /= mass
    for axis in range(size):
        peak += log(root[axis, axis]) if adaptive else 0.0
        for other in range(axis, size):
            moments[axis, other] = moments[axis, other] / mass + (axis == other)
    return peak + log(mass)


@kernel
def integrate(patients: Integers, starts: Integers, whole: Any, rules: Any, reach: int, found: Any) -> None:
    """Fills `found` for these patients: (ln L, modes, roots, derivatives by the loadings and sigma, and by the slots).

    `whole` is the case of all rows. `rules` is (nodes, log weights, each rule's first node, how many of the rules are
    adaptive, each patient's rule).
    """
    outcome, slots, loadings, multiplied, sigma = whole
    nodes, log_weights, firsts, adaptive_rules, rungs = rules
    values, modes, roots, by_shared, by_slots = found
    size, longest = modes.shape[1], 0
    for patient in patients:
        longest = max(longest, starts[patient + 1] - starts[patient])
    work, moments, scores = np.empty((2, size)), np.empty((size, size)), np.empty((2, 5 * size + 1 + 4 * longest))
    for patient in patients:
        start, stop, mode, root = starts[patient], starts[patient + 1], modes[patient], roots[patient]
        case = (outcome[start:stop], slots[start:stop], loadings, multiplied, sigma)
        first, last = firsts[rungs[patient]], firsts[rungs[patient] + 1]
        _best_start(case, mode, reach, work[0], scores[0])
        adaptive = rungs[patient] < adaptive_rules
        rule = (nodes[first:last], log_weights[first:last], adaptive)
        value = _integral(case, mode, root, rule, moments, work, scores)
        values[patient] = value - ((stop - start) * log(sigma * sqrt(2 * pi)) if sigma else 0.0)
        if size and adaptive:
            _follow_nodes(case, mode, root, moments, work, scores)
        for index in range(4 * size + 1):
            by_shared[patient, index] = scores[1, size + index]
        for index in range(4 * (stop - start)):
            by_slots[start + index // 4, index % 4] = scores[1, 5 * size + 1 + index]
