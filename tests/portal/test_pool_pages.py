"""The pool's pages: what they show to whom, and what their forms do."""

import csv
import io
import re
from html import unescape

import pytest
from django.urls import reverse

from farm.advice.actions import decide
from farm.curation import cleaning
from farm.engine.families import family_of
from farm.engine.model_file import parse_model
from farm.pool.disclosure import blurred_note
from farm.pool.models import pin_of, rule_set_of
from farm.pool.rules import Rule
from farm.records.models import Level
from farm.sites.models import Site
from tests.cast import pooled_site, signed_in
from tests.curation.farming import farm as farm

CURATORS = ["drug", "scoreboard", "pool_sites", "diagnostics"]


def text(user, name, *more):
    response = signed_in(user).get(reverse(name, args=more))
    assert response.status_code == 200
    return unescape(response.content.decode())


def figures(user, url, key):
    return list(csv.reader(io.StringIO(signed_in(user).get(url, {"csv": key}).content.decode("utf-8-sig"))))


def test_every_chart_has_a_sentence_and_its_figures(farm, cast, django_assert_max_num_queries):
    Site.objects.filter(name="West").update(name="=1+1")
    farm.approved()
    version, found = farm.add(10).refit(), {}
    for name in CURATORS:
        with django_assert_max_num_queries(45) as queries:
            page = text(cast.curator, name, "clozapine")
        assert not [each for each in queries if "records_" in each["sql"]]
        keys = re.findall(r'<p class="help">[^<]{30,} <a href="\?csv=([\w-]+)"', page)
        assert len(keys) == page.count('class="card plot"') + page.count('id="parameters"') > 1
        found |= {key: figures(cast.curator, reverse(name, args=["clozapine"]), key) for key in keys}
    wanted = (
        "parameters variation effects factors error repeat bias coverage window screen growth sites-intercept check"
    )
    assert set(found) > set(wanted.split())
    assert all(len(rows) > 1 and len(set(map(len, rows))) == 1 for rows in found.values())
    assert "'=1+1" in [row[0] for row in found["screen"]]
    dose = [float(row[3]) for row in found["parameters"] if row[0] == "Dose exponent" and row[2] == str(version.number)]
    assert dose == [version.model.fixed["dose"].value]
    assert sum(float(row[1]) for row in found["variation"][1:]) == pytest.approx(100, abs=0.3)


def test_a_sites_figures_agree_with_its_records(farm, cast):
    farm.refit()
    own = Level.objects.filter(patient__site=cast.site)
    page = text(cast.manager, "manager_pool_drug", cast.site.pk, "clozapine")
    assert f"<strong>{own.count()}</strong> usable levels" in page
    assert f"<strong>{own.filter(value__range=(350, 600)).count() / own.count():.0%}</strong>" in page
    assert "Another site" in page
    assert "South" not in page


def test_nothing_points_at_the_few_patients_of_a_small_site(farm, cast):
    small = pooled_site("Tiny")
    version = farm.add(3, [small]).approved()
    assert str(small.pk) in version.model.fitted.sites
    sites = text(cast.curator, "pool_sites", "clozapine")
    row = re.search(r"<tr><td><strong>Tiny.*?</tr>", sites, re.S)[0]
    assert (re.findall(r"\d+", row), sites.count("Tiny")) == (["10"], 1)
    exported = parse_model(text(cast.curator, "model_file", "clozapine", version.number))
    assert set(exported.fitted.sites) == {str(site.pk) for site in farm.sites}
    assert (exported.fixed, family_of(exported).can_dose(exported)) == (version.model.fixed, True)
    for name in ("version", "model_card"):
        page = text(cast.curator, name, "clozapine", version.number)
        assert "of about 80 patients" in page
        assert not re.search(rf"(?<![\d.]){version.patients}\b(?!\.\d)", re.sub(r"<[^>]+>|[0-9a-f]{64}", " ", page))
    assert blurred_note("Censored levels: 2.") == "Censored levels: under 10."


def test_a_site_in_doubt_reads_why_and_others_do_not(farm, cast):
    farm.scale(3.06, patient__site=cast.site).refit()
    for user, name in ((cast.manager, "manager_pool"), (cast.clinician, "clinician_pool")):
        assert "measured in nmol/L" in text(user, name, cast.site.pk)
    assert "doubt" not in text(cast.outsider, "manager_pool_drug", cast.other_site.pk, "clozapine")
    curator, url = signed_in(cast.curator), reverse("vouch", args=["clozapine", cast.site.pk])
    curator.post(url, {"seen": curator.get(url).context["form"]["seen"].value(), "reason": "Their assay differs"})
    assert "Their assay differs" in text(cast.manager, "manager_pool", cast.site.pk)


def test_after_a_rollback_a_site_sees_its_advice_from_the_withdrawn_version(farm, cast):
    first, second = farm.approved(), farm.add(1).refit()
    chart = cast.patient("SEEN-1", SMOKER=0).arrives("clozapine", 100, 200).level(450, days=1, adherence="confirmed")
    note = decide(actor=cast.clinician, recommendation=chart.recommendation(), decision="accepted")
    assert "SEEN-1" not in text(cast.clinician, "withdrawn_advice", cast.site.pk)
    given = {"instead_of": second.number, "reason": "A bad import"}
    signed_in(cast.curator).post(reverse("version", args=["clozapine", first.number]), given)
    assert (farm.live, pin_of(farm.drug).version) == (first, first)
    assert re.search(r"SEEN-1.*A bad import", text(cast.clinician, "withdrawn_advice", cast.site.pk), re.S)
    assert "was withdrawn" in text(cast.clinician, "note", cast.site.pk, chart.patient.uuid, note.pk)
    assert "SEEN-1" not in text(cast.outsider, "withdrawn_advice", cast.other_site.pk)


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"when": "DV >"}, "when"),
        ({"when": "SHOES > 1"}, "when"),
        ({}, "when"),
        ({"since": "2026-02-02", "until": "2026-01-01"}, "until"),
    ],
)
def test_a_bad_rule_is_refused_beside_its_field(cast, given, field):
    drug = cast.drug("clozapine")
    given = given | {"why": "Why", "then": "keep", "seen": 0}
    form = signed_in(cast.curator).post(reverse("add_rule", args=["clozapine"]), given).context["form"]
    assert (list(form.errors), rule_set_of(drug)) == ([field], None)


def test_a_rule_is_not_removed_from_a_list_that_has_changed(cast):
    drug, rules = cast.drug("clozapine"), [Rule(when="DV > 1", why="One"), Rule(when="DV > 2", why="Two")]
    cleaning.set_rules(actor=cast.curator, drug=drug, seen=0, rules=rules, reason="Both")
    for _ in range(2):
        signed_in(cast.curator).post(reverse("remove_rule", args=["clozapine", 0]), {"seen": 1, "reason": "Twice"})
    assert rule_set_of(drug).rules == rules[1:]
