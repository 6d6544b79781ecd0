"""Rules, trial fits, proposals, queries, and a version over again."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone

from farm.curation import cleaning, queries, trials
from farm.engine.errors import Refusal
from farm.pool.models import waiting_versions
from farm.pool.rules import Rule
from farm.pool.snapshots import has_lost_patients, read_pool
from farm.records import actions as records
from farm.records.models import Level, Patient
from tests.curation.farming import checks, mails

HIGH = Rule(when="DV > 700", why="Too high")


def again(farm, version):
    job = trials.reproduce(actor=farm.cast.curator, version=version)
    farm.work()
    job.refresh_from_db()
    return job


def test_a_rule_matches_by_condition_site_and_dates(farm, cast):
    day = (timezone.now() - timedelta(days=70)).date()
    rule = Rule(when="(DV > 300) * FEMALE", site=cast.site.pk, since=day, until=day + timedelta(days=50), why="Why")
    women = [p.pk for p in cast.site.patients.all() if records.Record.of(p).identity.sex == "female"]
    matching = Level.objects.filter(patient__in=women, value__gt=300, at__date__range=(rule.since, rule.until))
    gone = set(read_pool(farm.drug).data.lines.tolist()) - set(read_pool(farm.drug, rules=[rule]).data.lines.tolist())
    assert gone == set(matching.values_list("pk", flat=True)) != set()


def test_rules_are_versioned_with_the_model(farm):
    first = farm.approved()
    rule_set = cleaning.set_rules(**farm.asked, seen=0, rules=[HIGH], reason="Too high")
    second = farm.refit()
    assert (first.rule_set, second.rule_set) == (None, rule_set)
    assert first.levels - second.levels == Level.objects.filter(value__gt=700).count() > 0
    with pytest.raises(Refusal, match="changed the rules"):
        cleaning.set_rules(**farm.asked, seen=0, rules=[], reason="Stale")
    for bad in (Rule(when="SHOE_SIZE > 3", why="Why"), Rule(why="Everything")):
        with pytest.raises(ValidationError):
            cleaning.set_rules(**farm.asked, seen=1, rules=[bad], reason="Bad")


def test_a_trial_fit_is_checked_and_changes_nothing(farm, cast):
    first = farm.approved()
    farm.scale(3.06, patient__site=cast.site)
    trial = trials.start_trial(**farm.asked, model_toml=farm.drug.revision.model_toml, rules=[HIGH], reason="Try")
    farm.work()
    trial.refresh_from_db()
    assert set(checks(trial)) == {"Fit", "Forecasts", "Doses"}
    assert trial.report["levels"] % 10 == trial.report["left_out"]["BY_RULE"] % 10 == 0
    assert (farm.drug.versions.latest("number"), farm.live, mails(cast.manager)) == (first, first, [])
    with pytest.raises(ValidationError, match="TOML"):
        trials.start_trial(**farm.asked, model_toml="[", rules=[], reason="Try")


def test_a_proposal_waits_and_becomes_the_drugs_model_when_published(farm):
    first, written = farm.approved(), farm.drug.revision.model_toml
    proposed = written.replace("[terms]", '[terms]\nage_squared = "((AGE - 40) / 10) ** 2"')
    trial = trials.propose(**farm.asked, model_toml=proposed, reason="A study found it")
    farm.work()
    trial.refresh_from_db()
    assert (farm.live, farm.drug.revision.model_toml, "Doses" in checks(trial.version)) == (first, written, True)
    assert farm.add(1).refit() == farm.live
    assert waiting_versions(farm.drug) == [trial.version]
    farm.publish(trial.version)
    assert farm.drug.revision.model_toml == proposed
    assert farm.refit() == farm.live
    assert "age_squared" in farm.live.model.fixed


def test_a_version_is_reproduced_whatever_has_changed_since_but_for_erasure(farm, cast):
    cleaning.set_rules(**farm.asked, seen=0, rules=[Rule(when="DV < 150", why="Low")], reason="Low")
    version = farm.scale(3.06, patient__site=cast.other_site).refit()
    assert version.report["suspect_sites"]
    level = Level.objects.filter(patient__site=cast.site).first()
    records.amend_level(actor=cast.clinician, level=level, why="Wrong tube", set_aside="Wrong tube")
    Patient.objects.filter(pk=cast.site.patients.last().pk).update(site=farm.sites[2])
    cleaning.set_rules(**farm.asked, seen=1, rules=[], reason="No more")
    farm.add(2).rewrite(farm.drug.revision.model_toml.replace("0.261", "0.3"))
    assert (again(farm, version).state, has_lost_patients(version.snapshot)) == ("done", False)
    farm.scale(1.001, pk=level.pk)
    assert "no longer give the same table" in again(farm, version).message
    level.patient.delete()
    assert "cannot be reproduced" in again(farm, version).message
    assert has_lost_patients(version.snapshot)


def test_a_suspect_level_goes_to_its_own_site_once_and_is_answered_there(farm, cast):
    farm.approved()
    typos = [Level.objects.filter(patient=patient, value__gt=300).last() for patient in cast.site.patients.all()[:2]]
    farm.scale(30, pk__in=[each.pk for each in typos])
    rule = Rule(when="DV > 2000", why="Is this right?")
    inquiry, repeat = (queries.inquire(**farm.asked, rule=rule, only_outliers=True) for _ in range(2))
    farm.work()
    assert {each.level_id for each in queries.open_queries(cast.site)} == {each.pk for each in typos}
    assert (repeat.queries.count(), len(mails(cast.clinician)), mails(cast.outsider)) == (0, 1, [])
    query = inquiry.queries.get(level_id=typos[0].pk)
    for stranger in (cast.outsider, cast.curator):
        with pytest.raises(PermissionDenied):
            queries.confirm(actor=stranger, query=query)
    queries.confirm(actor=cast.clinician, query=query)
    records.amend_level(actor=cast.clinician, level=typos[1], why="A typo", set_aside="A typo")
    assert queries.progress_of(inquiry) == {"waiting": 0, "right": 1, "mended": 1}
