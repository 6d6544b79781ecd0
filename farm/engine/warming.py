"""Compiles every family's kernels ahead of their first use."""

from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

from farm.engine.families import NAMES


def compile_kernels() -> None:
    """Into the cache on disk. In processes, since numba compiles one function at a time in each."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
        list(processes.map(load_kernels, NAMES))


def load_kernels(family: str) -> None:
    import_module(f"farm.engine.{family}.family").FAMILY.warm_up()
