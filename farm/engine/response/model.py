"""The keys of a response model file, and a model for outcomes about which nothing is known yet."""

from collections.abc import Mapping
from math import isfinite
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from farm.engine.errors import ModelError
from farm.engine.expressions import Formula, parse
from farm.engine.model import Model, check_fixed
from farm.engine.values import Value

REQUIRED = {"binary": ("EXPOSURE", "C50", "GAMMA"), "score": ("EXPOSURE", "C50", "GAMMA", "E0", "EMAX")}
OPTIONAL = {"binary": ("LOGIT",), "score": ()}
RESERVED = frozenset({"ID", "SITE", "DV", "MDV", "CENS"})
MAX_EFFECTS = 3


class Residual(Value):
    additive: Annotated[float, Field(gt=0)]


class Fitted(Value):
    """`prior` keeps the values that the fit was given, so that a refit counts no outcome twice."""

    converged: bool
    prior: dict[str, float] = {}


class Response(Model):
    """With t = GAMMA ln(EXPOSURE / C50): P(yes) = expit(LOGIT + t), and a score is E0 + EMAX expit(t) + error."""

    family: Literal["response"] = "response"
    method: Literal["quadrature", "laplace", "none"] = "quadrature"
    outcome: Literal["binary", "score"]
    parameters: dict[str, Formula]
    residual: Residual | None = None
    additive_effects: tuple[Literal["E0", "EMAX"], ...] = ()
    hold: tuple[str, ...] = ()
    fitted: Fitted | None = None

    @property
    def binary(self) -> bool:
        return self.outcome == "binary"

    @property
    def names(self) -> frozenset[str]:
        """Every name that the expressions read, as it is written."""
        return frozenset().union(*map(self.reads, self.parameters))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(name.upper() for name in self.names - set(self.fixed))

    @property
    def held(self) -> frozenset[str]:
        return frozenset({*self.hold, *(f"fixed.{name}" for name, fixed in self.fixed.items() if fixed.hold)})

    @property
    def values(self) -> dict[str, Any]:
        """Every number that a fit can estimate, by path."""
        groups = {
            "fixed": {name: fixed.value for name, fixed in self.fixed.items()},
            "variances.patient": self.random.patient.variances,
            "covariances.patient": self.random.patient.covariances,
            "residual": dict(self.residual or {}),
        }
        return {f"{group}.{name}": value for group, own in groups.items() for name, value in own.items()}

    def reads(self, parameter: str) -> frozenset[str]:
        return parse(self.parameters[parameter]).names

    def adds_effect(self, parameter: str) -> bool:
        """Whether a patient's effect is added to the parameter. Otherwise its exponential multiplies it."""
        return parameter in ("LOGIT", *self.additive_effects)

    def with_values(self, values: Mapping[str, float]) -> Self:
        """With other values at some paths. Nothing is validated."""
        now = {**self.values, **values}
        fixed = {name: one.model_copy(update={"value": now[f"fixed.{name}"]}) for name, one in self.fixed.items()}
        spread = {kind: {name: now[f"{kind}.patient.{name}"] for name in own} for kind, own in self.random.patient}
        random = self.random.model_copy(update={"patient": self.random.patient.model_copy(update=spread)})
        residual = self.residual and self.residual.model_copy(update={"additive": now["residual.additive"]})
        return self.model_copy(update={"fixed": fixed, "random": random, "residual": residual})

    @model_validator(mode="after")
    def _is_a_structure(self) -> Self:
        known = (*REQUIRED[self.outcome], *OPTIONAL[self.outcome])
        if unknown := sorted(set(self.parameters) - set(known)):
            raise ValueError(f"parameters: {unknown[0]} is unknown; a {self.outcome} outcome has {', '.join(known)}")
        if missing := [name for name in REQUIRED[self.outcome] if name not in self.parameters]:
            raise ValueError(f"parameters: {missing[0]} is required")
        if reserved := sorted(self.columns & RESERVED):
            raise ValueError(f"parameters: {reserved[0]} cannot be a covariate")
        if self.binary == (self.residual is not None):
            raise ValueError("residual: a score needs additive, and a yes/no outcome has no residual")
        if self.binary and self.additive_effects:
            raise ValueError("additive_effects: only a score has E0 and EMAX")
        return self

    @model_validator(mode="after")
    def _has_its_effects(self) -> Self:
        if self.random.site.variances or self.random.occasion.variances:
            raise ValueError("random: a response model has patient effects only")
        allowed = [name for name in self.parameters if name != "EXPOSURE"]
        if strangers := sorted(set(self.random.patient.names) - set(allowed)):
            raise ValueError(f"random.patient: {strangers[0]} can have no effect; use {', '.join(allowed)}")
        if len(self.random.patient.names) > MAX_EFFECTS:
            raise ValueError(f"random.patient: a response model may have {MAX_EFFECTS} effects at most")
        return self

    @model_validator(mode="after")
    def _has_its_values(self) -> Self:
        check_fixed(self.fixed, self.names)
        if lists := [path for path, value in self.values.items() if isinstance(value, tuple)]:
            raise ValueError(f"{lists[0]}: a response model has no mixture, so give one number")
        for path in self.hold:
            if path not in self.values or path.startswith("covariances."):
                raise ValueError(f"hold: “{path}” is no fixed effect, variance or residual of this model")
        return self


def default_model(
    outcome: Literal["binary", "score"], *, typical_exposure: float, score_range: tuple[float, float] | None = None
) -> Model:
    """Over the columns CONC and DV. It assumes no effect, so that a flat outcome gets a flat curve."""
    if not (isfinite(typical_exposure) and typical_exposure > 0):
        raise ModelError("the typical exposure must be above 0")
    if score_range and not (isfinite(score_range[1] - score_range[0]) and score_range[0] < score_range[1]):
        raise ModelError("a score's lowest value must be below its highest")
    typical = float(typical_exposure)
    keys = _default_binary(typical) if outcome == "binary" else _default_score(typical, score_range)
    return Response.model_validate({"outcome": outcome, **keys})


def _default_binary(typical: float) -> dict[str, Any]:
    """Pinned at the typical exposure, since a flat curve has no C50. The floor lets a patient on no drug respond."""
    exposure = f"max(CONC, {typical / 20:.6g})"
    return {
        "fixed": {"logit": 0.0, "gamma": 1.0},
        "parameters": {"EXPOSURE": exposure, "C50": f"{typical:.6g}", "GAMMA": "gamma", "LOGIT": "logit"},
        "random": {"patient": {"variances": {"LOGIT": 1.0}}},
    }


def _default_score(typical: float, score_range: tuple[float, float] | None) -> dict[str, Any]:
    """Priors keep the curve's shape in place where the score does not move, or has not levelled off."""
    low, high = score_range or (-3.0, 3.0)
    width = high - low
    prior = {"prior_sd": width} if score_range else {}
    return {
        "fixed": {
            "e0": {"value": (low + high) / 2, **prior},
            "emax": {"value": 0.0, **prior},
            "log_c50": {"value": 0.0, "prior_sd": 1.0},
            "log_gamma": {"value": 0.4, "prior_sd": 0.5},
        },
        "parameters": {
            "EXPOSURE": "CONC",
            "C50": f"{typical:.6g} * exp(log_c50)",
            "GAMMA": "exp(log_gamma)",
            "E0": "e0",
            "EMAX": "emax",
        },
        "additive_effects": ("E0",),
        "random": {"patient": {"variances": {"E0": (width / 8) ** 2}}},
        "residual": {"additive": width / 8},
    }


MODEL = Response
