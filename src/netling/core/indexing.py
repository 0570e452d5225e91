"""NumPy's indexing, built from slices and one gather along the first axis."""

import math
from collections.abc import Iterator, Set
from itertools import starmap
from typing import Any

import numpy as np

from netling.core.autodiff import MultiOutput
from netling.core.creation import arange, as_tensor, of_one_type, zeros
from netling.core.dtypes import BOOL, FLOAT32, INT32, UINT32, Array
from netling.core.graph import Node, Primitive
from netling.core.maths import common_shape, where
from netling.core.shapes import (
    as_axes,
    broadcast_to,
    expand_dims,
    reshape,
    stack,
    take_ranges,
    transpose,
)
from netling.core.tensor import Operand, Tensor, apply, override
from netling.errors import InputError, OutOfRangeError, TracingError, whole_number


def _scatter_add(values: Array, indices: Array, length: int) -> Array:
    result = np.zeros((length, *values.shape[indices.ndim :]), values.dtype)
    np.add.at(result, indices.clip(0, length - 1), values)
    return result


def _put(x: Array, index: Array, row: Array) -> Array:
    result = x.copy()
    result[index.clip(0, len(x) - 1)] = row
    return result


def _check(largest: Array, limit: int, message: str) -> Array:
    if largest >= limit:
        raise OutOfRangeError(message.format(largest.astype(INT32)))
    return largest


_GATHER = Primitive(
    "gather",
    lambda x, indices: (indices.shape + x.shape[1:], x.dtype),
    lambda x, indices: x.take(indices, axis=0, mode="clip"),
    (lambda g, y, x, indices: apply(_SCATTER_ADD, g, indices, length=len(x)), None),
)
_SCATTER_ADD: Primitive = Primitive(
    "scatter_add",
    lambda values, indices, length: ((length, *values.shape[len(indices.shape) :]), values.dtype),
    _scatter_add,
    (lambda g, y, values, indices, length: gather(g, indices), None),
)
_PUT = Primitive(
    "put",
    lambda x, index, row: (x.shape, x.dtype),
    _put,
    (
        lambda g, y, x, index, row: put(g, index, 0),
        None,
        lambda g, y, x, index, row: gather(g, index),
    ),
)
CHECK = Primitive("check", lambda largest, limit, message: ((), UINT32), _check)


def gather(x: Tensor, indices: Tensor) -> Tensor:
    """The rows of `x` at int32 `indices`. An index out of range takes the nearest row."""
    if indices.size and not len(x):
        raise OutOfRangeError(f"Cannot take rows from an empty tensor of shape {x.shape}.")
    return apply(_GATHER, x, indices)


def put(x: Tensor, index: Operand, row: Operand) -> Tensor:
    """`x` with the row at one index replaced. An index out of range takes the nearest row.

    Compiled, `buffer.assign(put(buffer, index, row))` writes that row alone.
    """
    index = as_tensor(index).astype(INT32)
    if index.shape or not x.ndim or not len(x):
        raise InputError(f"put needs rows and one index, but got shapes {x.shape}, {index.shape}.")
    return apply(_PUT, x, index, broadcast_to(as_tensor(row, x.dtype).astype(x.dtype), x.shape[1:]))


def rows_of(x: Tensor) -> Iterator[Tensor]:
    """Eagerly, the rows are results of one operation, as each slice's gradient has `x`'s size."""
    count, whole = len(x), x.read()
    if not whole.requires_grad or x.companions or isinstance(whole.data, Node):
        return (x[index] for index in range(count))
    blank = zeros(x.shape[1:], x.dtype)

    def gradients(received: dict[int, Tensor], _: Set[Tensor]) -> list[tuple[Tensor, Tensor]]:
        return [(whole, stack([received.get(index, blank) for index in range(count)]))]

    return starmap(MultiOutput([whole], gradients).result, enumerate(whole.detach()))


def check_range(indices: Tensor, limit: int, message: str) -> None:
    """Raise unless 0 <= index < limit. `{}` in the message stands for an offender.

    Compiled code checks too, before it changes any variable.
    """
    if indices.size:  # as unsigned numbers, negative ones are the largest of all
        apply(CHECK, indices.astype(UINT32).max(), limit=limit, message=message)


def as_indices(x: Tensor, limit: int, name: str, message: str) -> Tensor:
    """`x` as int32, if it is whole numbers from 0 and below the limit."""
    whole = x.astype(INT32)
    if x.dtype.kind == "f":
        check_range((whole != x).astype(INT32), 1, f"{name} must be whole numbers.")
    check_range(whole, limit, message)
    return whole


def one_hot(labels: Operand, classes: int) -> Tensor:
    """Each label as a row of zeros with a 1 at the label's position."""
    advice = f"Number the classes from 0 to {classes - 1}, or give the last layer more units."
    message = f"Label {{}} is out of range for {classes} classes. {advice}"
    whole = as_indices(as_tensor(labels), classes, "Class labels", message)
    return (expand_dims(whole, -1) == arange(classes)).astype(FLOAT32)


def segment_sum(data: Operand, segment_ids: Operand, num_segments: int | None = None) -> Tensor:
    """Row `i` of the result is the sum of the rows of `data` whose id is `i`, in any order.

    Compiled code needs `num_segments`, which otherwise follows from the largest id.
    """
    (data,), ids = of_one_type([data], INT32), as_tensor(segment_ids)
    if not ids.ndim or ids.shape != data.shape[: ids.ndim]:
        raise InputError(
            f"segment_sum needs an id for each row of shape {data.shape}, but got {ids.shape}."
        )
    if num_segments is None:
        if isinstance(ids.read().data, Node):
            raise TracingError("Compiled code has fixed shapes, so pass num_segments.")
        num_segments = int(ids.numpy().max(initial=-1)) + 1
    count = whole_number("num_segments", num_segments, 0)
    ids = as_indices(ids, count, "Segment ids", f"Id {{}} is out of range for {count} segments.")
    if not count:
        return zeros((0, *data.shape[ids.ndim :]), data.dtype)
    return apply(_SCATTER_ADD, data, ids, length=count)


def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """The elements of `x` at `indices` along one axis, such as each row's score for its label.

    Both have the same number of axes, and the others broadcast. None flattens `x`.
    """
    x, axis = (reshape(x, -1), 0) if axis is None else (as_tensor(x), axis)
    indices, (axis,) = as_tensor(indices), as_axes(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise InputError(
            f"take_along_axis needs indices with as many axes as shape {x.shape}, but got shape "
            f"{indices.shape}. Add the missing axis, as in labels[:, None]."
        )
    common_shape(*((*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, indices)))
    if instead := override("take_along_axis", x, indices):
        return instead(x, indices, axis)
    if indices.dtype.kind in "bf":  # labels may arrive as decimals
        length = x.shape[axis]
        indices = as_indices(indices, length, "Indices", _out_of_range(length))
    key = [arange(n).reshape(n, *[1] * (x.ndim - 1 - each)) for each, n in enumerate(x.shape)]
    key[axis] = indices
    return select(x, tuple(key))


def select(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for every kind of key that NumPy takes."""
    parts = _normalize_key(key if isinstance(key, tuple) else (key,), x)
    if not all(part is None or isinstance(part, slice | int | np.integer) for part in parts):
        return _select_by_arrays(x, parts, key)
    ranges: list[range] = []
    shape = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        positions = range(x.shape[len(ranges)])
        if isinstance(part, slice):
            ranges.append(positions[part])
            shape.append(len(ranges[-1]))
        elif -len(positions) <= part < len(positions):
            ranges.append(positions[part:][:1])
        else:
            raise OutOfRangeError(_out_of_range(len(positions)).format(part))
    return reshape(take_ranges(x, tuple(ranges)), shape)


def _out_of_range(length: int) -> str:
    return f"Index {{}} is out of range for an axis of length {length}."


def _is_basic(part: Any) -> bool:
    return part is None or part is Ellipsis or isinstance(part, slice)


def _normalize_key(key: tuple[Any, ...], x: Tensor) -> list[Any]:
    """Spell out `...`, and replace each mask by the positions where it is true."""
    parts: list[Any] = []
    masks = {}
    for part in key:
        if _is_basic(part) or (isinstance(part, int | np.integer) and not isinstance(part, bool)):
            parts.append(part)
        elif (index := as_tensor(part)).dtype == BOOL and index.ndim:
            for length, positions in zip(index.shape, index.numpy().nonzero(), strict=True):
                parts.append(as_tensor(positions))
                masks[parts[-1]] = length
        elif index.dtype.kind in "iu" or not index.size:
            parts.append(index.astype(INT32))
        else:
            raise InputError(f"An index must be whole numbers or a mask, but is {part!r}.")
    gaps = [place for place, part in enumerate(parts) if part is Ellipsis]
    missing = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise OutOfRangeError(f"Too many indices for a tensor of shape {x.shape}.")
    place = gaps[0] if gaps else len(parts)
    parts[place : place + 1] = [slice(None)] * missing
    for length, part in zip(x.shape, (each for each in parts if each is not None), strict=True):
        if isinstance(part, Tensor) and masks.get(part, length) != length:
            raise OutOfRangeError(f"A mask of length {masks[part]} does not fit shape {x.shape}.")
    return parts


def _select_by_arrays(x: Tensor, parts: list[Any], key: Any) -> Tensor:
    """Merge the indexed axes into a first one, and gather from that."""
    x = select(x, tuple(part if _is_basic(part) else slice(None) for part in parts))
    indexed = [axis for axis, part in enumerate(parts) if not _is_basic(part)]
    others = [axis for axis in range(x.ndim) if axis not in indexed]
    rows = as_tensor(0)
    for axis in indexed:
        index, length = as_tensor(parts[axis]).astype(INT32), x.shape[axis]
        index = where((index < 0) & (index >= -length), index + length, index)
        check_range(index, length, _out_of_range(length))
        rows = rows * length + index
    merged = math.prod(x.shape[axis] for axis in indexed), *(x.shape[axis] for axis in others)
    result = gather(reshape(transpose(x, indexed + others), merged), rows)
    # NumPy leaves the new axes in place if the indices stood side by side, else puts them first.
    given = [not _is_basic(part) for part in (key if isinstance(key, tuple) else (key,))]
    if not all(given[given.index(True) :][: sum(given)]):
        return result
    before = range(rows.ndim, rows.ndim + indexed[0])
    return transpose(result, [*before, *range(rows.ndim), *range(before.stop, result.ndim)])
