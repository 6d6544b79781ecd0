"""Names what the data cannot tell. No message holds anything of a patient."""

import numpy as np

from farm.engine.errors import NotIdentifiable
from farm.engine.response import hill
from farm.engine.response.optimum import Optimum
from farm.engine.response.rows import Rows, fixed_values
from farm.engine.response.space import STEP, Space, around
from farm.engine.values import Floats

# Of the log odds, for one standard deviation of ln EXPOSURE.
FLAT = 0.01
NO_RISE = (
    "the outcome does not {} with exposure, so it has no C50. Where doses are raised for patients who do not respond, "
    "an outcome can be flat or reversed although the drug works"
)


def check_variation(space: Space, rows: Rows) -> None:
    model = space.model
    if np.ptp(rows.outcome) == 0:
        always = f": it is always {'yes' if rows.outcome[0] else 'no'}" if model.binary else ""
        raise NotIdentifiable(f"the outcome never varies{always}")
    shaping = model.reads("GAMMA") & {axis.name for axis in space.fixed_axes}
    exposure = hill.parameter(model, "EXPOSURE", {**rows.covariates, **fixed_values(model)})
    if shaping and np.ptp(exposure) <= 1e-9 * np.max(exposure):
        raise NotIdentifiable("the exposure never varies, so nothing tells how the outcome depends on it")
    if rows.patients < 2 and any(axis.kind == "deviation" for axis in space.axes):
        raise NotIdentifiable("one patient cannot tell a variance between patients")
    if len(rows) <= len(_unaided(space)):
        raise NotIdentifiable("there are too few outcomes: a fit needs more of them than it has fixed effects")


def check_design(space: Space, rows: Rows, point: Floats) -> None:
    """From the predictor's slopes beside `point`, where a value of exactly 0 hides no other."""
    model, places = space.model, _unaided(space)
    if not places:
        return
    names = np.array([space.axes[place].name for place in places])
    population = space.population(around(point + 0.01 * np.cos(np.arange(len(point)))))

    def table(index: int) -> Floats:
        return hill.typical(model, {**rows.covariates, **population.fixed_at(index)}, len(rows))

    up, down = np.array(
        [[hill.predictor(model, table(1 + place + side)) for place in places] for side in (0, len(point))]
    )
    exposed = (table(0)[:, 0] > np.log(hill.NO_EXPOSURE) / 2) | (not model.binary)
    design = (up - down).T[exposed] / (2 * STEP)
    if not np.isfinite(design).all():
        return
    if model.binary and exposed.any() and np.ptp(rows.outcome[exposed]) == 0:
        raise NotIdentifiable("the outcome never varies where there is any exposure")
    design /= np.maximum(np.linalg.norm(design, axis=0), 1e-100)
    _check_rank(design, names.tolist())
    outer = ~np.isin(names, list(model.reads("EXPOSURE")))
    if model.binary and outer.any():
        _check_separation(design[:, outer], rows.outcome[exposed], names[outer].tolist())


def _unaided(space: Space) -> list[int]:
    """The places of the free fixed effects that have no prior."""
    return [place for place, axis in enumerate(space.fixed_axes) if not space.model.fixed[axis.name].prior_sd]


def _involved(names: list[str], direction: Floats) -> list[str]:
    return [name for name, part in zip(names, np.abs(direction), strict=True) if part > 0.1 * np.abs(direction).max()]


def _check_rank(design: Floats, names: list[str]) -> None:
    sizes, directions = np.linalg.eigh(design.T @ design)
    if sizes[0] < 1e-13:
        lost = _involved(names, directions[:, 0])
        if len(lost) == 1:
            raise NotIdentifiable(f"the data cannot tell {lost[0]}: it changes no outcome. Hold it, or leave it out")
        raise NotIdentifiable(
            f"the data cannot tell {' and '.join(lost)} apart: a covariate or the exposure varies too little. "
            "Hold one, or leave it out"
        )


def _check_separation(design: Floats, outcome: Floats, names: list[str]) -> None:
    """Newton's steps in a logistic regression die away unless a direction parts the outcomes."""
    basis, triangle = np.linalg.qr(design)
    signs, logit = 2 * outcome - 1, np.zeros(len(outcome))
    for _ in range(28):
        wrong = hill.expit(-signs * logit)
        information = (basis.T * wrong * (1 - wrong)) @ basis
        step = np.linalg.lstsq(information, basis.T @ (signs * wrong), rcond=1e-15)[0]
        towards = signs * (basis @ step)
        if np.abs(towards).max() < 1e-4:
            return
        if towards.min() > -1e-8 * towards.max():
            raise NotIdentifiable(
                "the outcomes are separated: the exposure or a covariate parts yes from no without exception, so there "
                f"is no finite estimate of {' and '.join(_involved(names, np.linalg.solve(triangle, step)))}"
            )
        logit += signs * towards


def check_direction(optimum: Optimum) -> None:
    """A yes/no outcome must move with exposure as the model's GAMMA says, or at least not plainly against it."""
    space, rows = optimum.space, optimum.likelihood.rows
    model = space.model
    if not model.binary or not model.reads("GAMMA") & {axis.name for axis in space.fixed_axes}:
        return
    sign = np.sign(hill.parameter(model, "GAMMA", {**space.medians, **fixed_values(model)}))
    gamma, se = optimum.steepness
    if "LOGIT" in model.parameters:
        if model.safeguards and sign * gamma < -1.96 * se:
            raise NotIdentifiable(
                f"the outcome {'falls' if sign > 0 else 'rises'} with exposure, against the model. Raising the dose "
                "for patients who do not respond, or lowering it after an adverse effect, can cause that"
            )
        return
    ratio = optimum.likelihood.typical(space.population(optimum.point[None]))[:, 0]
    exposure = hill.parameter(
        model, "EXPOSURE", {**rows.covariates, **space.population(optimum.point[None]).fixed_at(0)}
    )
    exposed = exposure > 0
    if abs(gamma) * np.std(np.log(exposure[exposed])) < FLAT or abs(np.median(ratio[exposed])) > 15:
        raise NotIdentifiable(NO_RISE.format("fall" if sign < 0 else "rise"))
