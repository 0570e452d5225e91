"""Turning numbers into tensors."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netling.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, as_array, promoted, supported
from netling.core.tensor import Operand, Tensor


def tensor(value: Operand, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Make a tensor from a copy of `value`.

    Decimals become float32, except that a float64 array stays float64. With `requires_grad`,
    the result is a variable, whose `.grad` is filled by `backward`.
    """
    if isinstance(value, Tensor):
        result = value.detach()
    else:
        precise = getattr(value, "dtype", None) if dtype is None else supported(dtype)
        floats = FLOAT64 if precise is not None and precise == FLOAT64 else FLOAT32
        if dtype is not None and supported(dtype).kind != "f":
            value = np.asarray(value).astype(supported(dtype))
        result = Tensor(as_array(value, floats).copy())
    if dtype is not None:
        result = result.astype(dtype)
    return result._as_variable() if requires_grad else result


def as_tensor(value: Operand, beside: DType = BOOL) -> Tensor:
    """Wrap an operand without copying. Plain numbers take the type `beside`, if they fit it."""
    if isinstance(value, Tensor):
        return value
    if type(value) is int or (type(value) is float and value):  # a cache confuses 0.0 and -0.0
        return _number(value, beside)
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return Tensor._stack(value)  # NumPy would drop their gradients
    with np.errstate(over="ignore"):
        return Tensor(as_array(value, FLOAT64 if beside == FLOAT64 else FLOAT32))


@lru_cache(1024, typed=True)
def _number(value: float, beside: DType) -> Tensor:
    """Formulas use the same few numbers again and again."""
    if isinstance(value, int) and beside.kind != "f":
        for dtype in beside, INT32:
            if dtype != BOOL:
                with suppress(OverflowError):
                    return Tensor(np.asarray(value, dtype))
    return as_tensor(np.float64(value), beside)


def of_one_type(operands: Sequence[Operand], min_dtype: DType = BOOL) -> list[Tensor]:
    """Type promotion: the operands as tensors of their common type, at least `min_dtype`."""
    if len(operands) == 2:  # the commonest case by far: a float32 tensor, and another or a number
        a, b = operands
        if isinstance(a, Tensor) and a.data.dtype is FLOAT32:
            if (other := as_tensor(b, FLOAT32)).data.dtype is FLOAT32:
                return [a, other]
        elif type(a) is float and isinstance(b, Tensor) and b.data.dtype is FLOAT32:
            return [as_tensor(a, FLOAT32), b]
    common = min_dtype
    for operand in operands:
        if isinstance(operand, Tensor) and operand.data.dtype is not common:
            common = promoted(common, operand.data.dtype)
    tensors = [as_tensor(each, common) for each in operands]
    dtypes = {each.data.dtype for each in tensors}
    if dtypes == {common}:
        return tensors
    return [each.astype(promoted(common, *dtypes)) for each in tensors]


def as_shape(shape: Any) -> tuple[int, ...]:
    """A length or a sequence of lengths, as a tuple of Python integers."""
    return tuple(map(index, shape)) if hasattr(shape, "__len__") else (index(shape),)


def full(shape: int | Sequence[int], value: float, dtype: DTypeLike = FLOAT32) -> Tensor:
    """A tensor with `value` everywhere."""
    number, lengths = np.array(value, supported(dtype)).reshape(()), as_shape(shape)
    return Tensor(np.ndarray(lengths, number.dtype, number, strides=(0,) * len(lengths)))


def zeros(shape: int | Sequence[int], dtype: DTypeLike = FLOAT32) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: DTypeLike = FLOAT32) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype)


def zeros_like(x: Tensor) -> Tensor:
    """Zeros with the shape and type of `x`."""
    return full(x.shape, 0, x.dtype)


def ones_like(x: Tensor) -> Tensor:
    """Ones with the shape and type of `x`."""
    return full(x.shape, 1, x.dtype)


def arange(*bounds: float) -> Tensor:
    """Evenly spaced values: `arange(stop)` or `arange(start, stop, step)`, as in NumPy."""
    return Tensor(as_array(np.arange(*bounds)))
