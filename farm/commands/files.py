"""What the commands read and write. Every refusal that passes through here names its file."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from farm.engine.errors import ModelError, Refusal


@contextmanager
def naming(path: Path | str, model_path: Path | None = None) -> Iterator[None]:
    """Put the file's name before a refusal: the model's, if one is given and the fault is the model's."""
    try:
        yield
    except Refusal as refusal:
        blamed = model_path if model_path and isinstance(refusal, ModelError) else path
        raise Refusal(f"{blamed}: {refusal}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refusal(f"{path}: {(error.strerror or str(error)).lower()}") from None


def check_target(target: Path, *inputs: Path) -> None:
    """Refuse before the work, and not after it, a file that must not or cannot be written."""
    with naming(target):
        if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
            raise Refusal("this is one of the input files: choose another name")
        if target.is_dir():
            raise Refusal("this is a folder: give a file's name")
        if not target.resolve().parent.is_dir():
            raise Refusal("its folder does not exist")
        if not os.access(target if target.exists() else target.resolve().parent, os.W_OK):
            raise Refusal("permission denied")


def write_file(target: Path, content: bytes) -> None:
    """Whole or not at all. A link is followed, and a device or a pipe is written to, never replaced."""
    with naming(target):
        if target.exists() and not target.is_file():
            target.write_bytes(content)
            return
        target = target.resolve()
        draft = target.with_name(f".dosefarm-{os.urandom(8).hex()}")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def show(content: bytes | str) -> None:
    if isinstance(content, str):
        content = content.encode(sys.stdout.encoding, "backslashreplace")
    with naming("standard output"):
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


def show_json(value: Any) -> None:
    """Strict JSON: NaN and infinity are null."""
    show(to_json(value, inf_nan_mode="null", fallback=lambda from_numpy: from_numpy.tolist()) + b"\n")
