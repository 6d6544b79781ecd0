"""Storing a version, and making one live. Call these in a transaction that has locked the drug."""

import platform
from dataclasses import asdict
from importlib.metadata import version as installed
from typing import Any

import numpy as np
from django.db.models import Max
from pydantic_core import from_json, to_json

from farm.engine.errors import Refusal
from farm.engine.families import family_of
from farm.engine.results import Fit
from farm.pool.models import Publication, Version
from farm.pool.snapshots import Pool
from farm.sites.access import audit
from farm.sites.models import User

SOFTWARE = ("dosefarm", "numpy", "scipy", "numba")


def store(version: Version, *, actor: User | None) -> Version:
    version.number = (version.drug.versions.aggregate(last=Max("number"))["last"] or 0) + 1
    version.save(force_insert=True)
    audit(actor, "stored version", version)
    return version


def make_live(version: Version, *, actor: User | None, reason: str) -> None:
    if not family_of(version.model).can_dose(version.model):
        raise Refusal("This model cannot dose anyone: it lacks a value, or cannot tell how the level follows the dose.")
    Publication.objects.create(drug=version.drug, version=version, actor=actor, reason=reason)
    audit(actor, "made version live", version)


def report_of(fit: Fit, pool: Pool) -> dict[str, Any]:
    """One estimate for each class of a mixture gets the class's number in its name."""
    estimates: dict[str, dict[str, Any]] = {}
    for path, found in fit.estimates.items():
        classes = enumerate(found, 1) if isinstance(found, tuple) else [(0, found)]
        estimates |= {f"{path} (class {number})" if number else path: asdict(each) for number, each in classes}
    data = pool.data
    assert data.site is not None
    levels_by_site = np.bincount(data.site[~np.isnan(data.column("DV"))], minlength=len(data.sites))
    report = {
        # Lists keep their order, which JSON objects in PostgreSQL do not.
        "estimates": [{"path": path, **estimate} for path, estimate in estimates.items()],
        "effects": [{"term": term, **asdict(effect)} for term, effect in fit.effects.items()],
        "levels_by_site": dict(zip(data.sites, levels_by_site.tolist(), strict=True)),
        "left_out": pool.left_out,
        "minus2ll": fit.minus2ll,
        "on_boundary": list(fit.on_boundary),
        "notes": list(fit.notes),
        "details": dict(fit.details),
        "optimiser": dict(fit.optimiser),
        "fit_seconds": fit.fit_seconds,
        "software": {"python": platform.python_version()} | {name: installed(name) for name in SOFTWARE},
    }
    plain: dict[str, Any] = from_json(to_json(report, inf_nan_mode="null", fallback=lambda value: value.tolist()))
    return plain
