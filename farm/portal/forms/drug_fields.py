"""Fields that write a drug's lists, ranges and schedules as short text, and read them back."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from farm.portal.forms.fields import read_number, write_number


class Parsed(forms.CharField):
    """Text that `read` turns into a key's value, and that `write` makes of it again."""

    def __init__(self, read: Callable[[str], Any], write: Callable[[Any], str], lines: int = 0, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": lines}) if lines else None, **options)
        self.read, self.write = read, write

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        return self.read(text) if text else None

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self.write(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(super().has_changed(self.prepare_value(initial), data))


def split_parts(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"[,;\n]", text) if part.strip()]


def _matched(pattern: str, text: str, example: str) -> tuple[str, ...]:
    if found := re.fullmatch(pattern, text.strip(), re.IGNORECASE):
        return found.groups()
    raise ValidationError(f"Write “{text}” like “{example}”.")


def read_range(text: str) -> list[float]:
    return [read_number(part) for part in _matched(r"(-?[\d.,]+) *(?:to|-|–) *(-?[\d.,]+)", text, "350 to 600")]


def write_range(pair: Sequence[float]) -> str:
    return " to ".join(map(write_number, pair))


def _read_numbers(text: str) -> list[float]:
    if re.search(r"\d,\d", text):
        raise ValidationError("Put a space after each comma, and write decimals with a point.")
    return [read_number(part) for part in split_parts(text)]


def read_rung(line: str) -> dict[str, Any]:
    dose, alternate, days = _matched(
        r"([\d.]+) *mg (a day|every other day) for (\d+) days?", line, "25 mg a day for 14 days"
    )
    alternating = alternate.lower() != "a day"
    return {"daily_mg": read_number(dose) / (1 + alternating), "days": int(days), "every_other_day": alternating}


def write_rung(rung: Mapping[str, Any]) -> str:
    dose, how = (2 * rung["daily_mg"], "every other day") if rung["every_other_day"] else (rung["daily_mg"], "a day")
    return f"{write_number(dose)} mg {how} for {rung['days']} day{'s' * (rung['days'] != 1)}"


def named(read: Callable[[str], Any], write: Callable[[Any], str], example: str, **options: Any) -> Parsed:
    return Parsed(
        lambda text: {
            name: read(rest)
            for name, rest in (
                _matched(r"(\D\S*(?: +[^\d\s.]\S*)*) +([\d.].*)", part, example) for part in text.split(";")
            )
        },
        lambda keys: "; ".join(f"{name} {write(value)}" for name, value in keys.items()),
        **options,
    )


def by_line(read: Callable[[str], Any], write: Callable[[Any], str], **options: Any) -> Parsed:
    return Parsed(
        lambda text: [read(line) for line in text.splitlines() if line.strip()],
        lambda values: "\n".join(map(write, values)),
        lines=6,
        **options,
    )


def number_range(**options: Any) -> Parsed:
    return Parsed(read_range, write_range, **options)


def numbers(**options: Any) -> Parsed:
    return Parsed(_read_numbers, lambda values: ", ".join(map(write_number, values)), required=False, **options)


def words(**options: Any) -> Parsed:
    return Parsed(split_parts, ", ".join, **options)


def one_of(*keys: str, **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=[("", ""), *((key, key.replace("_", " ").capitalize()) for key in keys)], **options
    )


def free_text(label: str, help_text: str = "", *, required: bool = True) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=required)
