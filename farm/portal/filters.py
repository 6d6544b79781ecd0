"""Template filters, which write numbers as the advice does."""

from django import template

from farm.advice import words
from farm.charts.figures import figure
from farm.drugs import products
from farm.portal import navigation
from farm.portal.entry_text import entry_text
from farm.portal.forms.drug_fields import write_rung

register = template.Library()

register.filter("figure", figure)
register.filter("percent", words.percent)
register.filter("born", words.born)
register.filter("mg", products.milligrams)
register.filter("regimen", products.describe)
register.filter("duration", products.duration)
register.filter("rung", write_rung)
register.filter("listed", products.listed)
register.simple_tag(navigation.address, name="address")
register.simple_tag(entry_text, name="entry_text")


@register.filter
def spaced(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def signed(percent: float | None) -> str:
    return "unbounded" if percent is None else f"{percent:+.{int(abs(percent) < 10)}f}".replace("-", "−")
