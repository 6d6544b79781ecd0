"""A site whose data look wrong: how the doubt begins, what it stops, and how it ends."""

import pytest
from django.db.models import F

from farm.curation import cleaning
from farm.engine.errors import Refusal
from farm.pool.rules import Rule
from farm.pool.standing import doubt_about
from farm.records.models import Level, Regimen
from farm.sites.actions import set_agreement
from tests.cast import pooled_site
from tests.curation.farming import mails

NMOL = 1000 / 326.83


def doubted(farm):
    return [site.name for site in farm.sites if doubt_about(site.pk, farm.drug)]


def vouch(farm):
    standing = farm.drug.standings.get(site=farm.cast.site)
    cleaning.vouch(actor=farm.cast.curator, standing=standing, seen=standing.doubted_at, reason="Checked")
    return standing


def test_a_wrong_unit_stops_the_sites_advice_until_it_is_mended(farm, cast, django_assert_num_queries):
    chart = cast.patient(SMOKER=0).arrives("clozapine", 100, 200).level(130, days=1)
    version = farm.scale(NMOL, patient__site=cast.site).refit()
    assert (version.report["suspect_sites"], version.patients, doubted(farm)) == ([str(cast.site.pk)], 50, ["North"])
    assert "measured in nmol/L and entered as ng/mL" in mails(cast.manager)[0]
    assert (chart.consult().posterior, mails(cast.outsider)) == (None, [])
    with django_assert_num_queries(1):
        assert doubt_about(cast.site.pk, chart.drug)
    farm.add(1, farm.sites[1:]).refit()
    assert len(mails(cast.manager)) == 1
    version = farm.scale(1 / NMOL, patient__site=cast.site).refit()
    assert (version.report["suspect_sites"], doubted(farm)) == ([], [])
    assert "trusted again" in mails(cast.manager)[-1]
    assert chart.consult().posterior


def test_two_bad_sites_are_both_found_and_one_that_differs_stays(farm, cast):
    farm.sites += [pooled_site("East"), pooled_site("Centre")]
    farm.add(25, farm.sites[3:4]).add(25, farm.sites[4:], effect=0.25).scale(NMOL, patient__site=cast.site)
    for kind in (Level, Regimen):
        kind.objects.filter(patient__site=cast.other_site).update(daily_mg=F("daily_mg") / 3)
    farm.refit()
    assert doubted(farm) == ["North", "South"]


def test_the_site_hears_of_it_though_the_fit_then_fails(farm, cast, monkeypatch):
    def failing(*given):
        raise Refusal("The fit did not converge.")

    monkeypatch.setattr("farm.curation.candidates.fitted", failing)
    farm.scale(NMOL, patient__site=cast.site)
    assert cast.refit(farm.drug).state == "failed"
    assert (doubted(farm), len(mails(cast.manager))) == (["North"], 1)


def test_vouching_holds_until_the_site_moves_further(farm, cast):
    farm.scale(NMOL, patient__site=cast.site).refit()
    standing = vouch(farm)
    assert doubted(farm) == []
    assert farm.refit().patients == 75
    cleaning.stop_vouching(actor=cast.curator, standing=standing)
    assert doubted(farm) == ["North"]
    with pytest.raises(Refusal, match="has changed"):
        cleaning.vouch(actor=cast.curator, standing=standing, seen=None, reason="Of another doubt")
    vouch(farm)
    assert farm.scale(10, patient__site=cast.site).refit().patients == 50
    assert doubted(farm) == ["North"]


def test_neither_a_rule_nor_a_screen_that_cannot_judge_ends_a_doubt(farm, cast):
    farm.scale(NMOL, patient__site=cast.site).refit()
    cleaning.set_rules(**farm.asked, seen=0, rules=[Rule(site=cast.site.pk, why="Wrong unit")], reason="Wrong unit")
    farm.refit()
    assert doubted(farm) == ["North"]
    cleaning.set_rules(**farm.asked, seen=1, rules=[], reason="Again")
    set_agreement(actor=cast.outsider, site=cast.other_site, agreement="")
    farm.sites[2].patients.update(in_pool=False)
    assert cast.refit(farm.drug).state == "failed"
    assert doubted(farm) == ["North"]


def test_a_model_without_safeguards_is_screened_all_the_same(farm, cast):
    farm.rewrite("safeguards = false\n" + farm.drug.revision.model_toml)
    farm.scale(1000, patient__site=cast.site).refit()
    assert doubted(farm) == ["North"]


def test_the_curator_is_told_when_the_live_version_holds_the_doubted_site(farm, cast):
    farm.scale(NMOL, patient__site=cast.site).refit()
    standing = vouch(farm)
    spoiled = farm.approved()
    cleaning.stop_vouching(actor=cast.curator, standing=standing)
    assert "fitted to a site that is now in doubt" in farm.refit().held_because
    assert farm.live == spoiled
