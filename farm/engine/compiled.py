"""Compiles kernels with numba, and runs them on every core."""

import hashlib
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

CORES: int = numba.config.NUMBA_NUM_THREADS
CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("dosefarm") / "kernels")


def kernel(function: Function | None = None, **options: Any) -> Any:
    """`numba.njit`, cached and free of the GIL. `parallel=True` would kill forked workers: use `in_threads`."""

    def compiled(function: Function) -> Function:
        numba.config.CACHE_DIR = str(_cache_folder(Path(inspect.getfile(function)).parent))
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))

    return compiled(function) if function else compiled


@cache
def _cache_folder(package: Path) -> Path:
    """Named by every kernel source of the package: numba alone misses a change to a callee in another file."""
    sources = [path.read_bytes() for path in sorted(package.glob("*.py"))]
    kernels = [Path(__file__).read_bytes(), *(source for source in sources if b"@kernel" in source)]
    return CACHE / hashlib.sha256(b"".join(kernels)).hexdigest()[:16]


def in_threads(work: Callable[[int, int], Result], count: int, *, least: int = 1) -> list[Result]:
    """Call `work(start, stop)` on slices of `range(count)`, each of `least` items or more, in parallel."""
    parts = max(1, min(CORES, count // least))
    first, *others = pairwise(count * part // parts for part in range(parts + 1))
    futures = [_pool(os.getpid()).submit(work, *bounds) for bounds in others]
    return [work(*first), *(future.result() for future in futures)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(CORES)
