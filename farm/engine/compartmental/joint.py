"""The joint density of one patient's levels and effects, with its derivatives.

The effects are z ~ N(0, I), and the log parameters move by `loadings @ z`, so a variance of zero needs no special case.
`joint` is -2 ln p(levels | z) + z'z. Its derivatives are central differences, whose points share the lanes of one pass.
"""

from typing import Any, NamedTuple

import numpy as np

from farm.engine.compartmental.kinetics import PARAMETERS, pending_doses, solve
from farm.engine.compartmental.lanes import (
    WIDTH,
    exp_and_expm1,
    kernel_inline,
    kernel_inner,
    load,
    padded,
    spread,
    store,
)
from farm.engine.compartmental.residual import Error, misfit, weight_and_score
from farm.engine.values import Floats, Integers

FOCEI, FO, LAPLACE, MCPEM = range(4)
METHODS = {"focei": FOCEI, "none": FOCEI, "fo": FO, "laplace": LAPLACE, "mcpem": MCPEM}
# The rows of the scratch vectors, with one from MOVES on for each pair of variants; and the scratch matrices.
GRADIENT, SCORE, STEP, TRIAL, BEST, MOVES = range(6)
INFORMATION, HESSIAN, FACTOR = range(3)

# Each patient's part of the rows, levels and segments, and the number of their effects.
PATIENT = np.dtype(
    [(name, np.int64) for name in ("row", "rows", "level", "levels", "segment", "segments", "effects", "site", "rank")]
)


class Setup(NamedTuple):
    """The first `shared` columns of the loadings are the patient's own; the rest repeat for each occasion."""

    shape: int
    shared: int
    method: int
    spacing: float


class Cohort(NamedTuple):
    patients: Any
    rows: Any
    levels: Any
    occasions: Integers


class Variants(NamedTuple):
    """Population values: a centre, then others near it. `typical[table[variant]]` starts at the segment `offset`."""

    typical: Floats
    offset: int
    table: Integers
    loadings: Floats
    shifts: Floats
    errors: Floats


class Case(NamedTuple):
    rows: Any
    levels: Any
    occasions: Integers
    typical: Floats
    loadings: Floats
    shift: Floats
    error: Error
    size: int
    rank: int
    setup: Setup


class Work(NamedTuple):
    """Scratch space for one thread."""

    parameters: Floats
    pending: Floats
    points: Floats
    joint: Floats
    predicted: Floats
    vectors: Floats
    matrices: Floats
    draws: Floats


def workspace(patients: Any, axes: int, variants: int, draws: Floats) -> Work:
    """For differences along so many effects."""
    size = int(patients["effects"].max())
    points = padded(max(1 + axes + axes * axes, draws.shape[2]))
    return Work(
        np.empty((patients["segments"].max() + 1, PARAMETERS, WIDTH)),
        pending_doses(),
        np.zeros((size, points)),
        np.empty(points),
        np.empty((patients["levels"].max(), padded(2 * axes + 1) + WIDTH)),
        np.zeros((MOVES + variants // 2, size)),
        np.zeros((3, axes, axes)),
        draws,
    )


@kernel_inline
def case_of(cohort: Cohort, variants: Variants, setup: Setup, index: int, variant: int) -> Case:
    patient, errors = cohort.patients[index], variants.errors[variant]
    first = patient.segment - variants.offset
    return Case(
        cohort.rows[patient.row : patient.row + patient.rows],
        cohort.levels[patient.level : patient.level + patient.levels],
        cohort.occasions[patient.segment : patient.segment + patient.segments],
        variants.typical[variants.table[variant]][first:],
        variants.loadings[variant],
        variants.shifts[variant, patient.site],
        Error(errors[0], errors[1], errors[2], errors[3]),
        patient.effects,
        patient.rank,
        setup,
    )


@kernel_inline
def _set_parameters(case: Case, work: Work, lane: int) -> None:
    shared, columns = case.setup.shared, case.loadings.shape[1]
    for place in range(PARAMETERS):
        factor, occasion = spread(1.0), -1
        for segment in range(len(case.occasions)):
            if case.occasions[segment] != occasion:
                occasion = case.occasions[segment]
                total, moved = spread(case.shift[place]), case.shift[place] != 0
                for column in range(columns):
                    if case.loadings[place, column] != 0:
                        effect = column if column < shared else column + occasion * (columns - shared)
                        total, moved = total + case.loadings[place, column] * load(work.points, (effect, lane)), True
                factor = exp_and_expm1(total)[0] if moved else factor
            store(work.parameters, (segment, place, 0), factor * case.typical[segment, place])


@kernel_inner
def evaluate(case: Case, work: Work, count: int) -> None:
    """At the first `count` points. The predictions are kept only for those of the first differences."""
    for lane in range(0, count, WIDTH):
        column = min(lane, work.predicted.shape[1] - WIDTH)
        _set_parameters(case, work, lane)
        solve(case.rows, work.parameters, case.setup.shape, work.pending, work.predicted, column)
        total = spread(0.0)
        for effect in range(case.size):
            total = total + load(work.points, (effect, lane)) * load(work.points, (effect, lane))
        for level in range(len(case.levels)):
            total = total + misfit(case.error, case.levels[level], load(work.predicted, (level, column)))
        store(work.joint, (lane,), total)


@kernel_inline
def lay_stencil(points: Floats, z: Floats, size: int, axes: int, spacing: float, second: bool) -> int:
    """z, then z + h and z - h along each axis, then along each pair of axes together."""
    count = 1 + axes + axes * axes if second else 1 + 2 * axes
    for i in range(size):
        for lane in range(0, count, WIDTH):
            store(points, (i, lane), spread(z[i]))
    for i in range(axes):
        points[i, 1 + 2 * i] += spacing
        points[i, 2 + 2 * i] -= spacing
        for j in range(i if second else 0):
            pair = 1 + 2 * size + i * (i - 1) + 2 * j
            for axis in (i, j):
                points[axis, pair] += spacing
                points[axis, pair + 1] -= spacing
    return count


@kernel_inner
def expand(case: Case, work: Work, z: Floats, second: bool) -> float:
    """`joint` at z. Leaves half of its gradient, of its expected Hessian and, if `second`, of its Hessian."""
    size, h, joint, predicted = case.size, case.setup.spacing, work.joint, work.predicted
    vectors, matrices = work.vectors, work.matrices
    evaluate(case, work, lay_stencil(work.points, z, size, size, h, second))
    for i in range(size):
        vectors[GRADIENT, i], vectors[SCORE, i] = (joint[1 + 2 * i] - joint[2 + 2 * i]) / (4 * h), 0.0
        matrices[HESSIAN, i, i] = (joint[1 + 2 * i] + joint[2 + 2 * i] - 2 * joint[0]) / (2 * h * h)
        for j in range(i if second else 0):
            pair = 1 + 2 * size + i * (i - 1) + 2 * j
            along = (joint[pair] + joint[pair + 1] - 2 * joint[0]) / (2 * h * h)
            matrices[HESSIAN, i, j] = (along - matrices[HESSIAN, i, i] - matrices[HESSIAN, j, j]) / 2
        for j in range(i + 1):
            matrices[INFORMATION, i, j] = i == j
    for level in range(len(case.levels)):
        weight, score = weight_and_score(case.error, case.levels[level], predicted[level, 0], case.setup.method != FO)
        for i in range(size):
            slope = (predicted[level, 1 + 2 * i] - predicted[level, 2 + 2 * i]) * (0.5 / h)
            vectors[SCORE, i] += score * slope
            slope *= weight * (0.5 / h)
            for j in range(i + 1):
                matrices[INFORMATION, i, j] += slope * (predicted[level, 1 + 2 * j] - predicted[level, 2 + 2 * j])
    return joint[0]  # type: ignore[no-any-return]


@kernel_inline
def altered(case: Case, error: Error, shape: int) -> Case:
    rows, levels, occasions, typical, loadings, shift, _, size, rank, (_, shared, method, spacing) = case
    return Case(
        rows, levels, occasions, typical, loadings, shift, error, size, rank, Setup(shape, shared, method, spacing)
    )
