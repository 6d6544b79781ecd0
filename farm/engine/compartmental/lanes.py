"""Eight numbers that a kernel works on as one, so that the processor's vector units solve eight curves at once.

The points of a finite difference, the draws of the Monte Carlo EM and those of a posterior all come in such batches.
LLVM splits the vector on a processor with narrower units.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from farm.engine.compiled import Function, kernel

Lanes: TypeAlias = Any
WIDTH = 8


class Decorator(Protocol):
    def __call__(self, function: Function, /) -> Function: ...


# A kernel that allocates nothing needs no reference counts, for which the threads would contend.
_ENTRY: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
kernel_entry: Decorator = kernel(**_ENTRY)
kernel_inner: Decorator = kernel(**_ENTRY, no_cpython_wrapper=True)
kernel_inline: Decorator = kernel(**_ENTRY, no_cpython_wrapper=True, forceinline=True)

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


class LanesType(types.Type):
    pass


_LANES = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _lowered(build: Callable[..., Any]) -> Callable[..., Any]:
    """Generates `build(builder, *vectors)`, with a plain number copied to every lane."""

    def vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if kind == _LANES:
            return value
        number = context.cast(builder, value, kind, types.float64)
        first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)([0] * WIDTH))

    return lambda context, builder, signature, values: build(
        builder, *(vector(context, builder, *given) for given in zip(values, signature.args, strict=True))
    )


def _define_operator(sign: Callable[..., Any], instruction: str) -> None:
    type_callable(sign)(lambda context: lambda left, right: _LANES if _LANES in (left, right) else None)
    generate = _lowered(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))
    for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(sign, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _unary(build: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, value: (_LANES(value), _lowered(build)))


def _call(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


def _erfc(builder: Any, vector: Any) -> Any:
    for lane in map(ir.IntType(32), range(WIDTH)):
        vector = builder.insert_element(vector, _call(builder, "erfc", builder.extract_element(vector, lane)), lane)
    return vector


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    indices = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    place = [context.cast(builder, index, kind, types.intp) for index, kind in indices]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, place)
    return builder.bitcast(pointer, _DOUBLES.as_pointer())


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _address(context, builder, signature, values), align=8)


def _largest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [_DOUBLES])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fmax.v8f64"), values)


def _if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _low_bits_as_exponent(builder: Any, vector: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * WIDTH)), _DOUBLES)


spread = _unary(lambda builder, vector: vector)
sqrt = _unary(lambda builder, vector: _call(builder, "llvm.sqrt.v8f64", vector))
log = _unary(lambda builder, vector: _call(builder, "llvm.log.v8f64", vector))
erfc = _unary(_erfc)
_two_to_the = _unary(_low_bits_as_exponent)
largest = intrinsic(lambda typing, value: (types.float64(_LANES), _largest))
if_less = intrinsic(lambda typing, left, right, then, other: (_LANES(left, right, then, other), _lowered(_if_less)))
# `place` is the index of the first of eight neighbours along the last axis of a contiguous array.
load = intrinsic(lambda typing, array, place: (_LANES(array, place), _load))
store = intrinsic(lambda typing, array, place, value: (types.none(array, place, _LANES), _store))

# Adding this rounds a number, and leaves it in the low bits with the bias of a double's exponent.
_ROUNDER = 1.5 * 2.0**52 + 1023
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_TAYLOR = tuple(1 / math.factorial(order) for order in range(13, 0, -1))


@kernel_inline
def exp_and_expm1(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) = 2^n exp(r), with |r| <= ln(2)/2. The C library has no vector form that numba can call."""
    x = if_less(x, -700.0, -700.0, if_less(700.0, x, 700.0, x))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = spread(0.0)
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power = _two_to_the(rounded)
    excess = power * series * r
    return excess + power, excess + (power - 1.0)
