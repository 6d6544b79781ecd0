import pytest

from tests.api.calls import Caller


@pytest.fixture
def caller(cast):
    return Caller(cast.site)


@pytest.fixture
def chart(cast):
    """On 100 mg and 200 mg of clozapine for 60 days."""
    return cast.patient(SMOKER=0).arrives("clozapine", 100, 200)
