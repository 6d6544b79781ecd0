"""The job that refits each outcome scale of a drug against exposure. Nothing that doses reads its results."""

from dataclasses import replace
from typing import Any

import numpy as np
from django.db import transaction

from farm.curation.candidates import fitted
from farm.curation.screening import examine
from farm.drugs.actions import lock
from farm.drugs.definition import Scale
from farm.drugs.models import Drug, all_drugs
from farm.engine.dataset import Dataset
from farm.engine.errors import NotIdentifiable, Refusal
from farm.engine.expressions import parse
from farm.engine.model import Model
from farm.engine.model_file import parse_model, write_model
from farm.engine.response.model import default_model
from farm.engine.results import Fit
from farm.jobs.models import State
from farm.jobs.running import Run, enqueue
from farm.pool.disclosure import FEWEST_PATIENTS, blurred, blurred_note
from farm.pool.models import live_version
from farm.pool.reports import Report, estimates_of, plain, software
from farm.pool.snapshots import read_pool
from farm.research.disclosure import discreet
from farm.research.exposure import Exposures, fingerprint
from farm.research.models import ResponseFit
from farm.research.scales import REFIT, last_fits, own_model
from farm.sites.access import audit
from farm.sites.models import Role
from farm.sites.notifications import notify
from farm.studies.terms import parameters_of, values_of

TOO_FEW = f"Fewer than {FEWEST_PATIENTS} pooled patients have this outcome at a time when their level is known."
REVERSED = "The outcome falls as the level rises, so the model and its estimates are of the chance of a no."


def refit_outcomes(run: Run) -> None:
    drug = all_drugs().get(pk=run.job.subject)
    live, scales, models = live_version(drug), drug.definition.outcomes, _own_models(drug)
    run.progress(0.05, "Reading the pool")
    pool = read_pool(drug, live.revision.model if live else None)
    with discreet():
        left_out = [each.site for each in examine(pool).to_leave_out(drug)]
        exposures, made = Exposures(pool, left_out, live.model if live else None), []
        for done, scale in enumerate(scales):
            run.progress(0.3 + 0.7 * done / len(scales), f"Fitting: {scale.name}")
            made += _refitted(exposures, scale, models[scale.key])
    with transaction.atomic():
        lock(drug)
        _conclude(run, drug, made)
        if _own_models(drug) != models:
            enqueue(REFIT, drug.pk, actor=None)


def _own_models(drug: Drug) -> dict[str, str]:
    return {
        scale.key: own.model_toml if (own := own_model(drug, scale.key)) else "" for scale in drug.definition.outcomes
    }


def _conclude(run: Run, drug: Drug, made: list[ResponseFit]) -> None:
    names = {scale.key: scale.name for scale in drug.definition.outcomes}
    failed = [each for each in made if each.problem not in ("", TOO_FEW)]
    causes = " ".join(f"{names[each.scale]}: {each.problem}" for each in failed)
    if any((last := last_fits(drug, each.scale)[0]) is None or last.problem in ("", TOO_FEW) for each in failed):
        notify(Role.CURATOR, None, subject=f"A {drug} response model failed", body=f"{causes} The last curve stays.")
    for each in made:
        each.save()
        audit(run.job.requested_by, "stored response fit", each)
    if failed:
        run.finish(State.FAILED, causes)
    elif refitted := [names[each.scale] for each in made if not each.problem]:
        run.finish(State.DONE, f"Refitted: {'; '.join(refitted)}.")
    else:
        run.finish(State.SKIPPED, "No scale has new outcomes enough, or a new model.")


def _refitted(exposures: Exposures, scale: Scale, model_toml: str) -> list[ResponseFit]:
    """Nothing, if the last attempt was given the same."""
    drug, own = exposures.pool.history.drug, parse_model(model_toml) if model_toml else None
    data = exposures.table(scale.key, own.columns if own else ())
    enough = len(data.ids) >= FEWEST_PATIENTS
    made = ResponseFit(drug=drug, scale=scale.key, input_hash=fingerprint(data, model_toml, scale.range) * enough)
    if (last := last_fits(drug, scale.key)[0]) and last.input_hash == made.input_hash:
        return []
    try:
        with discreet():
            fit = _either_way(own or default_for(scale, data), scale, _enough(data))
            if fit.patients < FEWEST_PATIENTS:
                raise Refusal(TOO_FEW)
    except Refusal as refusal:
        made.problem = str(refusal)
    else:
        made.model_toml = write_model(fit.model)
        made.report = _report(fit, data) | {"unexposed": blurred(exposures.unexposed(scale.key)), "own": bool(own)}
    return [made]


def _enough(data: Dataset) -> Dataset:
    if len(data.ids) < FEWEST_PATIENTS:
        raise Refusal(TOO_FEW)
    return data


def default_for(scale: Scale, data: Dataset) -> Model:
    typical = float(f"{np.median(_enough(data).column('CONC')):.2g}")
    return default_model("score" if scale.range else "binary", typical_exposure=typical, score_range=scale.range)


def _either_way(model: Model, scale: Scale, data: Dataset) -> Fit:
    """A yes/no curve can only rise, and a relapse, say, becomes rarer with the level."""
    try:
        return fitted(model, data, None)
    except NotIdentifiable:
        outcome, level = data.column("DV"), np.log(data.column("CONC"))
        if scale.range or np.cov(outcome, level)[0, 1] >= 0:
            raise
    fit = fitted(model, negated(data), None)
    curve, bins = fit.details["curve"], fit.details["bins"]
    turned = {key: _complement(curve[other]) for key, other in (("estimate",) * 2, ("low", "high"), ("high", "low"))}
    details = {**fit.details, "curve": curve | turned, "bins": bins | {"mean": _complement(bins["mean"])}}
    return replace(fit, details=details, notes=[REVERSED, *fit.notes])


def negated(data: Dataset) -> Dataset:
    return replace(data, columns={**data.columns, "DV": 1 - data.column("DV")})


def _complement(chances: list[float | None]) -> list[float | None]:
    return [None if chance is None else 1 - chance for chance in chances]


def _report(fit: Fit, data: Dataset) -> Report:
    bins = fit.details["bins"]
    rounded = {
        "mean": [float(f"{mean:.2g}") for mean in bins["mean"]],
        "patients": list(map(blurred, bins["patients"])),
    }
    found: Report = plain(
        {
            "curve": fit.details["curve"],
            "bins": bins | rounded,
            "against_level": _is_against_level(fit.model, data),
            "reversed": REVERSED in fit.notes,
            "patients": blurred(fit.patients),
            "outcomes": blurred(fit.observations),
            "measured": round(float(data.column("MEASURED").mean()), 1),
            "estimates": estimates_of(fit),
            "notes": list(map(blurred_note, fit.notes)),
            "software": software(),
        }
    )
    return found


def _is_against_level(model: Model, data: Dataset) -> bool:
    """Whether the model's exposure is the level itself once a virtual drug has decayed, so that the window applies."""
    exposure, levels = parse(parameters_of(model)["EXPOSURE"]), np.quantile(data.column("CONC"), [0.25, 0.75])
    given: dict[str, Any] = {"CONC": levels, "DAYS": 1e12, "TIME": 1e12}
    values = {name: given.get(name.upper(), np.nan) for name in exposure.names} | values_of(model)
    return bool(np.allclose(exposure(values), levels, rtol=0.01))
