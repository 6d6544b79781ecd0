"""How a curator, who sees no record, cleans a pool: by exclusion rules, and by judging a site that is in doubt."""

from collections.abc import Sequence
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db import transaction

from farm.curation.actions import check_reason, refit_now
from farm.curation.screening import announce
from farm.drugs.actions import lock
from farm.drugs.models import Drug
from farm.engine.errors import Refusal
from farm.pool.models import RuleSet, Standing, rule_set_of
from farm.pool.rules import LEVEL_COLUMNS, Rule
from farm.sites.access import audit, require
from farm.sites.models import Role, Site, User

MOST_RULES = 50


def check_rule(drug: Drug, rule: Rule) -> None:
    if unknown := sorted(rule.names - drug.definition.known_columns - set(LEVEL_COLUMNS)):
        raise ValidationError({"when": f"{', '.join(unknown)} is no column that the record holds."})
    if rule.site and not Site.objects.filter(pk=rule.site).exists():
        raise ValidationError({"site": "There is no such site."})


def check_exclusions(drug: Drug, rules: Sequence[Rule]) -> None:
    if len(rules) > MOST_RULES:
        raise Refusal(f"A drug may have {MOST_RULES} rules at most.")
    for rule in rules:
        check_rule(drug, rule)
        if rule.is_open:
            raise ValidationError({"when": "Give a condition, a site or a date, or the rule excludes every level."})


@transaction.atomic
def set_rules(*, actor: User, drug: Drug, seen: int, rules: Sequence[Rule], reason: str) -> RuleSet:
    """`seen` is the number of the rule set that the curator began from, or 0. A refit follows."""
    require(actor, Role.CURATOR)
    check_reason(reason)
    check_exclusions(drug, rules)
    lock(drug)
    if seen != (last.number if (last := rule_set_of(drug)) else 0):
        raise Refusal("Someone has changed the rules since you opened them. Look at them again.")
    keys = [rule.model_dump(mode="json", exclude_none=True) for rule in rules]
    rule_set = RuleSet.objects.create(drug=drug, number=seen + 1, keys=keys, author=actor, reason=reason)
    audit(actor, "set exclusion rules", rule_set)
    refit_now(actor=actor, drug=drug)
    return rule_set


@transaction.atomic
def vouch(*, actor: User, standing: Standing, seen: datetime | None, reason: str) -> None:
    """The site truly differs: it is pooled and advised again, until it moves further. `seen` is its `doubted_at`."""
    require(actor, Role.CURATOR)
    check_reason(reason)
    lock(standing.drug)
    standing.refresh_from_db()
    if not standing.in_doubt or standing.doubted_at != seen:
        raise Refusal("Meanwhile the site's standing has changed. Look at it again.")
    standing.vouched_by, standing.vouched_factor, standing.vouched_why = actor, standing.factor, reason
    _changed(actor, standing, "vouched for site")


@transaction.atomic
def stop_vouching(*, actor: User, standing: Standing) -> None:
    require(actor, Role.CURATOR)
    lock(standing.drug)
    standing.refresh_from_db()
    if standing.vouched_by is None:
        raise Refusal("No one vouches for this site.")
    standing.vouched_by, standing.vouched_factor, standing.vouched_why = None, None, ""
    _changed(actor, standing, "stopped vouching for site")


def _changed(actor: User, standing: Standing, action: str) -> None:
    standing.save()
    audit(actor, action, standing.drug, site_id=standing.site_id)
    if standing.doubt:
        announce(standing)
    refit_now(actor=actor, drug=standing.drug)
