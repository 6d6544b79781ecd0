"""Screens a pool's sites, keeps each site's standing, and tells a site's manager when it changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from math import log

from django.db import transaction

from farm.advice.words import day
from farm.drugs.actions import lock
from farm.drugs.definition import Definition
from farm.drugs.models import Drug
from farm.engine.checks.screening import Screening, screen
from farm.engine.dataset import Dataset
from farm.engine.model import Model
from farm.engine.results import Suspect
from farm.pool.models import Standing
from farm.pool.snapshots import Pool
from farm.records.columns import EPOCH
from farm.sites.access import audit
from farm.sites.models import Role, Site
from farm.sites.notifications import notify

# Two factors within this of each other are taken for one: a site's own level differs by about as much.
ALIKE = log(1.3)
MEND = "Until the records are mended, or the curator vouches for them, its patients get no dose from their levels."


@dataclass(frozen=True)
class Findings:
    """`doubted` holds of all that a site has recorded, which is what its own patients are advised from.

    `unfit` holds of what the rules leave, which is what would be fitted.
    """

    doubted: Mapping[int, Suspect]
    unfit: Sequence[Suspect]
    notes: Sequence[str]
    factors: Mapping[int, float]

    def to_leave_out(self, drug: Drug) -> list[Suspect]:
        vouched = dict(drug.standings.exclude(vouched_by=None).values_list("site", "vouched_factor"))
        return [each for each in self.unfit if not _alike(each.factor, vouched.get(int(each.site)))]


def examine(pool: Pool) -> Findings:
    drug = pool.history.drug
    doubts = list(drug.standings.exclude(doubt=""))
    fitted = _screened(pool.model, pool.data, doubts)
    recorded = _screened(pool.model, pool.table(pool.usable), doubts) if "BY_RULE" in pool.left_out else fitted
    found = [*fitted.suspects, *recorded.suspects]
    doubted = {int(each.site): _explained(each, drug.definition) for each in found}
    return Findings(doubted, fitted.suspects, fitted.notes, {int(site): f for site, f in recorded.factors.items()})


def _screened(model: Model, data: Dataset, doubts: Sequence[Standing]) -> Screening:
    """A model may be fitted without the safeguards, or not at all, but no pool goes unscreened.

    A doubt stays until a screen clears the site: one that cannot judge it, or finds it as far off, does not.
    """
    method = type(model).model_fields["method"].default if model.method == "none" else model.method
    names = {str(pk): name for pk, name in Site.objects.values_list("pk", "name")}
    ids = {names[site]: site for site in data.sites}
    found = screen(model.model_copy(update={"safeguards": True, "method": method}), replace(data, sites=list(ids)))
    suspects = {ids[each.site]: replace(each, site=ids[each.site]) for each in found.suspects}
    factors = {ids[name]: factor for name, factor in found.factors.items()}
    for standing in doubts:
        site, factor = str(standing.site_id), standing.factor
        if site in data.sites and factor and _alike(factors.get(site, factor), factor):
            suspects.setdefault(site, Suspect(site, factor, "unknown", standing.doubt))
    return Screening(list(suspects.values()), found.notes, factors)


def date_of(day_number: float) -> date:
    return EPOCH + timedelta(days=int(day_number))


def _alike(factor: float, other: float | None) -> bool:
    return other is not None and abs(log(factor / other)) < ALIKE


def _explained(suspect: Suspect, definition: Definition) -> Suspect:
    words, levels = [suspect.reason], definition.levels
    if suspect.since_day is not None:
        words.append(f"It began on about {day(date_of(suspect.since_day))}.")
    for unit in levels.other_units:
        factor = levels.factor(unit)
        for true, written, moved in ((unit, levels.unit, 1 / factor), (levels.unit, unit, factor)):
            if _alike(suspect.factor, moved) and not _alike(moved, 1):
                words.append(f"Levels measured in {true} and entered as {written} would look like this.")
    return replace(suspect, reason=" ".join(each for at, each in enumerate(words) if not at or each not in words[0]))


@transaction.atomic
def keep_standings(pool: Pool, findings: Findings, figures: Mapping[int, dict[str, object]]) -> None:
    """Before the fit, so that a site hears whatever becomes of that. A site that left the pool keeps its standing."""
    drug = pool.history.drug
    lock(drug)
    known = {each.site_id: each for each in drug.standings.all()}
    pooled = Site.objects.filter(pk__in=[*figures, *known]).exclude(agreed_at=None)
    standings = []
    for site in pooled:
        standing = known.get(site.pk) or Standing()
        standing.site, standing.drug = site, drug
        standing.screened_at = pool.taken_at
        standing.figures = figures.get(site.pk, {}) | {"factor": findings.factors.get(site.pk)}
        _judge(standing, findings.doubted.get(site.pk))
        standings.append(standing)
    fields = ["screened_at", "figures", "doubt", "factor", "doubted_at", "vouched_by", "vouched_factor", "vouched_why"]
    Standing.objects.bulk_create(standings, update_conflicts=True, unique_fields=["site", "drug"], update_fields=fields)


def _judge(standing: Standing, suspect: Suspect | None) -> None:
    was_in_doubt = standing.in_doubt
    if not (suspect and _alike(suspect.factor, standing.factor)):
        standing.doubted_at = standing.screened_at if suspect else None
    standing.doubt, standing.factor = (suspect.reason, suspect.factor) if suspect else ("", None)
    if suspect and not _alike(suspect.factor, standing.vouched_factor):
        standing.vouched_by, standing.vouched_factor, standing.vouched_why = None, None, ""
    if standing.in_doubt != was_in_doubt:
        announce(standing)
        audit(None, "doubted site" if suspect else "cleared site", standing.drug, site_id=standing.site_id)


def announce(standing: Standing) -> None:
    """That a doubt has begun, or has ended."""
    subject = f"{standing.site}: {standing.drug} levels are {'in doubt' if standing.in_doubt else 'trusted again'}"
    body = f"{standing.doubt} {MEND}" if standing.in_doubt else "Its patients are advised from their levels again."
    notify(Role.MANAGER, standing.site_id, subject=subject, body=body)
    notify(Role.CURATOR, None, subject=subject, body=f"The sites of {standing.drug} are on its page in the portal.")
