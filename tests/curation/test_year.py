"""The simulated year, in short."""

from django.utils import timezone

from farm.demo.year import WRONG_UNIT, Plan, Year
from farm.demo.year_results import Results
from farm.records.models import Level
from farm.sites.models import AuditEvent


def test_the_pool_learns_keeps_the_bad_site_out_and_flags_the_drift(db):
    year = Year(Plan(weeks_a_refit=4, advice_from_week=52, by_hand=False, mend_week=33), timezone.now())
    weeks = list(year.run())
    results = Results.of(year, weeks)
    assert [text for met, text in results.findings if not met] == []
    assert results.errors[-1] < results.errors[1] < results.errors[0]
    assert (results.doubted, weeks[-1].in_doubt) == ([28, 32], [])
    spoiled = [week.live for week in weeks if week.in_doubt and week.live == week.newest]
    assert {tuple(each.report["suspect_sites"]) for each in spoiled} == {(str(year.sites[WRONG_UNIT].pk),)}


def test_records_that_are_typed_in_go_through_the_actions(db):
    year = Year(Plan(weeks=6, patients=16, weeks_a_refit=3, advice_a_refit=2), timezone.now())
    last = list(year.run())[-1]
    assert AuditEvent.objects.filter(action="recorded level").count() == Level.objects.count() == last.levels > 16
    assert last.newest.levels > 16
