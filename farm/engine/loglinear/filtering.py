"""The kernel behind a patient's posterior: a Kalman filter over a mixture of normal beliefs (a Gaussian-sum filter).

Each level splits every belief by whether the intercept has just jumped, and by whether doses were missed. The likeliest
are kept, and each of the rest is merged into the nearest of them by its mean and covariance. With no safeguards and no
censoring one belief remains, and it is the textbook posterior exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from farm.engine.compiled import kernel
from farm.engine.loglinear.quadrature import lower_tail
from farm.engine.loglinear.tiles import vectorised
from farm.engine.values import Flags, Floats, Integers

# A level's chances of missed doses and of a change are revised by this many later levels.
LAG = 16
# An unconfirmed level further below its expectation than this, on the log scale, counts as this far below.
DEEPEST = 4.0
NEGLIGIBLE = 1e-12
# The columns of a branch: its weight, its parent belief, the variance of its jump, whether doses were missed, the gains
# of the mean and of the covariance, and the mean and variance that it leaves for the patient's level.
WEIGHT, PARENT, JUMP, MISSED, MEAN_GAIN, COVARIANCE_GAIN, LEVEL, LEVEL_VARIANCE = range(8)


class Seen(NamedTuple):
    """Patient p's levels run from starts[p] to starts[p + 1]. A residual is expected to be its row . the state."""

    starts: Integers
    rows: Floats
    residuals: Floats
    censored: Flags
    doubtful: Flags


class Rules(NamedTuple):
    """`intercept` is its place in the state. `readiness`, from 0 to 1, is how far a high level overrules the model."""

    components: Floats
    intercept: int
    jump_chance: float
    jump_variance: float
    readiness: float


class Beliefs(NamedTuple):
    """By belief; for many patients, by patient and belief."""

    weights: Floats
    means: Floats
    covariances: Floats


@kernel
def run(seen: Seen, rules: Rules, beliefs: Beliefs, before: Floats, causes: Floats) -> None:
    """Take `beliefs` from the prior, which is the first, to the posterior.

    Where they have rows, `before` gets each level's predictive mixture (weights, means and variances) and `causes`
    its chances of missed doses and of a jump.
    """
    kept, size = beliefs.means.shape[1:]
    branches, pushes, target = np.empty((6 * kept, 8)), np.empty((kept, size)), np.empty(6 * kept, dtype=np.int64)
    predicted, lag = np.empty((3, kept)), LAG if len(causes) else 0
    old = Beliefs(np.empty(kept), np.empty((kept, size)), np.empty((kept, size, size)))
    tags, old_tags = np.zeros((kept, 2 * lag)), np.zeros((kept, 2 * lag))
    for patient in range(len(beliefs.weights)):
        weights, means, covariances = beliefs.weights[patient], beliefs.means[patient], beliefs.covariances[patient]
        first, alive = seen.starts[patient], 1
        for level in range(first, seen.starts[patient + 1]):
            _predict(seen.rows[level], weights, means, covariances, alive, pushes, predicted)
            count = _branch(seen, level, level > first, rules, predicted, alive, branches)
            _move(means, old.means)
            _move(covariances, old.covariances)
            _move(tags, old_tags)
            alive = _assign(branches, count, weights, target)
            _merge(branches[:count], target, rules.intercept, pushes, old, Beliefs(weights, means, covariances))
            if lag:
                for belief in range(kept):
                    for part in range(3):
                        before[level, part, belief] = predicted[part, belief]
                _tag(branches[:count], target, weights, old_tags, tags, level, first, causes)


@kernel
def _move(source: Floats, target: Floats) -> None:
    """Copy, and leave zeros."""
    flat_source, flat_target = source.reshape(-1), target.reshape(-1)
    for place in range(len(flat_source)):
        flat_target[place], flat_source[place] = flat_source[place], 0.0


@kernel
def _predict(
    row: Floats, weights: Floats, means: Floats, covariances: Floats, alive: int, pushes: Floats, predicted: Floats
) -> None:
    predicted[:] = 0.0
    for belief in range(alive):
        predicted[0, belief] = weights[belief]
        for i in range(len(row)):
            push = 0.0
            for j in range(len(row)):
                push += covariances[belief, i, j] * row[j]
            pushes[belief, i] = push
            predicted[1, belief] += row[i] * means[belief, i]
            predicted[2, belief] += row[i] * push


@kernel
def _branch(seen: Seen, level: int, later: bool, rules: Rules, predicted: Floats, alive: int, branches: Floats) -> int:
    """Write the branches, with weights that sum to 1. Gives their number."""
    components, censored, doubtful = rules.components, seen.censored[level], seen.doubtful[level]
    value = max(seen.residuals[level], predicted[1, 0] - DEEPEST) if doubtful else seen.residuals[level]
    count, highest = 0, -math.inf
    for parent in range(alive):
        error, variance = value - predicted[1, parent], predicted[2, parent]
        chance = rules.jump_chance if later else 0.0
        if not censored:
            # A high level makes a jump likelier: from 1 SD above its expectation in part, and from 2 in full.
            surprise = error / math.sqrt(variance + components[0, 2])
            chance += (1 - chance) * rules.readiness * min(max(surprise - 1, 0.0), 1.0)
        for jumped in range(2):
            jump, share = (rules.jump_variance, chance) if jumped else (0.0, 1 - chance)
            for component in range(3 if doubtful else 1):
                drop, extra = components[component, 1], components[component, 2] - components[0, 2]
                whole = variance + jump + components[component, 2]
                # Missed doses only lower a level: no branch may explain a high one by a drop below 0.
                if share <= 0 or (not censored and drop * (whole - extra) < extra * error):
                    continue
                log_density, mean_gain, covariance_gain = _gains(error + drop, whole, censored)
                prior = predicted[0, parent] * share * (components[component, 0] if doubtful else 1.0)
                branches[count, WEIGHT] = math.log(prior) + log_density
                branches[count, PARENT], branches[count, JUMP], branches[count, MISSED] = parent, jump, component > 0
                branches[count, MEAN_GAIN], branches[count, COVARIANCE_GAIN] = mean_gain, covariance_gain
                branches[count, LEVEL] = predicted[1, parent] + (variance + jump) * mean_gain
                branches[count, LEVEL_VARIANCE] = (variance + jump) * (1 - (variance + jump) * covariance_gain) + 1e-12
                highest = max(highest, branches[count, WEIGHT])
                count += 1
    total = 0.0
    for branch in range(count):
        branches[branch, WEIGHT] = math.exp(branches[branch, WEIGHT] - highest)
        total += branches[branch, WEIGHT]
    for branch in range(count):
        branches[branch, WEIGHT] /= total
    return count


@kernel
def _gains(error: float, variance: float, censored: bool) -> tuple[float, float, float]:
    """The log likelihood and its first two derivatives by the mean. A censored level is matched by two moments."""
    if not censored:
        return -(error * error / variance + math.log(variance)) / 2, error / variance, 1 / variance
    z = error / math.sqrt(variance)
    log_chance, ratio = lower_tail(z)
    return log_chance, -ratio / math.sqrt(variance), min(max(ratio * (ratio + z), 0.0), 1.0) / variance


@kernel
def _assign(branches: Floats, count: int, weights: Floats, target: Integers) -> int:
    """Say which new belief each branch joins, -1 for none, and write their weights. Gives their number."""
    heads, alive = np.empty(len(weights), dtype=np.int64), 0
    target[:] = -1
    weights[:] = 0.0
    while alive < len(weights):
        best, most = -1, NEGLIGIBLE
        for branch in range(count):
            if branches[branch, WEIGHT] > most and target[branch] < 0:
                best, most = branch, branches[branch, WEIGHT]
        if best < 0:
            break
        heads[alive], target[best], weights[alive] = best, alive, most
        alive += 1
    for branch in range(count):
        if target[branch] < 0 and branches[branch, WEIGHT] > NEGLIGIBLE:
            nearest, own = math.inf, branches[branch, LEVEL_VARIANCE]
            for belief in range(alive):
                # The symmetric Kullback-Leibler divergence of the two levels, times 2.
                gap = branches[branch, LEVEL] - branches[heads[belief], LEVEL]
                other = branches[heads[belief], LEVEL_VARIANCE]
                distance = ((own - other) ** 2 + gap * gap * (own + other)) / (own * other)
                if distance < nearest:
                    nearest, target[branch] = distance, belief
            weights[target[branch]] += branches[branch, WEIGHT]
    return alive


@vectorised
def _merge(branches: Floats, target: Integers, intercept: int, pushes: Floats, old: Beliefs, new: Beliefs) -> None:
    """In two sweeps, since a covariance needs the merged mean."""
    (_, old_means, old_covariances), (weights, means, covariances) = old, new
    size = means.shape[1]
    push, gap = np.empty(size), np.empty(size)
    for sweep in range(2):
        for branch in range(len(branches)):
            belief, parent, jump = target[branch], int(branches[branch, PARENT]), branches[branch, JUMP]
            if belief < 0:
                continue
            share = branches[branch, WEIGHT] / weights[belief]
            for i in range(size):
                push[i] = pushes[parent, i] + (jump if i == intercept else 0.0)
                mean = old_means[parent, i] + push[i] * branches[branch, MEAN_GAIN]
                if sweep == 0:
                    means[belief, i] += share * mean
                gap[i] = mean - means[belief, i]
            if sweep == 0:
                continue
            covariances[belief, intercept, intercept] += share * jump
            for i in range(size):
                learned, apart = push[i] * branches[branch, COVARIANCE_GAIN], gap[i]
                for j in range(size):
                    covariances[belief, i, j] += share * (
                        old_covariances[parent, i, j] - learned * push[j] + apart * gap[j]
                    )


@kernel
def _tag(
    branches: Floats,
    target: Integers,
    weights: Floats,
    old: Floats,
    tags: Floats,
    level: int,
    first: int,
    causes: Floats,
) -> None:
    """Each belief keeps the chances of both causes for the last LAG levels, in a ring."""
    for branch in range(len(branches)):
        belief, parent = target[branch], int(branches[branch, PARENT])
        if belief >= 0:
            old[parent, 2 * (level % LAG)] = branches[branch, MISSED]
            old[parent, 2 * (level % LAG) + 1] = branches[branch, JUMP] > 0 and level > first
            for place in range(2 * LAG):
                tags[belief, place] += branches[branch, WEIGHT] / weights[belief] * old[parent, place]
    for earlier in range(max(first, level + 1 - LAG), level + 1):
        for cause in range(2):
            chance = 0.0
            for belief in range(len(weights)):
                chance += weights[belief] * tags[belief, 2 * (earlier % LAG) + cause]
            causes[earlier, cause] = min(chance, 1.0)
