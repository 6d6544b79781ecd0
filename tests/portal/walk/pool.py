"""A rule, a trial fit, a query and a standing, for the pool's pages."""

from django.utils import timezone

from farm.curation import cleaning, queries, trials
from farm.pool.models import Query, Standing
from farm.pool.rules import Rule


def parameters(cast, chart):
    asked, rule = {"actor": cast.curator, "drug": chart.drug}, Rule(when="DV > 1000", why="High")
    cleaning.set_rules(**asked, seen=0, rules=[rule], reason="High")
    trial = trials.start_trial(**asked, model_toml=chart.drug.revision.model_toml, rules=[], reason="Without it")
    inquiry = queries.inquire(**asked, rule=rule, only_outliers=False)
    query = Query.objects.create(inquiry=inquiry, patient=chart.patient, level_id=chart.last_level.pk)
    Standing.objects.create(site=cast.site, drug=chart.drug, screened_at=timezone.now())
    return {"place": 0, "trial": trial.pk, "query": query.pk}
