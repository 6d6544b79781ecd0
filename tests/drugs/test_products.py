import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.drugs.definition import Formulation
from farm.drugs.products import describe, describe_units, milligrams, regimens_like, tablets_for
from farm.engine.regimen import Regimen


def tablets(*strengths):
    return Formulation(key="t", name="Tablets", strengths_mg=strengths)


@pytest.mark.parametrize(
    ("amount", "text"), [(0.5, "0.5"), (5.0, "5"), (100.0, "100"), (12.5, "12.5"), (1500, "1,500")]
)
def test_doses_are_written_safely(amount, text):
    assert milligrams(amount) == f"{text}\xa0mg"


@given(
    st.sets(st.sampled_from([0.5, 1, 2.5, 25, 100, 150, 450]), min_size=1, max_size=3),
    st.lists(st.integers(1, 4), min_size=1, max_size=4),
)
def test_every_regimen_is_of_whole_tablets_at_the_patients_times(strengths, split):
    formulation, times = tablets(*strengths), (6.0, 12.0, 18.0, 22.0)[: len(split)]
    options = regimens_like(Regimen(tuple(split), times), formulation, 4.0 * max(strengths))
    assert min(options) == min(strengths)
    for daily, regimen in options.items():
        assert daily == sum(regimen.amounts_mg) <= 4 * max(strengths)
        assert set(regimen.offsets_h) <= set(times)
        for amount in regimen.amounts_mg:
            assert sum(tablets_for(formulation, amount)) == amount
            assert set(tablets_for(formulation, amount)) <= strengths


def test_an_unequal_split_is_kept():
    formulation = tablets(25, 100, 200)
    regimen = regimens_like(Regimen((100, 300), (8.0, 20.0)), formulation, 900)[500]
    assert describe(regimen).replace("\xa0", " ") == "100 mg at 08:00 and 400 mg at 20:00"
    assert describe_units(regimen, formulation).replace("\xa0", " ") == "400 mg is 2 × 200 mg"
