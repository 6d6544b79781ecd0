"""What the checks ask of this family."""

from farm.engine.checks.probes import Probes
from farm.engine.loglinear.forecasts import forecast
from farm.engine.loglinear.gaps import gaps

PROBES = Probes(gaps=gaps, forecast=forecast)
