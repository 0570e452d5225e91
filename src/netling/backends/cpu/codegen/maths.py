"""Each element-wise primitive as vector instructions.

No maths library is linked, so the transcendental functions are built here. They are accurate to
a few units in the last place of float32, and treat infinities and NaN as NumPy does.
"""

import math
import operator
from collections.abc import Callable, Sequence

from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector
from netling.core.maths import ERF_ABOVE, ERF_BELOW, ERF_LIMIT

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's low bits
_LOG_2_HIGH = 0.693359375  # so few bits that a multiple of it is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
# A minimax fit of e^x for x within log(2) / 2 of zero, with a relative error below 1e-7.
_EXP = [1.0, 0.999999707, 0.499991488, 0.16667637, 0.0418980309, 0.00829029621]
# A minimax fit of tanh(x) / x on [0, 9] by a fraction, which passes 1 / x before x is 10.
_TANH_ABOVE = [1.0, 0.133839803, 0.00349899614, 2.06612636e-05, 1.34198235e-08]
_TANH_BELOW = [1.0, 0.467173018, 0.0258902066, 0.000329103847, 7.80473001e-07]


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`half` and `small` such that e^x = 2 * half * e^small, for x from -87.5 to 89."""
    rounder = _ROUNDER + 126  # the exponent's bias, less one
    shifted = x * (1 / math.log(2)) + rounder
    doublings = shifted - rounder
    small = x + doublings * -_LOG_2_HIGH + doublings * -_LOG_2_LOW
    return (shifted.converted("bitcast", "int32") << 23).converted("bitcast", "float32"), small


def exp(x: Vector) -> Vector:
    half, small = _exp_parts(x.clamped(-87.5, 89))
    return half * _polynomial(small, [2 * each for each in _EXP])


def expm1(x: Vector) -> Vector:
    half, small = _exp_parts(x.clamped(-20, 89))
    rest = small + small * small * _polynomial(small, [1 / math.factorial(n) for n in range(2, 8)])
    return (half * rest + (half - 0.5)) * 2


def _s_curve(x: Vector, limit: float, above: Sequence[float], below: Sequence[float]) -> Vector:
    """An odd function that runs from -1 to 1, as `x` times a fraction in `x * x`."""
    x = x.clamped(-limit, limit)
    square = x * x
    return (x * _polynomial(square, above) / _polynomial(square, below)).clamped(-1, 1)


def log(x: Vector) -> Vector:
    # x = mantissa * 2^doublings with the mantissa near 1, where a short series for atanh does.
    bits = x.converted("bitcast", "int32")
    doublings = (bits - 0x3F3504F3) >> 23  # the bits of the square root of one half
    mantissa = (bits - (doublings << 23)).converted("bitcast", "float32")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 11, 2)])
    count = doublings.converted("sitofp", "float32")
    result = count * _LOG_2_HIGH + (count * _LOG_2_LOW + series)
    return result.where(x > 0, math.nan).unless(x.equals(0), -math.inf).where(x < math.inf, x)


def log1p(x: Vector) -> Vector:
    total = x + 1
    lost = (x - (total - 1)) / total  # what rounding the sum dropped
    return log(total) + lost.where(abs(x) < 1, 0)


def _shifted_sine(x: Vector, phase: float) -> Vector:
    """sin(x + phase * pi). Multiples of pi are counted in float64, which keeps large x accurate."""
    rounder = 1.5 * 2**52
    wide = x.converted("fpext", "float64")
    shifted = (wide * (1 / math.pi) + phase) + rounder
    rest = (wide - ((shifted - rounder) - phase) * math.pi).converted("fptrunc", "float32")
    rest = rest.clamped(-1.6, 1.6)
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)]
    value = rest + rest * rest * rest * _polynomial(rest * rest, terms)
    flips = shifted.converted("bitcast", "int64").converted("trunc", "int32") << 31
    return (value.converted("bitcast", "int32") ^ flips).converted("bitcast", "float32")


def power(base: Vector, exponent: Vector) -> Vector:
    size = exp(exponent * log(abs(base))).unless(exponent.equals(0) | abs(base).equals(1), 1)
    whole = exponent.call("floor").equals(exponent)
    odd = whole & ~((exponent * 0.5).call("floor") * 2).equals(exponent)
    signed = size.call("copysign", base).where(odd, size)
    return signed.unless((base < 0) & (base > -math.inf) & ~whole, math.nan)


def _divmod(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Python's `divmod`. An integer divided by zero gives zeros, as in NumPy, and never traps."""
    if a.is_float:
        wide = a.converted("fpext", "float64")
        divisor = b.converted("fpext", "float64")
        whole = (wide / divisor).call("floor")
        rest = wide - (whole * divisor).unless(whole.equals(0), 0)
        return whole.converted("fptrunc", "float32"), rest.converted("fptrunc", "float32")
    if a.is_signed:
        divisor = b.unless(b.equals(0) | b.equals(-1), 1)
        whole = a.binary("sdiv", divisor)
        rest = a.binary("srem", divisor)
        rounded_up = ~rest.equals(0) & ((rest ^ b) < 0)
        whole = (whole - 1).where(rounded_up, whole)
        rest = (rest + b).where(rounded_up, rest)
        whole = (-whole).where(b.equals(-1), whole)
    else:
        divisor = b.unless(b.equals(0), 1)
        whole = a.binary("udiv", divisor)
        rest = a.binary("urem", divisor)
    return whole.unless(b.equals(0), 0), rest


def _shift(a: Vector, by: Vector, direction: Callable[[Vector, Vector], Vector]) -> Vector:
    """LLVM leaves a shift by the whole width undefined; NumPy shifts everything out."""
    width = ELEMENTS[a.dtype].width
    gone = direction(direction(a, a.like(width - 1)), a.like(1))
    return direction(a, by & (width - 1)).where((by >= 0) & (by < width), gone)


def _extreme(a: Vector, b: Vector, wins: Vector) -> Vector:
    best = a.where(wins, b)
    return best.where(a.equals(a), a) if a.is_float else best  # NaN on either side wins


def cast(x: Vector, dtype: str) -> Vector:
    if dtype == "bool":
        return ~x.equals(0)
    if dtype.startswith("float"):
        return x.converted("fpext" if x.is_float else "sitofp" if x.is_signed else "uitofp", dtype)
    if x.is_float:  # LLVM leaves NaN and values out of range undefined
        whole = "int64" if dtype == "uint32" else "int32"
        bound = 2.0 ** (ELEMENTS[whole].width - 1)
        x = x.where(abs(x) < bound, -bound).converted("fptosi", whole)
    narrower = ELEMENTS[dtype].width < ELEMENTS[x.dtype].width
    return x.converted("trunc" if narrower else "zext", dtype)


ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    "negative": operator.neg,
    "absolute": operator.abs,
    "floor": lambda x: x.call("floor"),
    "sqrt": lambda x: x.call("sqrt"),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "sin": lambda x: _shifted_sine(x, 0),
    "cos": lambda x: _shifted_sine(x, 0.5),
    "tanh": lambda x: _s_curve(x, 10, _TANH_ABOVE, _TANH_BELOW),
    "erf": lambda x: _s_curve(x, ERF_LIMIT, ERF_ABOVE, ERF_BELOW),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "maximum": lambda a, b: _extreme(a, b, a > b),
    "minimum": lambda a, b: _extreme(a, b, a < b),
    "power": power,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Vector.equals,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda a, by: _shift(a, by, operator.lshift),
    "right_shift": lambda a, by: _shift(a, by, operator.rshift),
    "where": lambda condition, a, b: a.where(condition, b),
}
