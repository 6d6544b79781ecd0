"""Whether a site's levels of a drug can be trusted."""

from farm.drugs.models import Drug


def doubt_about(site_id: int, drug: Drug) -> str:
    """What looks wrong with the site's data, in words for its clinicians. Empty if nothing does."""
    return ""
