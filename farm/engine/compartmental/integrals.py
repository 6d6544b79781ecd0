"""Each method's integral over one patient's effects."""

import math

from farm.engine.compartmental.joint import (
    BEST,
    FACTOR,
    FO,
    GRADIENT,
    LAPLACE,
    MCPEM,
    MOVES,
    SCORE,
    STEP,
    TRIAL,
    Case,
    Cohort,
    Setup,
    Variants,
    Work,
    altered,
    case_of,
    evaluate,
    expand,
    lay_stencil,
)
from farm.engine.compartmental.kinetics import SOFT_LAG
from farm.engine.compartmental.lanes import (
    WIDTH,
    exp_and_expm1,
    kernel_entry,
    kernel_inline,
    kernel_inner,
    load,
    spread,
    store,
)
from farm.engine.compartmental.modes import divide, factorise, find_mode, move
from farm.engine.compartmental.residual import weight_and_score
from farm.engine.values import Floats

# One Monte Carlo draw in eight is twice as wide, which bounds the weights of a skewed posterior.
WIDE = 2.0
# Under this share of its expected value, a pivot of the Hessian is levelled off.
FLATTEST = 0.15


@kernel_inner
def _sampled(case: Case, work: Work, z: Floats) -> float:
    """-2 ln of the mean importance weight, over draws that are placed by the mode and the factorised information."""
    size, points, joint = case.size, work.points, work.joint
    draws = work.draws[case.rank % len(work.draws)]
    count = draws.shape[1]
    for lane in range(0, count, WIDTH):
        for i in range(size - 1, -1, -1):
            rest = load(draws, (i, lane))
            for k in range(i + 1, size):
                rest = rest - work.matrices[FACTOR, k, i] * (load(points, (k, lane)) - z[k])
            store(points, (i, lane), rest / work.matrices[FACTOR, i, i] + z[i])
    centre = joint[0]
    evaluate(altered(case, case.error, case.setup.shape & ~SOFT_LAG), work, count)
    weights = spread(0.0)
    for lane in range(0, count, WIDTH):
        square = spread(0.0)
        for i in range(size):
            square = square + load(draws, (i, lane)) * load(draws, (i, lane))
        wide = exp_and_expm1(square * (0.5 - 0.5 / WIDE**2) - size * math.log(WIDE))[0]
        weights = weights + exp_and_expm1((centre + square - load(joint, (lane,))) * 0.5)[0] / (7 / 8 + wide / 8)
    store(joint, (0,), weights)
    total = 0.0
    for lane in range(WIDTH):
        total += joint[lane]
    return centre - 2 * math.log(total / count)  # type: ignore[no-any-return]


@kernel_inline
def _excess_curvature(work: Work, size: int) -> float:
    """ln det of the Hessian less that of the factorised information, pivot by pivot.

    Where a mode is about to vanish a pivot falls to zero, and would draw the search into a bottomless pit.
    """
    excess, expected = 0.0, work.vectors[STEP]
    for i in range(size):
        expected[i] = work.matrices[FACTOR, i, i]
    factorise(work.matrices, size, True)
    for i in range(size):
        ratio = (work.matrices[FACTOR, i, i] / expected[i]) ** 2
        excess += math.log(ratio) if ratio > FLATTEST else math.log(FLATTEST) + ((ratio / FLATTEST) ** 2 - 1) / 2
    return excess


@kernel_inner
def _marginal(case: Case, work: Work, z: Floats) -> float:
    """-2 ln p(levels) by the case's method, expanded at z: the mode, or zero for FO."""
    method = case.setup.method
    value = expand(case, work, z, method == LAPLACE)
    log_determinant = factorise(work.matrices, case.size, False)
    if method == LAPLACE:
        value += _excess_curvature(work, case.size)
    elif method == FO:
        value -= divide(work.matrices, work.vectors, case.size, SCORE, STEP)
    elif method == MCPEM:
        value = _sampled(case, work, z)
    return value + log_determinant


@kernel_entry
def marginals(
    cohort: Cohort, variants: Variants, setup: Setup, thorough: bool, work: Work, modes: Floats, values: Floats
) -> None:
    """Update each patient's mode, and write -2 ln p(levels) under each variant.

    After the centre come some variants and then their opposites. One Newton step tells how each pair moves the mode.
    """
    pairs, vectors = len(variants.table) // 2, work.vectors
    for index in range(len(cohort.patients)):
        z, case = modes[index], case_of(cohort, variants, setup, index, 0)
        if setup.method != FO:
            find_mode(case, work, z, thorough)
            for pair in range(pairs):
                expand(case_of(cohort, variants, setup, index, 1 + pairs + pair), work, z, False)
                move(vectors[BEST], vectors[GRADIENT], z, 0.0, case.size)
                expand(case_of(cohort, variants, setup, index, 1 + pair), work, z, False)
                move(vectors[GRADIENT], vectors[GRADIENT], vectors[BEST], -1.0, case.size)
                divide(work.matrices, vectors, case.size, GRADIENT, MOVES + pair)
        for variant in range(len(variants.table)):
            if variant == 0 or setup.method == FO:
                move(vectors[TRIAL], z, z, 0.0, case.size)
            else:
                way = -0.5 if variant <= pairs else 0.5
                move(vectors[TRIAL], z, vectors[MOVES + (variant - 1) % pairs], way, case.size)
            values[index, variant] = _marginal(case_of(cohort, variants, setup, index, variant), work, vectors[TRIAL])


@kernel_entry
def linearise(cohort: Cohort, variants: Variants, setup: Setup, work: Work, modes: Floats, terms: Floats) -> None:
    """Write a row for each level: the prediction at `modes`, its weight, and its slopes if `terms` has room."""
    for index in range(len(cohort.patients)):
        case = case_of(cohort, variants, setup, index, 0)
        slopes = min(case.size, terms.shape[1] - 2)
        lay_stencil(work.points, modes[index], case.size, slopes, setup.spacing, False)
        evaluate(case, work, 1 + 2 * slopes)
        for level in range(len(case.levels)):
            row, predicted = terms[cohort.patients[index].level + level], work.predicted[level]
            row[0] = predicted[0]
            row[1] = weight_and_score(case.error, case.levels[level], predicted[0], setup.method != FO)[0]
            for i in range(slopes):
                row[2 + i] = (predicted[1 + 2 * i] - predicted[2 + 2 * i]) / (2 * setup.spacing)
