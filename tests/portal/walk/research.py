"""A study that has not run yet, and an outcome scale."""

from farm.research import studies


def parameters(cast, chart):
    study = studies.start(actor=cast.curator, drug=chart.drug, kind="estimators", options={})
    return {"study": study.pk, "study_kind": "covariates", "scale": "response"}
