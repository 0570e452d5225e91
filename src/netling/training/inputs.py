"""From a user's `x` to checked arrays, each in the type in which `forward` is to get it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Array
from netling.core.mode import no_grad, switched
from netling.core.pytree import (
    BRANCHES,
    KeyPath,
    Tree,
    leaves,
    leaves_by_path,
    lists_as_tuples,
    map_leaves,
    subscripted,
    with_leaves,
)
from netling.core.random import seeded
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.data.arrays import as_inputs, converted, largest_magnitude, row_slices
from netling.data.batches import (
    LARGEST_EXACT,
    ArraySpec,
    are_arrays,
    columns_at,
    is_tree,
    read_tree,
)
from netling.errors import InputError, NetlingError
from netling.nn.layer import Layer
from netling.training.base import BaseModel
from netling.training.cloning import clone
from netling.training.integers import IntegerUse
from netling.training.signature import Signature

_RENUMBER = "Number them from 0, as in `known, ids = np.unique(ids, return_inverse=True)`"


def read_inputs(
    model: BaseModel, x: Any, rows: int | None = None, keep_float64: bool = False
) -> tuple[Tree, Signature]:
    """The inputs as a tree of arrays, and what the model makes of them. It builds the model.

    `rows` is how many there should be, if that is known. float64 is rounded to float32, unless a
    layer needs it or the caller asks to keep it.
    """
    known = model._input_spec
    if isinstance(known, BRANCHES) or (known is None and _are_several(model, x, rows)):
        arrays = read_tree(x, "x", known)
    elif is_tree(x):
        raise InputError(f"The model takes one array as x, but got a {type(x).__name__}.")
    else:
        arrays = as_inputs(x, model.columns, model.input_shape)
    specs = map_leaves(ArraySpec.of, arrays)
    signature = model._signature(specs)
    if known is None:
        known = model._input_spec = with_leaves(
            specs,
            (replace(s, columns=columns_at(x, at)) for at, s in leaves_by_path(specs).items()),
        )
    results, noted = [], []
    inputs = zip(leaves_by_path(arrays).items(), leaves(specs), leaves(known), strict=True)
    for position, ((path, array), spec, earlier) in enumerate(inputs):
        if not spec.is_integer and earlier.is_large and _are_large_integers(array):
            spec = replace(earlier, shape=spec.shape)  # a data frame makes floats of ids
            signature = model._signature(_replaced(specs, position, spec))
        dtype = UINT8 if array.dtype == UINT8 else FLOAT32
        if spec.is_integer and _stays_integer(path, array, spec, earlier, signature.uses[position]):
            dtype = INT32
            if spec.is_large and not earlier.is_large:
                earlier = replace(earlier, dtype=spec.dtype, is_large=True)
        elif spec.dtype != "float32" and (keep_float64 or signature.keeps_float64):
            dtype = FLOAT64
        if dtype != INT32 and earlier.is_large and spec.is_large:
            earlier = replace(earlier, dtype="float64", is_large=False)  # they are quantities
        results.append(converted(array, dtype))
        noted.append(earlier)
    model._input_spec = with_leaves(known, noted)
    return with_leaves(arrays, results), signature


def takes_integers(path: KeyPath, spec: ArraySpec, use: IntegerUse) -> bool:
    """Whether `forward` gets an input as int32.

    The arrays of a tree keep their type. A single array may pack columns of all kinds, so it
    does only if the model has a use for integers, or does not show what it does with large ones.
    """
    if not spec.is_integer or use.may_overflow:
        return False
    return bool(path) or use.as_integer or (spec.is_large and not use.as_float)


def _stays_integer(
    path: KeyPath, array: Array, spec: ArraySpec, earlier: ArraySpec, use: IntegerUse
) -> bool:
    """`takes_integers` for these values. Raises if neither int32 nor float32 would do."""
    name = subscripted("x", path)
    if spec.is_large and use.as_id and use.may_overflow:
        raise InputError(
            f"{name} has integers above {LARGEST_EXACT:,}, which the model uses both as ids and in "
            "products or sums. float32 would round the ids, and int32 may overflow. In forward(), "
            "convert the quantities with .astype('float32') before you multiply or add them."
        )
    if spec.is_large and (largest := largest_magnitude(array)) >= 2**31:
        if use.as_id or not (use.as_float or use.may_overflow):
            raise InputError(
                f"{name} has integers as large as {largest:,.0f}, but ids must fit in 32 bits. "
                f"{_RENUMBER}, or pass them as floats if they are quantities."
            )
        return False
    return takes_integers(path, earlier if earlier.is_large else spec, use)


def _are_large_integers(array: Array) -> bool:
    pieces = (array[rows] for rows in row_slices(len(array), array.size // len(array)))
    is_whole = all((piece == np.floor(piece)).all() for piece in pieces)
    return is_whole and largest_magnitude(array) > LARGEST_EXACT


def _replaced(tree: Tree, position: int, leaf: object) -> Tree:
    return with_leaves(tree, (leaf if at == position else x for at, x in enumerate(leaves(tree))))


def _are_several(model: BaseModel, x: Any, rows: int | None) -> bool:
    """Whether `x` is several inputs of a model that has seen none. Arrays in a list may be rows."""
    if is_tree(x):
        return True
    if not are_arrays(x):
        return isinstance(x, tuple) and any(map(are_arrays, x)) and any(map(_is_array, x))
    lengths, shapes = {len(each) for each in x}, {each.shape for each in x}
    if rows is not None and len(x) != rows:
        return rows in lengths
    if len(shapes) > 1:
        return len(lengths) == 1 or (isinstance(x, tuple) and rows is None)
    if rows is not None and lengths != {rows}:
        return False
    if type(model).forward is Layer.forward:
        return rows is None and isinstance(x, tuple)
    return not _accepts(model, x[0].shape) and _accepts(model, [each.shape[1:] for each in x])


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _accepts(model: BaseModel, row_shapes: Sequence[Any]) -> bool:
    """Whether a copy of the model gives a row for each row. A list of shapes is several inputs."""
    rows, trace = 7, Trace()

    def placeholder(shape: tuple[int, ...]) -> Tensor:
        return Tensor(trace.add_input((rows, *shape), FLOAT32))

    with seeded(0), switched("trace", None):
        copy = clone(model)
    with seeded(0), switched("trace", trace), no_grad():
        is_one = isinstance(row_shapes, tuple)
        x = placeholder(tuple(row_shapes)) if is_one else tuple(map(placeholder, row_shapes))
        try:
            outputs = leaves(lists_as_tuples(copy(x)))
        except (NetlingError, TypeError, ValueError, LookupError, AttributeError):
            return False
    return any(getattr(each, "shape", ())[:1] == (rows,) for each in outputs)
