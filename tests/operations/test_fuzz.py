"""Whatever is given to a parser of ours, it answers or refuses, and never crashes. HYPOTHESIS_PROFILE=long goes on."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

import farm
from farm.engine.errors import Refusal
from farm.engine.expressions import parse
from farm.engine.model_file import parse_model, write_model
from farm.portal.forms.fields import read_number
from farm.tables.reader import read_dataset
from farm.tables.units import factor

MODELS = sorted(
    path.read_text() for path in Path(farm.__file__).parent.rglob("*.toml") if "family =" in path.read_text()
)


def pieces(*words, most=12):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=most).map("".join)


TOKENS = "A B ( ) ( ) + - * / ** < == , 0 1 2.5 1e308 log( max( exp( . [ ] lambda __x__ ' 9j"
SCRAPS = '0 1 25 250 , . < > - + e E / : T n/a ng/mL µg % yes 2026 03 " ; inf nan'
EXPRESSIONS, CELLS = pieces(*TOKENS.split(), " "), pieces(*SCRAPS.split(), " ", "\n", most=7)
VALUES = st.sampled_from(["0", "-1", "1e400", "nan", '""', "[]", "{}", "[1, 2]", "true", '"A("', "1979-05-27", "[[1]]"])


@given(EXPRESSIONS)
def test_expressions(text):
    with suppress(Refusal):
        expression = parse(text)
        result = expression(dict.fromkeys(expression.names, np.array([-1.0, 0.0, 2.0, np.nan])))
        assert np.asarray(result).dtype == float


@given(st.sampled_from(MODELS), st.data())
def test_model_files(text, data):
    lines = text.splitlines()
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.integers(0, len(lines) - 1))
        key, _, _ = data.draw(st.sampled_from([str.partition, str.rpartition]))(lines[place], "=")
        closing = " }" * key.count("{")
        lines[place] = data.draw(
            st.one_of(VALUES.map(f"{key}= ".__add__).map(lambda t, c=closing: t + c), st.text(max_size=3))
        )
    with suppress(Refusal):
        model = parse_model("\n".join(lines))
        assert parse_model(write_model(model)) == model


@given(st.sampled_from(",;\t"), st.lists(st.tuples(st.integers(0, 11), CELLS), min_size=1, max_size=3))
def test_cells_of_a_file(tmp_path_factory, separator, changes):
    cells = ["ID", "TIME", "DOSE", "DV", "a", "1", "300", "410", "b", "2", "200", "350"]
    for place, cell in changes:
        cells[place] = cell
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("\n".join(separator.join(cells[row : row + 4]) for row in (0, 4, 8)), "utf-8")
    with suppress(Refusal):
        data = read_dataset(path, parse_model('family = "loglinear"\nterms = { dose = "log(DOSE)" }'))
        assert all(len(values) == len(data) and not np.isinf(values).any() for values in data.columns.values())


@given(CELLS)
def test_numbers_and_units_as_typed(text):
    with suppress(ValidationError):
        assert math.isfinite(read_number(text))
    with suppress(Refusal):
        assert 0 < factor(text, "mg/L", 300.0) < math.inf
