import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.engine.errors import ModelError
from farm.engine.expressions import parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * WT ** 2 / 4 - -1", 10),
        ("-WT ** 2", -16),
        ("log(WT) + log10(100) + exp(1) + sqrt(WT) + abs(-3)", math.log(4) + 2 + math.e + 2 + 3),
        ("min(WT, 9, 3) * max(WT, 1)", 12),
        ("(WT >= 4) + (WT > 4) + (WT == 4) + (WT != 4)", 2),
        ("(1 < WT <= 4) - (1 < WT < 3)", 1),
        ("  WT\n  + 1", 5),
        ("2 ** -1", 0.5),
    ],
)
def test_arithmetic(text, value):
    assert parse(text)({"WT": 4.0}) == pytest.approx(value)


def test_names_are_the_columns_and_not_the_functions():
    assert parse("log(DOSE / wt) * min(AGE, 65)").names == {"DOSE", "wt", "AGE"}


@pytest.mark.parametrize("text", ["AGE > 65", "0 < AGE < 65", "max(AGE, 18)", "min(18, AGE)", "0 * AGE"])
def test_an_empty_cell_stays_empty(text):
    assert np.isnan(parse(text)({"AGE": np.array([np.nan, 70.0])})).tolist() == [True, False]


@pytest.mark.parametrize("text", ["1 / 0", "log(0)", "sqrt(-1)", "9 ** 9 ** 9 ** 9", "(-8) ** 0.5"])
def test_undefined_arithmetic_is_no_number_and_no_crash(text):
    assert not np.isfinite(parse(text)({}))


@pytest.mark.parametrize(
    "text",
    ["", "WT +", "print(WT)", "WT.real", "WT[0]", "'a'", "lambda: 1", "[WT]", "WT if AGE else 1", "WT and AGE",
     "WT % 2", "log(WT, 2)", "log(x=WT)", "min(WT)", "min(*WT, 1)", "(WT := 1)", "1e999", "1j", "WT\0",
     "-" * 200 + "1", "1+" * 2000 + "1"],
    ids=lambda text: repr(text[:20]),
)  # fmt: skip
def test_anything_else_is_refused(text):
    with pytest.raises(ModelError):
        parse(text)


def test_a_caret_is_explained():
    with pytest.raises(ModelError, match=r"\*\*"):
        parse("WT ^ 0.75")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(["WT", "log", "min", "(", ")", ",", "+", "-", "*", "/", "<", "1", "0.5", " "])).map(
        "".join
    )
)
def test_any_text_is_refused_or_gives_a_number(text):
    try:
        expression = parse(text)
    except ModelError:
        return
    assert isinstance(expression(dict.fromkeys(expression.names, 2.0)), float)
