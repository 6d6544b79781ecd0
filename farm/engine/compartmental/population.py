"""A model's values as arrays: for one class of the mixture, and for one or several variants of the values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from farm.engine.compartmental.events import Events, typical_values
from farm.engine.compartmental.kinetics import PARAMETERS
from farm.engine.compartmental.model import PLACES, Compartmental
from farm.engine.compartmental.residual import Error
from farm.engine.model import in_class
from farm.engine.values import Floats

PARTS = ("additive", "proportional", "log")


@dataclass(frozen=True)
class Population:
    """The first axis is the variant. `roots[level]` times its transpose is the covariance of that level's effects."""

    model: Compartmental
    fixed: dict[str, Floats]
    roots: dict[str, Floats]
    residual: dict[str, Floats]
    share: Floats

    def loadings(self, *levels: str) -> Floats:
        """How standard normal effects at these levels move each log parameter."""
        blocks = []
        for level in levels:
            root = self.roots[level]
            blocks.append(np.zeros((len(root), PARAMETERS, root.shape[2])))
            blocks[-1][:, places(self.model, level)] = root
        return np.concatenate(blocks, axis=2)

    @property
    def errors(self) -> Floats:
        errors = np.zeros((len(self.share), 4))
        for name, values in self.residual.items():
            errors[:, PARTS.index(name)] = np.abs(values)
        errors[:, 3] = self.model.residual.combine == "sum"
        return errors

    @property
    def error(self) -> Error:
        return Error(*self.errors[0])

    def typical(self, events: Events) -> Floats:
        """For each segment, under the first variant."""
        fixed = {name: values[:1] for name, values in self.fixed.items()}
        typical = typical_values(self.model, fixed, events.covariates, (1, len(events.openers)))[0]
        events.check_typical(typical)
        return typical  # type: ignore[no-any-return]

    def sensitivity(self, name: str, covariates: Mapping[str, Floats], segments: int) -> Floats:
        """The slope of each segment's log parameters in a fixed effect, whatever the units of its covariate."""
        value = self.fixed[name][0]
        for step in (1e-6 * abs(value) or 1e-18) * 1e3 ** np.arange(8):
            fixed = {other: values[:1] for other, values in self.fixed.items()} | {name: value + np.array([0, step])}
            typical = typical_values(self.model, fixed, covariates, (2, segments))
            with np.errstate(all="ignore"):
                change = np.nan_to_num(np.log(typical[1] / typical[0]), posinf=0, neginf=0)
            if np.abs(change).max() > 1e-9:
                break
        return change / step  # type: ignore[no-any-return]


def places(model: Compartmental, level: str) -> list[int]:
    return [PLACES[name] for name in model.levels[level].names]


def populations(model: Compartmental) -> list[Population]:
    """The model as it stands, class by class."""
    return [
        Population(
            model,
            {name: np.array([in_class(fixed.value, index)]) for name, fixed in model.fixed.items()},
            {level: root_of(effects.matrix(index))[None] for level, effects in model.levels.items()},
            {name: np.array([in_class(value, index)]) for name, value in model.residual.parts.items()},
            np.array([share / sum(model.mixture)]),
        )
        for index, share in enumerate(model.mixture)
    ]


def root_of(covariance: Floats) -> Floats:
    """Cholesky's factor, which a singular matrix has too."""
    root = np.zeros_like(covariance)
    for column in range(len(covariance)):
        rest = covariance[column:, column] - root[column:, :column] @ root[column, :column]
        if rest[0] > 1e-12 * covariance[column, column]:
            root[column:, column] = rest / np.sqrt(rest[0])
    return root


def site_shifts(model: Compartmental, events: Events) -> Floats:
    """The fitted effect of each site of the data on each log parameter. A site that the fit did not see has none."""
    shifts = np.zeros((max(len(events.data.sites), 1), PARAMETERS))
    known = model.fitted.sites if model.fitted else {}
    for index, site in enumerate(events.data.sites):
        for name in set(known.get(site, {})) & set(model.random.site.names):
            shifts[index, PLACES[name]] = known[site][name].mean
    return shifts
