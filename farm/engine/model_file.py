"""Models to and from TOML text."""

import tomllib
from functools import lru_cache

import tomli_w
from pydantic import ValidationError

from farm.engine.errors import ModelError
from farm.engine.families import model_type
from farm.engine.model import Model
from farm.engine.values import explain

MAX_CHARACTERS = 1_000_000


@lru_cache(maxsize=64)
def parse_model(text: str) -> Model:
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"a model may have {MAX_CHARACTERS:,} characters at most")
    try:
        keys = tomllib.loads(text)
    except ValueError as error:
        raise ModelError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise ModelError("not valid TOML: it is nested too deeply") from None
    keys |= {name: keys[name].strip().lower() for name in ("family", "method") if isinstance(keys.get(name), str)}
    try:
        return model_type(keys.get("family")).model_validate(keys)
    except ValidationError as error:
        raise ModelError(explain(error)) from None


def write_model(model: Model) -> str:
    keys = model.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    return tomli_w.dumps({"family": model.family, "method": model.method, **keys})
