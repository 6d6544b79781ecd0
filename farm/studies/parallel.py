"""Runs a study's fits side by side."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from farm.engine.compiled import CORES

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], done: Callable[[float], None]) -> list[Result]:
    """`done` gets the share that is finished, in the caller's thread. If it raises, the rest is not started.

    Threads, since a worker's process may have no children; and not the engine's own, for which each fit waits.
    """
    pool = ThreadPoolExecutor(CORES)
    try:
        return list(_reported(pool.map(work, items), len(items), done))
    finally:
        pool.shutdown(cancel_futures=True)


def _reported(results: Iterator[Result], count: int, done: Callable[[float], None]) -> Iterator[Result]:
    for number, result in enumerate(results, 1):
        done(number / count)
        yield result
