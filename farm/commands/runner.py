"""Parses a command's words, runs it, and turns what goes wrong into a message and an exit status."""

import atexit
import gc
import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from importlib import import_module
from pathlib import Path

from farm.commands import SUMMARIES
from farm.commands.terminal import say
from farm.engine.errors import Refusal

REFUSED = 1
NOT_CONVERGED = 3
BROKEN_PIPE = 141


def run_command(words: list[str]) -> int:
    name, *rest = words
    try:
        options = _parser(name).parse_args(rest)
    except SystemExit as stop:
        return int(stop.code or 0)
    # Imports and results make many objects and next to no cycles: the default spends a tenth of a run collecting.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        status: int = import_module(f"farm.commands.{name}").main(**vars(options))
    except Refusal as refusal:
        return _refuse(name, str(refusal))
    except MemoryError:
        return _refuse(name, "there is not enough memory for these data")
    except BrokenPipeError:
        # Python flushes standard output once more as it exits (see "Note on SIGPIPE" in its signal module).
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    return status


def _refuse(name: str, message: str) -> int:
    say(f"dosefarm {name}: {message}")
    return REFUSED


def _parser(name: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"dosefarm {name}", description=SUMMARIES[name], allow_abbrev=False)
    add = parser.add_argument
    add("model_path", metavar="MODEL", type=Path, help="the model, in TOML")
    add("data_path", metavar="DESIGN" if name == "simulate" else "DATA", type=Path, help="a text table or a workbook")
    if name == "fit":
        add("--save", metavar="FITTED", type=Path, help="write the fitted model to this file")
    if name == "advise":
        add("--window", metavar=("LOW", "HIGH"), nargs=2, type=_level, required=True, help="in the unit of DV")
    if name == "simulate":
        add("--seed", metavar="N", type=_seed, required=True, help="the same seed gives the same levels")
        add("--out", metavar="FILE", type=Path, help="write the CSV here, and not to standard output")
    else:
        add("--json", dest="as_json", action="store_true", help="print JSON, and not a report")
    add("--sheet", metavar="NAME", help="the sheet to read, where several of a workbook hold data")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where the file does not settle it")
    add("--dates", choices=["day-first", "month-first"], help="the order of dates, where the file does not settle it")
    return parser


def _level(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"“{text}” is not a number above 0, such as 350 or 0.6")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"“{text}” is not a whole number of 0 or more")
    return int(text)
