"""Filters for the pool's pages."""

from typing import Literal

from django import template

from farm.advice.words import day
from farm.pool.disclosure import about
from farm.pool.rules import Rule
from farm.sites.models import Role, Site, User

register = template.Library()

register.filter("about", lambda count: about(count or 0))


@register.filter
def share(value: float | Literal[""] | None) -> str:
    return "too few to say" if value is None or value == "" else f"{value:.0%}"


@register.filter
def matching(rule: Rule) -> str:
    parts = [
        rule.when and f"where {rule.when}",
        rule.site and f"at {Site.objects.get(pk=rule.site)}",
        rule.since and f"from {day(rule.since)}",
        rule.until and f"up to {day(rule.until)}",
    ]
    return " ".join(["Levels", *(part for part in parts if isinstance(part, str))])


@register.filter
def curates(user: User) -> bool:
    return user.has_role(Role.CURATOR)
