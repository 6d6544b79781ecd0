"""The mode of one patient's effects."""

import math

import numpy as np

from farm.engine.compartmental.joint import (
    BEST,
    FACTOR,
    GRADIENT,
    HESSIAN,
    INFORMATION,
    STEP,
    TRIAL,
    Case,
    Work,
    altered,
    expand,
)
from farm.engine.compartmental.lanes import (
    kernel_inline,
    kernel_inner,
)
from farm.engine.compartmental.residual import Error
from farm.engine.values import Floats

MAX_NEWTON_STEPS = 200
MAX_SCORING_STEPS = 30
# With more effects than this, the Hessian costs more than the several steps that it saves.
FEW_EFFECTS = 6


@kernel_inner
def factorise(matrices: Floats, size: int, second: bool) -> float:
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


@kernel_inner
def divide(matrices: Floats, vectors: Floats, size: int, source: int, target: int) -> float:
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


@kernel_inline
def move(target: Floats, source: Floats, direction: Floats, length: float, size: int) -> None:
    for i in range(size):
        target[i] = source[i] + length * direction[i]


@kernel_inner
def _descend(case: Case, work: Work, z: Floats, exact: bool) -> float:
    """Move z to a mode by bounded Newton steps. Returns the joint value there, or NaN where none was reached.

    Unless `exact`, the steps use the information for the Hessian, and only come near.
    """
    size, step, trial = case.size, work.vectors[STEP], work.vectors[TRIAL]
    value, stride = expand(case, work, z, exact), 1.0
    for _ in range(MAX_NEWTON_STEPS if exact else MAX_SCORING_STEPS):
        factorise(work.matrices, size, exact)
        gain = divide(work.matrices, work.vectors, size, GRADIENT, STEP)
        if not math.isfinite(gain):
            break
        longest = 0.0
        for i in range(size):
            longest = max(longest, abs(step[i]))
        if longest < 1e-4 and gain < 1e-6:
            move(z, z, step, -1.0, size)
            return value
        length = min(stride, 2.0 / longest)
        while True:
            move(trial, z, step, -length, size)
            reached = expand(case, work, trial, exact)
            if reached < value:
                break
            length *= 0.3
            if length * longest < 1e-6:
                return value  # On a corner, such as a lag that ends at a level.
        move(z, trial, step, 0.0, size)
        # Far from a level, a proportional error is a wall or a plateau, on which Newton's steps are much too short.
        stride = max(1.0, 2.5 * length) if value - reached > 1.2 * length * gain else 1.0
        value = reached
    return np.nan


@kernel_inner
def find_mode(case: Case, work: Work, z: Floats, thorough: bool) -> None:
    """From z. If that fails, or if `thorough`, from the mode under a log error and from 2 SD along each effect.

    Leaves the Hessian at the mode factorised.
    """
    best, size = work.vectors[BEST], case.size
    lowest = np.inf
    for start in range(2 + 2 * case.setup.shared):
        for i in range(size if start > 0 else 0):
            z[i] = 0.0 if i != start // 2 - 1 else 2.0 - 4.0 * (start % 2)
        if start == 1:
            _descend(altered(case, Error(0.0, 0.0, 0.1, 0.0), case.setup.shape), work, z, False)
        if size > FEW_EFFECTS:
            _descend(case, work, z, False)
        value = _descend(case, work, z, True)
        if value < lowest - 1e-3:
            lowest = value
            move(best, z, z, 0.0, size)
        if lowest < np.inf and not thorough:
            return
    for i in range(size):
        z[i] = best[i] if lowest < np.inf else np.nan
    expand(case, work, z, True)
    factorise(work.matrices, size, True)
