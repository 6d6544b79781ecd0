"""What the checks ask of this family."""

from farm.engine.checks.probes import Probes
from farm.engine.compartmental.forecasts import forecast
from farm.engine.compartmental.gaps import gaps

PROBES = Probes(gaps=gaps, forecast=forecast)
