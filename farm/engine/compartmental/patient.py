"""One patient's likelihood: the mode of the effects, and each method's integral over them.

The effects are z ~ N(0, I), and the log parameters move by `loadings @ z`, so a variance of zero needs no special case.
`joint` is -2 ln p(levels | z) + z'z. Its derivatives are central differences, whose points share the lanes of one pass.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from farm.engine.compartmental.kinetics import PARAMETERS, pending_doses, solve
from farm.engine.compartmental.lanes import ENTRY, INLINE, INNER, WIDTH, exp_and_expm1, load, padded, spread, store
from farm.engine.compartmental.residual import Error, misfit, weight_and_score
from farm.engine.compiled import kernel
from farm.engine.values import Floats, Integers

FOCEI, FO, LAPLACE, MCPEM = range(4)
METHODS = {"focei": FOCEI, "none": FOCEI, "fo": FO, "laplace": LAPLACE, "mcpem": MCPEM}
GRADIENT, SCORE, STEP, TRIAL, BEST, ADJOINT = range(6)
INFORMATION, HESSIAN, FACTOR = range(3)
MAX_NEWTON_STEPS = 200
# One Monte Carlo draw in eight is twice as wide, which bounds the weights of a skewed posterior.
WIDE = 2.0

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
    """Population values, the first at the centre and the others near it. `typical[table[variant]]` starts at `offset`."""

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


def workspace(patients: Any, axes: int, draws: Floats) -> Work:
    """For differences along so many effects."""
    size = int(patients["effects"].max())
    points = padded(max(1 + axes + axes * axes, draws.shape[2]))
    return Work(
        np.empty((patients["segments"].max() + 1, PARAMETERS, WIDTH)),
        pending_doses(),
        np.zeros((size, points)),
        np.empty(points),
        np.empty((patients["levels"].max(), padded(2 * axes + 1) + WIDTH)),
        np.zeros((6, size)),
        np.zeros((3, axes, axes)),
        draws,
    )


@kernel(**INLINE)
def _case(cohort: Cohort, variants: Variants, setup: Setup, index: int, variant: int) -> Case:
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


@kernel(**INLINE)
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


@kernel(**INNER)
def _joint(case: Case, work: Work, count: int) -> None:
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


@kernel(**INLINE)
def _lay_stencil(points: Floats, z: Floats, size: int, axes: int, spacing: float, second: bool) -> int:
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


@kernel(**INNER)
def _expand(case: Case, work: Work, z: Floats, second: bool) -> float:
    """`joint` at z. Leaves half of its gradient, of its expected Hessian and, if `second`, of its Hessian."""
    size, h, joint, predicted = case.size, case.setup.spacing, work.joint, work.predicted
    vectors, matrices = work.vectors, work.matrices
    _joint(case, work, _lay_stencil(work.points, z, size, size, h, second))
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


@kernel(**INNER)
def _factorise(matrices: Floats, size: int, second: bool) -> float:
    """Cholesky's factor of the Hessian if `second` and it is positive, else of the information. Returns ln det."""
    for source in range(HESSIAN if second else INFORMATION, -1, -1):
        log_determinant = 0.0
        for i in range(size):
            for j in range(i + 1):
                rest = matrices[source, i, j]
                for k in range(j):
                    rest -= matrices[FACTOR, i, k] * matrices[FACTOR, j, k]
                if i == j and source == INFORMATION and rest < 1:
                    rest = 1.0  # Only rounding takes a pivot of I + J'WJ under 1.
                matrices[FACTOR, i, j] = math.sqrt(rest) if i == j else rest / matrices[FACTOR, j, j]
            log_determinant += 2 * math.log(matrices[FACTOR, i, i])
        if math.isfinite(log_determinant):
            break
    return log_determinant


@kernel(**INNER)
def _divide(matrices: Floats, vectors: Floats, size: int, source: int, target: int) -> float:
    """Solve (factor factor') target = source. Returns source' target."""
    product = 0.0
    for i in range(size):
        rest = vectors[source, i]
        for k in range(i):
            rest -= matrices[FACTOR, i, k] * vectors[target, k]
        vectors[target, i] = rest / matrices[FACTOR, i, i]
        product += vectors[target, i] ** 2
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            vectors[target, i] -= matrices[FACTOR, k, i] * vectors[target, k]
        vectors[target, i] /= matrices[FACTOR, i, i]
    return product


@kernel(**INLINE)
def _move(target: Floats, source: Floats, direction: Floats, length: float, size: int) -> None:
    for i in range(size):
        target[i] = source[i] + length * direction[i]


@kernel(**INNER)
def _descend(case: Case, work: Work, z: Floats) -> float:
    """Move z to a mode by bounded Newton steps. Returns `joint` there, or NaN where none was reached."""
    size, step, trial, second = case.size, work.vectors[STEP], work.vectors[TRIAL], case.size >= 0
    value, stride = _expand(case, work, z, second), 1.0
    for _ in range(MAX_NEWTON_STEPS):
        _factorise(work.matrices, size, second)
        gain = _divide(work.matrices, work.vectors, size, GRADIENT, STEP)
        if not math.isfinite(gain):
            break
        longest = 0.0
        for i in range(size):
            longest = max(longest, abs(step[i]))
        if longest < 1e-4 and gain < 1e-6:
            _move(z, z, step, -1.0, size)
            return value
        length = min(stride, 2.0 / longest)
        while True:
            _move(trial, z, step, -length, size)
            reached = _expand(case, work, trial, second)
            if reached < value:
                break
            length *= 0.3
            if length * longest < 1e-6:
                return value  # On a corner, such as a lag that ends at a level.
        _move(z, trial, step, 0.0, size)
        # Far from a level, a proportional error is a wall or a plateau, on which Newton's steps are much too short.
        stride = max(1.0, 2.5 * length) if value - reached > 1.2 * length * gain else 1.0
        value = reached
    return np.nan


@kernel(**INLINE)
def _with_log_error(case: Case) -> Case:
    rows, levels, occasions, typical, loadings, shift, _, size, rank, setup = case
    return Case(rows, levels, occasions, typical, loadings, shift, Error(0.0, 0.0, 0.1, 0.0), size, rank, setup)


@kernel(**INNER)
def _find_mode(case: Case, work: Work, z: Floats, thorough: bool) -> None:
    """From z. If that fails, or if `thorough`, from the mode under a log error and from 2 SD each way along each effect."""
    best, size = work.vectors[BEST], case.size
    lowest = np.inf
    for start in range(2 + 2 * case.setup.shared):
        for i in range(size if start > 0 else 0):
            z[i] = 0.0 if i != start // 2 - 1 else 2.0 - 4.0 * (start % 2)
        if start == 1:
            _descend(_with_log_error(case), work, z)
        value = _descend(case, work, z)
        if value < lowest - 1e-3:
            lowest = value
            _move(best, z, z, 0.0, size)
        if lowest < np.inf and not thorough:
            break
    for i in range(size):
        z[i] = best[i] if lowest < np.inf else np.nan


@kernel(**INNER)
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
    _joint(case, work, count)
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


@kernel(**INNER)
def _marginal(case: Case, work: Work, z: Floats) -> float:
    """-2 ln p(levels) by the case's method, expanded at z: the mode, or zero for FO."""
    method = case.setup.method
    value = _expand(case, work, z, method == LAPLACE)
    log_determinant = _factorise(work.matrices, case.size, method == LAPLACE)
    if method == FO:
        value -= _divide(work.matrices, work.vectors, case.size, np.int64(SCORE), np.int64(STEP))
    elif method == MCPEM:
        value = _sampled(case, work, z)
    return value + log_determinant


@kernel(**INNER)
def _set_adjoint(case: Case, work: Work, z: Floats) -> None:
    """v = H^-1 d marginal / dz. Then marginal - v' gradient, at a constant z, changes as if z followed the mode."""
    size, h, trial = case.size, case.setup.spacing, work.vectors[TRIAL]
    _move(trial, z, z, 0.0, size)
    for i in range(size):
        slope = 0.0
        for sign in (1.0, -1.0):
            trial[i] = z[i] + sign * h
            slope += sign * _marginal(case, work, trial) / (2 * h)
        trial[i], work.vectors[ADJOINT, i] = z[i], slope
    _expand(case, work, z, size >= 0)
    _factorise(work.matrices, size, size >= 0)
    _divide(work.matrices, work.vectors, size, np.int64(ADJOINT), np.int64(ADJOINT))


@kernel(**ENTRY)
def marginals(
    cohort: Cohort, variants: Variants, setup: Setup, thorough: bool, work: Work, modes: Floats, values: Floats
) -> None:
    """Update each patient's mode, and write -2 ln p(levels) under each variant: to first order, but for the first."""
    for index in range(len(cohort.patients)):
        z = modes[index]
        for variant in range(len(variants.table)):
            case = _case(cohort, variants, setup, index, variant)
            if variant == 0 and setup.method != FO:
                _find_mode(case, work, z, thorough)
            if variant == 1 and setup.method != FO:
                _set_adjoint(_case(cohort, variants, setup, index, variant - 1), work, z)
            values[index, variant] = _marginal(case, work, z)
            for i in range(case.size if variant > 0 and setup.method != FO else 0):
                values[index, variant] -= work.vectors[ADJOINT, i] * work.vectors[GRADIENT, i]


@kernel(**ENTRY)
def linearise(cohort: Cohort, variants: Variants, setup: Setup, work: Work, modes: Floats, terms: Floats) -> None:
    """Write a row for each level: the prediction at `modes`, its weight, and as many of its slopes as `terms` can hold."""
    for index in range(len(cohort.patients)):
        case = _case(cohort, variants, setup, index, np.int64(0))
        slopes = min(case.size, terms.shape[1] - 2)
        _lay_stencil(work.points, modes[index], case.size, slopes, setup.spacing, slopes < 0)
        _joint(case, work, 1 + 2 * slopes)
        for level in range(len(case.levels)):
            row, predicted = terms[cohort.patients[index].level + level], work.predicted[level]
            row[0] = predicted[0]
            row[1] = weight_and_score(case.error, case.levels[level], predicted[0], setup.method != FO)[0]
            for i in range(slopes):
                row[2 + i] = (predicted[1 + 2 * i] - predicted[2 + 2 * i]) / (2 * setup.spacing)
