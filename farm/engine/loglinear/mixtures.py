"""Kernels for mixtures of normal distributions. Each row of `weights`, `means` and `variances` is one mixture."""

import math

import numpy as np

from farm.engine.compiled import kernel
from farm.engine.values import Floats

GOLDEN = (math.sqrt(5) - 1) / 2


@kernel
def _normal_below(gap: float, variance: float) -> float:
    return math.erfc(-gap / math.sqrt(2 * max(variance, 1e-300))) / 2


@kernel
def below(weights: Floats, means: Floats, variances: Floats, values: Floats) -> Floats:
    chances = np.zeros(len(means))
    for row in range(len(means)):
        for part in range(means.shape[1]):
            chances[row] += weights[row, part] * _normal_below(values[row] - means[row, part], variances[row, part])
        chances[row] = min(chances[row], 1.0)
    return chances


@kernel
def quantile(weights: Floats, means: Floats, variances: Floats, probability: float, z: float) -> Floats:
    """`z` is the standard normal's. By Newton's method, kept between the parts' own quantiles."""
    values = np.empty(len(means))
    for row in range(len(means)):
        low, high, value = math.inf, -math.inf, 0.0
        for part in range(means.shape[1]):
            if weights[row, part] > 0:
                own = means[row, part] + z * math.sqrt(variances[row, part])
                low, high, value = min(low, own), max(high, own), value + weights[row, part] * own
        for _ in range(100):
            excess, density = -probability, 0.0
            for part in range(means.shape[1]):
                gap, variance = value - means[row, part], variances[row, part]
                excess += weights[row, part] * _normal_below(gap, variance)
                density += (
                    weights[row, part] * math.exp(-gap * gap / (2 * variance)) / math.sqrt(2 * math.pi * variance)
                )
            low, high = (low, value) if excess > 0 else (value, high)
            step = excess / density
            value = value - step if low <= value - step <= high else (low + high) / 2
            if abs(step) < 1e-7 or high - low < 1e-12:
                break
        values[row] = value
    return values


@kernel
def _outside(mixture: tuple[Floats, Floats, Floats, float], x: float) -> float:
    weights, means, covariances, half_width = mixture
    chance = 0.0
    for part in range(len(weights)):
        if weights[part] > 0:
            mean = means[part, 0] + x * means[part, 1]
            variance = covariances[part, 0, 0] + x * (2 * covariances[part, 0, 1] + x * covariances[part, 1, 1])
            tails = _normal_below(-half_width - mean, variance) + _normal_below(mean - half_width, variance)
            chance += weights[part] * tails
    return chance


@kernel
def likeliest_within(weights: Floats, means: Floats, covariances: Floats, half_width: float) -> Floats:
    """The x that most often puts a + x b within the half-width of 0, for mixtures of the pair (a, b).

    The best of the x that centre one part is refined by golden section, within an SD to either side.
    """
    found = np.zeros(len(means))
    for row in range(len(means)):
        mixture = (weights[row], means[row], covariances[row], half_width)
        best, least, reach = math.nan, math.inf, 0.0
        for part in range(means.shape[1]):
            x = -means[row, part, 0] / means[row, part, 1]
            chance = _outside(mixture, x) if weights[row, part] > 1e-3 else math.inf
            if chance < least:
                own = covariances[row, part]
                best, least = x, chance
                reach = math.sqrt(own[0, 0] + x * (2 * own[0, 1] + x * own[1, 1])) / abs(means[row, part, 1])
        low, high = best - reach, best + reach
        left, right = high - GOLDEN * (high - low), low + GOLDEN * (high - low)
        at_left, at_right = _outside(mixture, left), _outside(mixture, right)
        for _ in range(28):
            if at_left < at_right:
                high, right, at_right = right, left, at_left
                left = high - GOLDEN * (high - low)
                at_left = _outside(mixture, left)
            else:
                low, left, at_left = left, right, at_right
                right = low + GOLDEN * (high - low)
                at_right = _outside(mixture, right)
        found[row] = left if at_left < least else best
    return found
