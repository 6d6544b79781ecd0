from datetime import timedelta

from farm.api.tokens import issue


def parameters(cast, chart):
    token, _ = issue(actor=cast.manager, site=cast.site, name="Laboratory", scopes=["cds"], life=timedelta(days=1))
    return {"api_token": token.pk, "unknown": "nothing", "job_id": 1}
