"""Arithmetic over named columns. An expression is data: it is parsed and walked, never run as Python."""

import ast
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from farm.engine.errors import ModelError

MAX_LENGTH = 2000
MAX_DEPTH = 100

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
COMPARISONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
FOLDS: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}

Evaluator = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Expression:
    text: str
    names: frozenset[str]
    _evaluate: Evaluator

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Evaluate over arrays or numbers. An empty input (NaN) gives NaN, through a comparison too."""
        with np.errstate(all="ignore"):
            return self._evaluate(values)


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ModelError(f"an expression may have {MAX_LENGTH} characters at most")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"“{text}” is not an arithmetic expression") from None
    names: set[str] = set()
    evaluate = _build(tree.body, names, depth=0)
    return Expression(text, frozenset(names), evaluate)


Formula = Annotated[str, AfterValidator(lambda text: parse(text).text)]


def _build(node: ast.expr, names: set[str], depth: int) -> Evaluator:
    if depth > MAX_DEPTH:
        raise ModelError(f"an expression may be nested {MAX_DEPTH} deep at most")

    def applied(function: Callable[..., Any], *operands: ast.expr) -> Evaluator:
        parts = [_build(operand, names, depth + 1) for operand in operands]
        return lambda values: function(*(part(values) for part in parts))

    match node:
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
            return lambda values: float(number)
        case ast.Name(id=name):
            names.add(name)
            return lambda values: values[name]
        case ast.BinOp(op=ast.BitXor()):
            raise ModelError("write a power as ** and not as ^")
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return applied(OPERATORS[type(operator)], left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return applied(OPERATORS[type(sign)], operand)
        case ast.Compare(left, tests, others) if all(type(test) in COMPARISONS for test in tests):
            return applied(lambda *operands: _compare(tests, operands), left, *others)
        case ast.Call(ast.Name(id=name), [argument], []) if name in UNARY_FUNCTIONS:
            return applied(UNARY_FUNCTIONS[name], argument)
        case ast.Call(ast.Name(id=name), [_, _, *_] as arguments, []) if name in FOLDS:
            return applied(lambda *operands: reduce(FOLDS[name], operands), *arguments)
    functions = ", ".join([*UNARY_FUNCTIONS, *FOLDS])
    raise ModelError(f"“{ast.unparse(node)[:60]}” is not allowed: use arithmetic, comparisons and {functions}")


def _compare(tests: list[ast.cmpop], operands: tuple[Any, ...]) -> Any:
    outcome: Any = 1.0
    for test, (left, right) in zip(tests, pairwise(operands), strict=True):
        holds = COMPARISONS[type(test)](np.real(left), np.real(right))
        outcome = outcome * np.where(np.isnan(left) | np.isnan(right), np.nan, holds)
    return outcome
