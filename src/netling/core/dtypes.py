"""The element types that tensors have, and how foreign values become one of them."""

import math
from contextvars import Context
from ctypes import addressof, c_char
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netling.errors import InputError

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

RANK = {dtype: rank for rank, dtype in enumerate([BOOL, UINT8, INT32, UINT32, FLOAT32, FLOAT64])}
ALIGNMENT = 64  # bytes: a cache line, and the widest vector

# Infinities and NaN are values, as they are in compiled code. NumPy keeps its error settings in
# the context, so `without_warnings().run(function)` is `np.errstate` at a tenth of the cost.
_SILENT = Context()
_SILENT.run(np.seterr, all="ignore")
without_warnings = _SILENT.copy


@cache
def promoted(*dtypes: DType) -> DType:
    """When types meet, the highest rank wins. Unlike in NumPy, an integer never widens a float."""
    highest = max(dtypes, key=RANK.__getitem__)
    return FLOAT32 if highest == UINT32 and INT32 in dtypes else highest  # neither holds the other


LARGEST_EXACT = 2**24  # float32 holds every integer up to this one


def supported(dtype: DTypeLike) -> DType:
    """The tensor type that stands for a NumPy type."""
    if dtype is FLOAT32 or dtype is float:
        return FLOAT32
    given = np.dtype(dtype)
    if given in RANK:
        return given
    if given.kind in "iuf":
        return FLOAT32 if given.kind == "f" else INT32
    raise InputError(f"Tensors hold real numbers or booleans, but the type given is {given}.")


def as_numpy(value: Any) -> Array:
    """`np.asarray`, with advice if it fails."""
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers in rows of equal length: {error}") from None


def as_array(value: Any, floats: DType = FLOAT32) -> Array:
    """Convert numbers to a supported type, copying only if needed. Decimals become `floats`."""
    array = as_numpy(value)
    if array.dtype.kind == "f":
        return array.astype(floats, copy=False)
    if array.dtype in RANK:
        return array
    if array.dtype.kind not in "iu":
        raise InputError(f"Expected numbers, but got {type(value).__name__} {value!r:.60}.")
    narrow = array.astype(INT32)
    return narrow if (narrow == array).all() else array.astype(floats)


def address_of(array: Array) -> int:
    try:
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # the quicker way above takes no read-only or empty array
        return int(array.ctypes.data)


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    """An uninitialized array that starts on a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, UINT8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)
