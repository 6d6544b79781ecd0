"""The base of every value that is read from a TOML file."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Place: TypeAlias = tuple[str | int, ...]


class Value(BaseModel):
    """Validated and immutable. An unknown key, NaN and infinity are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def faults(error: ValidationError) -> list[tuple[Place, str]]:
    """Each fault as the path of its key and a plain sentence."""
    plain = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    return [
        (fault["loc"], plain.get(fault["type"], fault["msg"].removeprefix("Value error, ")))
        for fault in error.errors(include_url=False)
    ]


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, place))}: {cause}" if place else cause for place, cause in faults(error))
