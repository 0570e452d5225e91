"""Sums, extremes and the statistics that follow from them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.core.arranging import flip
from netling.core.creation import arange, as_tensor, of_one_type
from netling.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT8, Array, DType, Shape
from netling.core.graph import Primitive
from netling.core.maths import clip, exp, isfinite, log, sqrt, square, where
from netling.core.shapes import as_axes, broadcast_to, reshape, squeeze, swapaxes
from netling.core.tensor import Axes, Operand, Tensor, apply, override
from netling.errors import InputError

LONG_SUM = 1024  # from this many terms on, float32 is summed in float64
_SHORT_ROW = 7  # NumPy adds so few in order, so their layout changes no bit
_MANY_ELEMENTS = 2048


def _describe(x: Any, axes: Shape) -> tuple[Shape, DType]:
    return tuple(1 if axis in axes else length for axis, length in enumerate(x.shape)), x.dtype


def _laid_out(x: Array, axes: Shape) -> Array:
    """NumPy reduces many short rows, as of a few classes, ten times faster column by column."""
    if x.size < _MANY_ELEMENTS or type(x) is not np.ndarray or axes != (x.ndim - 1,):
        return x
    return np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1) if x.shape[-1] <= _SHORT_ROW else x


def _max(x: Array, axes: Shape) -> Any:
    return _laid_out(x, axes).max(axes, keepdims=True)


def _min(x: Array, axes: Shape) -> Any:
    return _laid_out(x, axes).min(axes, keepdims=True)


def _sum(x: Array, axes: Shape) -> Any:
    could_be_long = x.size >= LONG_SUM and x.dtype == FLOAT32
    if could_be_long and math.prod(x.shape[axis] for axis in axes) >= LONG_SUM:
        return np.add.reduce(x, axes, FLOAT64, keepdims=True).astype(FLOAT32)
    return np.add.reduce(_laid_out(x, axes), axes, x.dtype, keepdims=True)


def _extreme_gradient(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> Tensor:
    winners = (x == y).astype(g.dtype)
    return winners * (g / sum(winners, axes, keepdims=True))  # ties share the gradient


_SUM = Primitive(
    "sum", _describe, _sum, (lambda g, y, x, axes: broadcast_to(g, x.shape),), "reduction"
)
_MAX = Primitive("max", _describe, _max, (_extreme_gradient,), "reduction")
_MIN = Primitive("min", _describe, _min, (_extreme_gradient,), "reduction")
_CUMSUM = Primitive(  # along the last axis
    "cumsum",
    lambda x: (x.shape, x.dtype),
    lambda x: x.cumsum(-1, FLOAT64 if x.dtype == FLOAT32 else x.dtype).astype(x.dtype),
    (lambda g, y, x: flip(cumsum(flip(g, -1), -1), -1),),  # an element is in all later totals
)


def _reduce(primitive: Primitive, operand: Operand, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(operand)
    given, shape = x.data.dtype, x.data.shape
    axes = as_axes(axis, len(shape))
    if given is not FLOAT32 and given in (BOOL, UINT8):
        x = x.astype(INT32)
    if primitive is not _SUM and 0 in shape and any(shape[each] == 0 for each in axes):
        raise InputError(f"An empty tensor of shape {shape} has no {primitive.name}imum.")
    reduced: Sequence[int] = axes
    if 1 in shape and not override("apply", x):  # along an axis of length 1, there is nothing to do
        reduced = [each for each in axes if shape[each] != 1]
    x = apply(primitive, x, axes=tuple(sorted(reduced))) if reduced else x.read()
    if not keepdims:
        x = reshape(x, [length for each, length in enumerate(shape) if each not in axes])
    return x if x.data.dtype is given or primitive is _SUM else x.astype(given)


def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum along the given axes; of everything by default."""
    return _reduce(_SUM, x, axis, keepdims)


def max(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along the given axes."""
    return _reduce(_MAX, x, axis, keepdims)


def min(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along the given axes."""
    return _reduce(_MIN, x, axis, keepdims)


def mean(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The average along the given axes."""
    x = as_tensor(x)
    x, axes = x if x.dtype.kind == "f" else x.astype(FLOAT32), as_axes(axis, x.ndim)
    total = sum(x, axes, keepdims)
    if count_of := override("count", x):
        counts = count_of(x, axes)
        return total / (counts if keepdims or not counts.ndim else squeeze(counts, axes))
    count = math.prod(x.shape[each] for each in axes)
    return total if count == 1 else total / count


def var(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The variance: the mean squared distance from the mean."""
    x = as_tensor(x)
    # The distances sum to zero, so no gradient flows through the mean, but a second one does.
    centred = x - mean(x.detach(), axis, keepdims=True)
    drift = mean(centred, axis, keepdims)
    return mean(square(centred), axis, keepdims) - square(drift - drift.detach())


def std(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return sqrt(var(x, axis, keepdims))


def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    """The running total along an axis; of all elements in a row by default."""
    if axis is None:
        x, axis = reshape(x, -1), 0
    (x,) = of_one_type([as_tensor(x)], INT32)
    return swapaxes(apply(_CUMSUM, swapaxes(x, axis, -1)), axis, -1)


def logsumexp(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along the given axes, without overflow."""
    (x,) = of_one_type([as_tensor(x)], FLOAT32)
    largest = max(x.detach(), axis, keepdims=True)
    shifted = x - where(isfinite(largest), largest, 0)
    total = sum(exp(clip(shifted, None, 80)), axis, keepdims=True)  # only padding can be so large
    result = log(where(total == 0, 1, total)) + largest
    return result if keepdims else squeeze(result, as_axes(axis, x.ndim))


def norm(
    x: Operand, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """The Euclidean length along the given axes, or another norm as in `np.linalg.norm`.

    Where it is zero, so is its gradient.
    """
    (x,) = of_one_type([as_tensor(x)], FLOAT32)
    axes = as_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return _vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise InputError(
            f"There is no norm with ord={ord!r} over {len(axes)} axes. Vectors take any number, "
            "and matrices 'fro', 1, -1, inf or -inf. For the Euclidean length, leave ord out."
        )
    summed, compared = axes if ord in (1, -1) else axes[::-1]  # column sums, or row sums
    extreme = max if ord in (1, math.inf) else min
    result = extreme(sum(abs(x), summed, keepdims=True), compared, keepdims=True)
    return result if keepdims else squeeze(result, axes)


def _vector_norm(x: Tensor, order: float, axes: Shape, keepdims: bool) -> Tensor:
    if math.isinf(order):
        return (max if order > 0 else min)(abs(x), axes, keepdims)
    if order in (0, 1):
        return sum(abs(x) if order else (x != 0).astype(x.dtype), axes, keepdims)
    total = sum(square(x) if order == 2 else abs(x) ** order, axes, keepdims)
    return where(total == 0, 0, where(total == 0, 1, total) ** (1 / order))


def any_true(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sum(x != 0, axis, keepdims) > 0


def all_true(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sum(x == 0, axis, keepdims) == 0


def _position(primitive: Primitive, operand: Operand, axis: int | None) -> Tensor:
    x = as_tensor(operand).detach()
    if axis is None:
        x, axis = reshape(x, -1), 0
    (axis,) = as_axes(axis, x.ndim)
    length = x.shape[axis]
    positions = reshape(arange(length), (length,) + (1,) * (x.ndim - 1 - axis))
    wins = (x == _reduce(primitive, x, axis, keepdims=True)) | (x != x)  # NaN wins, as in NumPy
    return min(where(wins, positions, length), axis)


def argmax(x: Operand, axis: int | None = None) -> Tensor:
    """The position of the largest element; the first one on a tie."""
    return _position(_MAX, x, axis)


def argmin(x: Operand, axis: int | None = None) -> Tensor:
    """The position of the smallest element; the first one on a tie."""
    return _position(_MIN, x, axis)
