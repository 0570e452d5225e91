"""Element-wise maths, each function beside its derivative.

In a gradient rule, `g` is the gradient of the result, `y` the result, and the inputs follow.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netling.core.creation import as_tensor, of_one_type
from netling.core.dtypes import BOOL, FLOAT32, INT32, Array, DType, Shape, supported
from netling.core.graph import GradientRule, Primitive
from netling.core.shortcut import with_shortcut
from netling.core.tensor import Operand, Tensor, apply
from netling.errors import InputError

# A minimax fit of erf(x) / x on [0, 4] by a fraction in x * x, which passes 1 / x before the limit.
ERF_ABOVE = [1.12837914, 0.193545872, 0.0531018577, 0.00388338079, 2.84567091e-4, 1.98678048e-6]
ERF_BELOW = [1.0, 0.504858118, 0.115350339, 0.0152073234, 0.0011855808, 3.74202187e-5]
ERF_LIMIT = 4.5
_MANY_CHOICES = 2048  # below it, `np.where` is quicker than three passes over the bits


@lru_cache(1024)
def common_shape(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(
            f"Shapes {' and '.join(map(str, shapes))} do not fit together. Counting from the "
            "last axis, lengths must be equal or 1; reshape or transpose one of them."
        ) from None


def _primitive(
    name: str,
    evaluate: Callable[..., Any],
    *gradients: GradientRule | None,
    result_dtype: Any = None,
) -> Primitive:
    def describe(*inputs: Any, dtype: Any = result_dtype) -> tuple[Shape, DType]:
        shape: Shape = ()
        for each in inputs:
            if each.shape and each.shape != shape:
                shape = common_shape(shape, each.shape) if shape else each.shape
        return shape, inputs[-1].dtype if dtype is None else dtype

    return Primitive(name, describe, evaluate, gradients, "elementwise")


def _elementwise(
    name: str,
    *gradients: GradientRule | None,
    min_dtype: DType = BOOL,
    result_dtype: DType | None = None,
    evaluate: Callable[..., Any] | None = None,
) -> Callable[..., Tensor]:
    """Define the primitive that NumPy calls `name`. Inputs are widened to `min_dtype` or beyond."""
    evaluate = evaluate or getattr(np, name)
    primitive = _primitive(name, evaluate, *gradients, result_dtype=result_dtype)
    count = len(gradients) or 2

    def function(*operands: Operand) -> Tensor:
        if len(operands) != count:
            raise TypeError(f"{name}() takes {count} tensor(s), but got {len(operands)}.")
        inputs = of_one_type(operands, min_dtype)
        if inputs[0].data.dtype.kind == "b" and not name.startswith("bitwise"):
            inputs = of_one_type(inputs, INT32)  # booleans count as 0 and 1
        if not gradients and result_dtype is None and inputs[0].dtype.kind == "f":
            raise InputError(f"{name} needs integers or booleans, but got {inputs[0].dtype}.")
        return apply(primitive, *inputs)

    takes_floats = bool(gradients) or result_dtype is not None
    result = with_shortcut(primitive, function) if count == 2 and takes_floats else function
    result.__name__ = result.__qualname__ = name
    result.__doc__ = f"`{name}` of each element, with NumPy's broadcasting."
    return result


def _erf(x: Array) -> Array:
    """NumPy has none."""
    if x.dtype != FLOAT32:
        return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)
    x = np.clip(x, -ERF_LIMIT, ERF_LIMIT)
    above, below = (np.polyval(np.array(c[::-1], FLOAT32), x * x) for c in (ERF_ABOVE, ERF_BELOW))
    return np.asarray(np.clip(x * above / below, -1, 1))


def _where(condition: Array, a: Array, b: Array) -> Array:
    """NumPy branches on each element, and a ReLU's are unpredictable. Masking bits does not."""
    if condition.size < _MANY_CHOICES or a.dtype != FLOAT32:
        return np.where(condition, a, b)
    a, b = a.view(INT32), b.view(INT32)
    return np.asarray((a ^ b) * condition ^ b).view(FLOAT32)


def _extreme_gradient(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    """The winner of a maximum or minimum gets the gradient; on a tie each side gets half."""
    return where(wins, g, where(ties, 0.5 * g, 0))


_of_floats = partial(_elementwise, min_dtype=FLOAT32)  # integers become floats first

negative = _elementwise("negative", lambda g, y, x: -g)
absolute = _elementwise("absolute", lambda g, y, x: g * sign(x))
floor = _of_floats("floor", None)
sqrt = _of_floats("sqrt", lambda g, y, x: 0.5 * g / y)
exp = _of_floats("exp", lambda g, y, x: g * y)
expm1 = _of_floats("expm1", lambda g, y, x: g * (y + 1))
log = _of_floats("log", lambda g, y, x: g / x)
log1p = _of_floats("log1p", lambda g, y, x: g / (1 + x))
sin = _of_floats("sin", lambda g, y, x: g * cos(x))
cos: Callable[..., Tensor] = _of_floats("cos", lambda g, y, x: -g * sin(x))
tanh = _of_floats("tanh", lambda g, y, x: g * (1 - y * y))
erf = _of_floats("erf", lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x), evaluate=_erf)

add = _elementwise("add", lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract = _elementwise("subtract", lambda g, y, a, b: g, lambda g, y, a, b: -g)
multiply = _elementwise("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
divide = _of_floats("divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
floor_divide = _elementwise("floor_divide", None, None)
remainder = _elementwise("remainder", lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b))
maximum = _elementwise(
    "maximum",
    lambda g, y, a, b: _extreme_gradient(g, a > b, a == b),
    lambda g, y, a, b: _extreme_gradient(g, b > a, a == b),
)
minimum = _elementwise(
    "minimum",
    lambda g, y, a, b: _extreme_gradient(g, a < b, a == b),
    lambda g, y, a, b: _extreme_gradient(g, b < a, a == b),
)
_power: Callable[..., Tensor] = _of_floats(
    "power",
    lambda g, y, a, b: where(b == 0, 0, g * b * _power(a, b - 1)),
    lambda g, y, a, b: where(a == 0, 0, g * y * log(a)),
)

less: Callable[..., Tensor] = _elementwise("less", result_dtype=BOOL)
less_equal: Callable[..., Tensor] = _elementwise("less_equal", result_dtype=BOOL)
equal: Callable[..., Tensor] = _elementwise("equal", result_dtype=BOOL)
bitwise_and = _elementwise("bitwise_and")
bitwise_or = _elementwise("bitwise_or")
bitwise_xor = _elementwise("bitwise_xor")
left_shift = _elementwise("left_shift")
right_shift = _elementwise("right_shift")

_WHERE = _primitive(
    "where",
    _where,
    None,
    lambda g, y, condition, a, b: where(condition, g, 0),
    lambda g, y, condition, a, b: where(condition, 0, g),
)
_CAST = _primitive("cast", lambda x, dtype: x.astype(dtype), lambda g, y, x, dtype: g)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. This is the `if` of compiled code."""
    return apply(_WHERE, astype(condition, BOOL), *of_one_type((a, b)))


def astype(x: Operand, dtype: DTypeLike) -> Tensor:
    """`x` converted to another element type."""
    x, dtype = as_tensor(x), supported(dtype)
    return x.read() if x.data.dtype == dtype else apply(_CAST, x, dtype=dtype)


def power(base: Operand, exponent: Operand) -> Tensor:
    """`base ** exponent`. Small whole exponents and square roots take a faster, exact way."""
    if isinstance(exponent, int | float) and isinstance(base, Tensor):
        if abs(exponent) == 0.5:
            return sqrt(base) if exponent > 0 else 1 / sqrt(base)
        if exponent in range(-8, 0):
            return power(1 / base, -exponent)
        if exponent in range(1, 9):
            result = base = of_one_type((base, exponent))[0].read()
            for _ in range(int(exponent) - 1):
                result = result * base
            return result
    return _power(base, exponent)


def invert(x: Operand) -> Tensor:
    """`not` for booleans; for integers, every bit flipped."""
    x = as_tensor(x)
    return bitwise_xor(x, True if x.dtype == BOOL else np.asarray(-1).astype(x.dtype))


def square(x: Operand) -> Tensor:
    """`x * x`."""
    return multiply(x, x)


def sign(x: Operand) -> Tensor:
    """-1, 0 or 1."""
    x = as_tensor(x).detach()
    return where(x > 0, 1, where(x < 0, -1, x))


def clip(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """`x` held between two bounds, either of which may be None."""
    x = as_tensor(x)
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def isfinite(x: Operand) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return absolute(x) < math.inf
