import pytest

from farm.tables.units import WORDS, UnitError, factor, is_unit

CLOZAPINE = 326.82


@pytest.mark.parametrize("unit", ["µmol/L", "μmol/L", "umol/l", "micromol/L", "UMOL/L", "ΜMOL/L", " µmol / l ", "µM"])
def test_micromolar_is_one_unit(unit):
    assert factor(unit, "ng/mL", CLOZAPINE) == CLOZAPINE
    assert factor("ng/mL", unit, CLOZAPINE) == pytest.approx(1 / CLOZAPINE, rel=1e-13)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("mcg/mL", "mg/L", 1),
        ("NG/ML", "ug/L", 1),
        ("MG/L", "ng/mL", 1000),
        ("Mg", "g", 0.001),
        ("mEq/L", "mmol/L", 1),
        ("mM", "MMOL/L", 1),
        ("mg/dL", "mg/L", 10),
        ("g/L", "g/dl", 0.1),
        ("lb", "kg", 0.45359237),
        ("[lb_av]", "KG", 0.45359237),
        ("in", "cm", 2.54),
        ("mm", "cm", 0.1),
        ("mL/min", "L/h", 0.06),
        ("mL/min/1.73 m²", "mL/min/{1.73_m2}", 1),
        ("%", "L/L", 0.01),
        ("mg·h/L", "ug.h/mL", 1),
        ("mg L-1", "milligrams per litre", 1),
        ("kg/m²", "g/cm^2", 0.1),
        ("×10⁹/L", "/µL", 1000),
        ("10*9/L", "cells/mm3", 1000),
        ("IU/L", "U/mL", 0.001),
        ("mg/24 h", "mg/day", 1),
        ("weeks", "d", 7),
    ],
)
def test_factors(source, target, expected):
    assert factor(source, target) == expected


def test_a_molar_mass_changes_nothing_where_it_is_not_needed():
    assert factor("mg/L", "ng/mL", CLOZAPINE) == 1000


def test_pint_knows_every_word():
    assert all(factor(f"{word}*g", f"{word}*mg") == 1000 for word in WORDS)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("bananas", "mg", "“bananas” is not a known unit"),
        ("", "mg", "missing"),
        ("mg/", "mg", "not a known unit"),
        ("kg", "mg/L", "measure different things"),
        ("mL/min/1.73m2", "mL/min", "measure different things"),
        ("umol/L", "mg/L", "molar mass"),
        ("9**9**9**9", "mg", "not a known unit"),
        ("1000 mg", "mg", "not a known unit"),
        ("g*" * 100 + "g", "mg", "not a known unit"),
    ],
)
def test_refusals(source, target, message):
    with pytest.raises(UnitError, match=message):
        factor(source, target)


def test_an_unknown_unit_is_not_even_equal_to_itself():
    assert not is_unit("bananas")
    with pytest.raises(UnitError):
        factor("bananas", "bananas")
