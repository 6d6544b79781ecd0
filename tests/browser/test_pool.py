"""A curator cleans the pool and a site answers, in a browser, with real workers."""

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from farm.pool.models import Query
from farm.records.models import Level
from tests.browser.session import PHONE, assert_usable, click, fill
from tests.curation.farming import Farm
from tests.services.stack import wait_for


@pytest.mark.usefixtures("transactional_db")
def test_a_curator_cleans_the_pool_and_the_site_answers(stack, cast, visit):
    farm = Farm(cast).add(20)
    farm.approved()
    farm.add(8).scale(20, pk=Level.objects.filter(patient__site=cast.site, value__gt=300).first().pk).refit()
    with stack() as server:
        curator = visit(server.url + reverse("cleaning", args=["clozapine"]), cast.curator, PHONE)
        click(curator, "Query levels")
        fill(curator, {"Condition": "DV > 3000", "Question for the site": "Is a digit too many?"})
        click(curator, "Send")
        click(curator, "Add a rule")
        fill(curator, {"Condition": "DV > 3000", "Reason": "Not survivable"})
        click(curator, "Go on")
        expect(curator.get_by_text("A trial fit is never published.")).to_be_visible()
        assert_usable(curator)
        click(curator, "Put these rules in force")
        click(curator, "Put them in force")
        expect(curator.get_by_text("Levels where DV > 3000", exact=True)).to_be_visible()
        version = wait_for(farm.drug.versions.exclude(rule_set=None).first)
        for tab in ("Scoreboard", "Sites", "Population model", f"Version {version.number}"):
            click(curator, tab)
            assert_usable(curator)
        click(curator, "Refit from its snapshot")
        expect(curator.get_by_text("the same estimates")).to_be_visible()
        curator.goto(reverse("curator_jobs"))
        expect(curator.locator("#workers tr", has_text="Refits")).to_contain_text("Alive")

        wait_for(Query.objects.exists)
        page = visit(server.url + reverse("clinician_pool", args=[cast.site.pk]), cast.clinician, PHONE)
        click(page, "Answer the queries")
        expect(page.get_by_text("Is a digit too many?")).to_be_visible()
        assert_usable(page)
        click(page, "It is right")
        expect(page.get_by_text("No query is waiting.")).to_be_visible()
