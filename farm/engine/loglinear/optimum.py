"""Diaz's omega-optimum dose: one whose chance of the window is at least omega times the best possible."""

import math
from statistics import NormalDist

from farm.engine.errors import Refusal
from farm.engine.loglinear.model import LogLinear
from farm.engine.loglinear.population import Population

OMEGA = 0.9
CERTAINTY = 0.95


def log_window(low: float, high: float) -> tuple[float, float]:
    """The centre and the half-width on the log scale."""
    if not 0 < low < high < math.inf:
        raise Refusal("the window needs a low end above 0 and a high end above that")
    return (math.log(high) + math.log(low)) / 2, (math.log(high) - math.log(low)) / 2


def tolerance(half_width: float, residual_sd: float) -> float:
    """The t with Phi((h - t) / sd) - Phi((-h - t) / sd) = omega (2 Phi(h / sd) - 1), by bisection."""
    cdf = NormalDist(0, residual_sd).cdf
    wanted, low, high = OMEGA * (2 * cdf(half_width) - 1), 0.0, half_width + residual_sd
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if cdf(half_width - middle) - cdf(-half_width - middle) > wanted else (low, middle)
    return high


def levels_needed(model: LogLinear, low: float, high: float) -> int | None:
    """The least n with 2 Phi(t / sqrt(v)) - 1 >= 0.95, where v = 1 / (1 / patient variance + n / residual variance)."""
    if model.lacking() or not 0 < low < high < math.inf:
        return None
    population = Population.of(model)
    patient, residual = population.intercept_variance(arrived=False), population.residual
    wanted = (tolerance(log_window(low, high)[1], residual**0.5) / NormalDist().inv_cdf((1 + CERTAINTY) / 2)) ** 2
    return 0 if patient <= wanted else math.ceil(residual * (1 / wanted - 1 / patient))
