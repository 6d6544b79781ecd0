"""Whether a site's levels of a drug can be trusted."""

from farm.drugs.models import Drug
from farm.pool.models import Standing


def doubt_about(site_id: int, drug: Drug) -> str:
    """What looks wrong with the site's data, in words for its clinicians. Empty if nothing does."""
    doubted = Standing.objects.filter(site=site_id, drug=drug, vouched_by=None).values_list("doubt", flat=True)
    doubt = doubted.first()
    return f"This site's {drug} levels are in doubt, so no dose is worked out from them. {doubt}" if doubt else ""
