"""What the checks ask of this family."""

from farm.engine.checks.probes import Probes
from farm.engine.loglinear.forecasts import forecast

PROBES = Probes(forecast=forecast)
