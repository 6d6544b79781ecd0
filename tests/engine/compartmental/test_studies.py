"""Short runs of the two simulation studies."""

import numpy as np

from tests.benchmarks import studies


def test_mixture_and_occasions_are_recovered_together():
    rows, failed = studies.guzy(sets=2)
    assert not failed
    for row in rows:
        assert abs(row.mean - row.truth) < 3 * row.mean_se / np.sqrt(2), row.name


def test_the_naive_fit_inflates_the_residual_and_the_mixed_fit_does_not():
    naive, mixed = ({row.name: row.mean for row in rows} for rows in studies.popy(sets=10))
    assert naive["residual.proportional"] > 0.3
    assert abs(mixed["residual.proportional"] - 0.1) < 0.02
    assert abs(mixed["variances.patient.CL"] - 0.2) < 0.05
