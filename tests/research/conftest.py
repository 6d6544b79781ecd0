from datetime import timedelta

import pytest


@pytest.fixture(autouse=True)
def long_lease(settings):
    """On SQLite, the thread that renews a lease would wait for the test's own transaction."""
    settings.JOB_LEASE = timedelta(hours=1)
