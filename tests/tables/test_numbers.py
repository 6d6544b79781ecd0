import re

import pytest

from farm.engine.errors import DataError
from tests.tables.reading import column, read, values


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+2", "-.5", "5.", "1,5E-1"], [1000, 2, -0.5, 5, 0.15]),
        (["12.5", "12,5"], [12.5, 12.5]),
        (["1,250", "0,5"], [1.25, 0.5]),
        (["1,250", "0.5"], [1250, 0.5]),
        (["1.001", "0,5"], [1001, 0.5]),
        (["1.250", "0.250"], [1.25, 0.25]),
        (["1.250", "1.250.000"], [1250, 1250000]),
        (["1'250.5", "1 234,567", "1,00,000.5"], [1250.5, 1234.567, 100000.5]),
        (["−3", "３５０.５", "'12"], [-3, 350.5, 12]),
        (["", ".", "NA", "n/a", "#N/A", "NaN", "-", "NULL"], [None] * 8),
        (["yes", "NO", "True", "FALSCH", "1", "n"], [1, 0, 1, 0, 1, 0]),
        (["350 ng/mL", "400", "0,5µg/L", "n/a", "1"], [350, 400, 0.5, None, 1]),
    ],
)
def test_numbers(cells, expected):
    assert column("X", cells) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "about 3",
        "3-4",
        "5/1",
        "1 2",
        "1,2,3",
        "1.2.3",
        "inf",
        "1e999",
        "#DIV/0!",
        ">10",
        "<10",
        "(3)",
        "3-",
        "10²",
        "F",
        "0x10",
        "3 bananas",
        "2026-05-01",
        "1e",
        "1.5*",
    ],
)
def test_what_is_not_surely_a_number_is_refused(cell):
    with pytest.raises(DataError, match=re.escape(f"row 3, column X: “{cell}”")):
        column("X", ["3", cell])


@pytest.mark.parametrize(("cell", "separator"), [("1,250", ","), ("1,250", ";"), ("1.250", ";"), ("1.250", "\t")])
def test_thousands_or_decimals_are_never_guessed(cell, separator):
    with pytest.raises(DataError, match=r"row 3, column X: .* --decimal"):
        column("X", ["950", cell], separator)
    own, other = ("comma", "point") if "," in cell else ("point", "comma")
    assert column("X", [cell], separator, decimal=own) == [1.25]
    assert column("X", [cell], separator, decimal=other) == [1250]


def test_a_point_is_decimal_between_commas():
    assert column("X", ["1.250"], ",") == [1.25]


def test_a_column_settles_itself_before_the_others_do():
    table = read("ID;DV;DOSE\n1;2,5;1.250\n1;3,5;12.5\n")
    assert values(table, "DOSE") == [1.25, 12.5]


def test_cells_are_converted_to_the_headers_unit():
    assert column("DV", ["350", "0.4 mg/L", "<10 ug/l"], heading="DV (ng/mL)") == [350, 400, 10]


@pytest.mark.parametrize(
    ("cells", "heading", "message"),
    [
        (["350 ng/mL", "0.4 mg/L"], "DV", "is not in “ng/mL”"),
        (["350", "0.4 mg/L"], "DV", "seems in another unit"),
        (["350", "1.1 umol/L"], "DV (ng/mL)", "molar mass"),
        (["350", "BLQ"], "DV", "write a level below the limit as <10"),
        (["350", "no"], "DV", "not a number"),
    ],
)
def test_levels_that_are_refused(cells, heading, message):
    with pytest.raises(DataError, match=f"row 3, column DV: .*{message}"):
        column("DV", cells, heading=heading)
