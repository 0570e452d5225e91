"""The element-wise primitives in ONNX operators, with NumPy's results in the corner cases."""

from collections.abc import Callable
from functools import partial

import numpy as np

from netling.backends.onnx.builder import INT64, OPERATORS, Value, where
from netling.core.dtypes import FLOAT32, INT32
from netling.core.primitive import PRIMITIVES


def widened(x: Value) -> Value:
    """Runtimes have few kernels for booleans and unsigned numbers, and int64 holds them all.

    Casting the result back drops the high bits, so that it wraps around as it should.
    """
    return x if x.dtype in (FLOAT32, INT32) else x.astype(INT64)


def _expm1(x: Value) -> Value:
    exponential = x.apply("Exp")  # near 0, subtracting 1 from it would leave few digits
    return where(abs(x) < 0.5, (0.5 * x).apply("Tanh") * (exponential + 1), exponential - 1)


def _log1p(x: Value) -> Value:
    """Near 0, the last factor makes up for what rounding took from `1 + x`."""
    total = 1 + x
    return where(total == 1, x, total.apply("Log") * where(abs(x) < 0.5, x / (total - 1), 1))


def _divide_whole(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient, rounded down, and the remainder. Both are 0 where `b` is."""
    a, b = a.astype(INT64), b.astype(INT64)  # the lowest int32, divided by -1, needs the room
    divisor = where(b == 0, 1, b)
    rest = a.apply("Mod", divisor)
    return where(b == 0, 0, (a - rest) / divisor), rest


def _divide_floats(a: Value, b: Value) -> tuple[Value, Value]:
    rest = a.apply("Mod", b, fmod=1)  # it has the sign of `a`, but NumPy's has that of `b`
    opposed = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    quotient = ((a - rest) / b).apply("Round") - opposed.astype(FLOAT32)
    return where(b == 0, a / b, quotient), where(opposed, rest + b, rest)


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    return _divide_floats(a, b) if a.dtype == FLOAT32 else _divide_whole(a, b)


def _power_of_two(exponent: Value) -> Value:
    """ONNX shifts no signed numbers, so shifts multiply or divide. 2**32 shifts everything out."""
    powers = exponent.builder.constant(2 ** np.arange(33, dtype=INT64))
    return powers.apply("Gather", where((exponent >= 0) & (exponent < 32), exponent, 32))


def _extreme(a: Value, b: Value, wins: Value) -> Value:
    return where(wins | a.apply("IsNaN") if a.dtype == FLOAT32 else wins, a, b)


def _operator(name: str, first: Value, *others: Value) -> Value:
    return first.apply(OPERATORS[name], *others)


ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: partial(_operator, name) for name in OPERATORS if name in PRIMITIVES},
    "expm1": _expm1,
    "log1p": _log1p,
    "floor_divide": lambda a, b: _divide(a, b)[0],
    "remainder": lambda a, b: _divide(a, b)[1],
    "maximum": lambda a, b: _extreme(a, b, a > b),
    "minimum": lambda a, b: _extreme(a, b, a < b),
    "left_shift": lambda a, by: a.astype(INT64) * _power_of_two(by),
    "right_shift": lambda a, by: _divide_whole(a, _power_of_two(by))[0],
}
