"""Forecasts of levels from each patient's earlier rows, and what they say of a model."""

from farm.engine.checks.comparison import Comparison, compare
from farm.engine.checks.drifting import Drift, drift, drift_of_scores
from farm.engine.checks.levels import Forecasts, forecast_levels
from farm.engine.checks.scores import Score, score, score_usual

__all__ = [
    "Comparison",
    "Drift",
    "Forecasts",
    "Score",
    "compare",
    "drift",
    "drift_of_scores",
    "forecast_levels",
    "score",
    "score_usual",
]
