"""Converts between units as people type them.

pint does the arithmetic, but never sees users' text: its parser evaluates expressions, and reads "MG" as megagauss.
Each word is looked up here, whatever its letter case, and pint is given the names that were found.
"""

import math
import re
import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from farm.engine.errors import Refusal

if TYPE_CHECKING:
    import pint

MAX_LENGTH = 60

PREFIXES = {
    "": [""],
    "kilo": ["k", "kilo"],
    "deci": ["d", "deci"],
    "centi": ["c", "centi"],
    "milli": ["m", "milli"],
    "micro": ["μ", "u", "mc", "micro"],
    "nano": ["n", "nano"],
    "pico": ["p", "pico"],
    "femto": ["f", "femto"],
}
PREFIXED = {
    "gram": "g gm gram grams gramme grammes",
    "liter": "l liter liters litre litres",
    # An equivalent is a mole only of a monovalent ion, such as lithium.
    "mole": "mol mole moles eq val",
    "molar": "molar",
    "meter": "m meter meters metre metres",
    "activity_unit": "u iu [iu] unit units",
}
PLAIN = {
    "kilogram": "kgs kilo kilos",
    "pound": "lb lbs pound pounds [lb_av]",
    "ounce": "oz ounce ounces [oz_av]",
    "stone": "st stone",
    "inch": "in inch inches [in_i]",
    "foot": "ft foot feet [ft_i]",
    "milliliter": "cc",
    "micromolar": "μm um",
    "nanomolar": "nm",
    "second": "s sec secs second seconds",
    "minute": "min mins minute minutes",
    "hour": "h hr hrs hour hours",
    "day": "d day days 24h",
    "week": "wk wks week weeks",
    "month": "mo month months",
    "year": "a y yr yrs year years",
    "percent": "% percent",
    "count": "1 cells",
    "thousand": "10^3 10e3",
    "million": "10^6 10e6",
    "billion": "10^9 10e9",
    "trillion": "10^12 10e12",
    "body_surface": "1.73m2 1.73m^2 {1.73_m2}",
}
DEFINITIONS = (
    "activity_unit = [activity_in_units]",
    "body_surface = [body_surface]",
    "thousand = 1e3",
    "million = 1e6",
    "billion = 1e9",
    "trillion = 1e12",
)
WORDS = {
    start + word: prefix + name
    for prefix, starts in PREFIXES.items()
    for start in starts
    for name, words in PREFIXED.items()
    for word in words.split()
} | {word: name for name, words in PLAIN.items() for word in words.split()}

# Each of pint's names with its power.
Unit = tuple[tuple[str, int], ...]


class UnitError(Refusal):
    """A unit is unknown, or cannot be converted to the other."""


@lru_cache(maxsize=4096)
def factor(from_unit: str, to_unit: str, molar_mass: float | None = None) -> float:
    """What a value in `from_unit` is multiplied by to give it in `to_unit`. `molar_mass` is in g/mol."""
    source, target = _parse(from_unit), _parse(to_unit)
    if source == target:
        return 1.0
    ratio = _quantity(source) / _quantity(target)
    for power in (0, 1, -1):
        bridged = ratio * _quantity((("gram", power), ("mole", -power)))
        if not bridged.dimensionless:
            continue
        if power and not (molar_mass and 0 < molar_mass < math.inf):
            raise UnitError(f"converting {from_unit} to {to_unit} needs the substance's molar mass")
        # Rounding removes the noise of binary fractions, so that mg/L to ng/mL is 1000 exactly.
        return float(f"{bridged.m_as('') * (molar_mass or 1.0) ** power:.14g}")
    raise UnitError(f"{from_unit} cannot be converted to {to_unit}: they measure different things")


def is_unit(text: str) -> bool:
    try:
        _parse(text)
    except UnitError:
        return False
    return True


@lru_cache(maxsize=4096)
def _parse(text: str) -> Unit:
    unknown = UnitError(f"“{text[:MAX_LENGTH]}” is not a known unit" if text.strip() else "the unit is missing")
    if len(text) > MAX_LENGTH or not text.strip():
        raise unknown
    powers = []
    for place, part in enumerate(_tidied(text).split("/")):
        for word in re.split(r" *[*·⋅×] *| +|(?<=[a-z])\.(?=[a-z])", part.strip()):
            found = re.fullmatch(r"(.+?)\^?(-?[1-3])?", word) if word not in WORDS else None
            name, power = (found[1], int(found[2] or 1)) if found else (word, 1)
            if name not in WORDS:
                raise unknown
            powers.append((WORDS[name], -power if place else power))
    return tuple(sorted(powers))


def _tidied(text: str) -> str:
    text = re.sub(r"10(?=[³⁶⁹¹])|10\*(?=\d)", "10^", text)
    text = re.sub(r"\bmM\b", "millimolar", unicodedata.normalize("NFKC", text).strip()).casefold()
    text = re.sub(r"^[x×] ?(?=10)", "", text.replace("−", "-").replace(" per ", "/"))
    text = re.sub(r"\b(1[.,]73|24) ?(?=[mh])", lambda found: found[1].replace(",", "."), text)
    return "1" + text if text.startswith("/") else text


def _quantity(unit: Unit) -> "pint.Quantity":
    registry = _registry()
    product: pint.Quantity = registry.Quantity(1.0)
    for name, power in unit:
        product = product * registry.Unit(name) ** power
    return product


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    registry: pint.UnitRegistry = pint.UnitRegistry()
    for definition in DEFINITIONS:
        registry.define(definition)
    return registry
