"""When a refit goes live by itself, and when it waits."""

from dataclasses import replace

import pytest
from django.utils import timezone

from farm.curation import actions, candidates, refit
from farm.curation.scoreboard import overall_drift
from farm.demo import published
from farm.demo.loading import load
from farm.demo.seed import use_reference_model
from farm.drugs.actions import save_drug
from farm.drugs.models import all_drugs
from farm.engine.model import Fixed
from farm.pool.models import live_version, waiting_versions
from farm.pool.snapshots import named_rows
from farm.records.models import Level
from tests.curation.farming import checks, mails


def test_more_of_the_same_passes_every_check_and_goes_live(farm):
    farm.add(25).approved()
    version = farm.add(15).refit()
    assert checks(version) == {"Fit": True, "Forecasts": True, "Doses": True}
    assert (farm.live, version.publications.get().actor) == (version, None)
    assert farm.refit() == version
    assert farm.job.state == "skipped"


def test_the_forecasts_are_of_new_levels_by_a_fit_that_has_not_seen_them(farm, monkeypatch):
    first, fits, forecast = farm.approved(), [], []
    real_fit, real_forecast = candidates.fitted, candidates.forecast_levels
    monkeypatch.setattr(candidates, "fitted", lambda m, data, *more: fits.append(data) or real_fit(m, data, *more))
    monkeypatch.setattr(candidates, "forecast_levels", lambda *a: forecast.append(real_forecast(*a)) or forecast[-1])
    second = farm.add(15).refit()
    whole, blind = (set(data.lines.tolist()) for data in fits)
    held = set(forecast[0].line.tolist())
    assert len(held) >= 30
    assert held == set(forecast[1].line.tolist()) == whole - blind
    assert held.isdisjoint(named_rows(first.snapshot)["level"].tolist())
    assert second.levels == len(whole)


def test_a_candidate_that_forecasts_worse_waits(farm, monkeypatch):
    first, real = farm.approved(), candidates.fitted

    def spoiled(*given):
        fit = real(*given)
        return replace(fit, model=fit.model.model_copy(update={"fixed": fit.model.fixed | {"smoker": Fixed(value=1)}}))

    monkeypatch.setattr(candidates, "fitted", spoiled)
    version = farm.add(20).refit()
    assert (checks(version)["Forecasts"], farm.live) == (False, first)
    assert "larger than the live model's" in version.held_because


def test_small_steps_cannot_add_up_unseen(farm, cast):
    approved = farm.add(25).approved()
    told = len(mails(cast.curator))
    first, second = farm.scale(1.13).refit(), farm.scale(1.13).refit()
    assert (first.held_because, farm.live) == ("", first)
    assert f"from {approved}, the last that a person approved" in second.held_because
    assert second.report["shift"]["from"] == first.number
    assert second.report["shift"]["overall"]["new_patients"] == pytest.approx(1 / 1.13, abs=0.03)
    third = farm.scale(1.01).refit()
    assert waiting_versions(farm.drug) == [third]
    assert len(mails(cast.curator)) == told + 1


def test_a_move_in_one_subgroup_holds_the_version(farm):
    farm.add(25).approved()
    version = farm.scale(1.45, patient__site=farm.sites[2]).refit()
    assert version.report["suspect_sites"] == []
    assert version.report["shift"]["overall"]["change"] < candidates.MAX_DOSE_SHIFT
    assert checks(version)["Doses"] is False
    assert "(West)" in version.held_because


def test_a_model_with_other_terms_is_compared_and_waits(farm):
    first, text = farm.approved(), farm.drug.revision.model_toml
    text = "\n".join(line for line in text.splitlines() if not line.startswith("female"))
    farm.rewrite(text.replace("[terms]", '[terms]\nweight = "log(AGE / 40)"'))
    version = farm.add(15).refit()
    assert (farm.live, "changed model" in version.held_because) == (first, True)
    assert version.report["comparison"]["live"]["forecasts"] >= 30
    assert version.report["shift"]["overall"]["patients"] == 120


def test_a_model_of_another_family_is_compared_and_waits(farm):
    first, keys = farm.approved(), farm.drug.definition.model_dump(mode="json")
    keys["dosing"]["intervals_h"], keys["indications"][0]["targets"] = [12], {"trough": [350, 600]}
    text = """family = "compartmental"
        fixed = { cl = { value = 0.025, lower = 0 }, smoking = 0.3 }
        parameters = { CL = "cl * exp(smoking * SMOKER)", V = "0.6", KA = "1" }
        random.patient.variances = { CL = 0.2 }
        residual = { log = 0.3 }"""
    save_drug(**farm.asked, seen=str(farm.drug.revision_id), keys=keys, model_toml=text)
    version = farm.add(15).refit()
    assert (farm.live, "changed model" in version.held_because) == (first, True)
    assert version.report["comparison"]["live"]["forecasts"] >= 30
    assert 0.6 < version.report["shift"]["overall"]["own_patients"] < 1.6


def test_a_compartmental_pool_is_checked_scored_and_published(cast):
    drug = use_reference_model(cast.curator, cast.drug("phenobarbital"))
    load(list(published.phenobarbital(drug, [cast.site, cast.other_site], timezone.now())))
    later = Level.objects.filter(patient__code__gt="PHEN-030")
    later.update(set_aside="Not yet")
    cast.refit(drug)
    actions.publish(actor=cast.curator, version=drug.versions.get(number=2), instead_of=1, reason="Seen")
    for level in later:
        level.pk, level.set_aside = None, ""
        level.save()
    cast.refit(drug)
    version = drug.versions.get(number=3)
    assert set(checks(version)) == {"Fit", "Forecasts", "Doses"}
    assert (live_version(drug) == version) == (False not in checks(version).values())
    assert version.report["diagnostics"]["variation"]["patient"] > 0.3
    assert drug.scores.latest("id").figures["all"]["live"]["rmse"] < 0.4


def test_a_fit_that_a_curator_overtook_waits_and_is_done_again(farm, monkeypatch):
    first, real = farm.approved(), refit.version_of

    def overtaken(*given):
        actions.publish_prior(**farm.asked, reason="Meanwhile")
        return real(*given)

    with monkeypatch.context() as patch:
        patch.setattr(refit, "version_of", overtaken)
        version = farm.add(1).refit()
    assert (version.held_because, farm.live.number) == (refit.OVERTAKEN, first.number + 1)
    assert farm.refit().number == version.number + 1


def test_a_failed_refit_is_told_once_and_leaves_the_live_model(farm, cast):
    first, told = farm.approved(), len(mails(cast.curator))
    farm.rewrite(farm.drug.revision.model_toml.replace("[terms]", '[terms]\nodd = "log(SMOKER)"'))
    jobs = [cast.refit(all_drugs().get(slug="clozapine")) for _ in range(2)]
    assert [job.state for job in jobs] == ["failed"] * 2
    assert (farm.live, len(mails(cast.curator))) == (first, told + 1)
    assert "refit failed" in mails(cast.curator)[-1]


def test_the_scoreboard_waits_for_ten_patients_and_loses_none_of_their_levels(farm):
    first = farm.approved()
    farm.add(2).refit()
    assert not farm.drug.scores.exclude(forecaster=None).exists()
    last = farm.add(6).refit()
    score = farm.drug.scores.latest("id")
    assert (score.forecaster, score.until) == (first, last)
    assert score.figures["all"]["live"]["forecasts"] == pytest.approx(last.levels - first.levels, abs=5)
    assert set(score.figures["repeat"]) == {"live", "prior", "usual"}


def test_a_shift_that_every_site_shares_shows_as_a_drift_of_the_whole_pool(farm):
    farm.add(25).approved()
    farm.add(15).refit()
    assert overall_drift(list(farm.drug.scores.order_by("id"))) is None
    old = Level.objects.latest("id").pk
    farm.add(40).scale(1.5, pk__gt=old).refit()
    assert overall_drift(list(farm.drug.scores.order_by("id"))).factor > 1.1
