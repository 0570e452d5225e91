"""Batches as trees of arrays: reading them, describing them, and feeding them to compiled code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, LARGEST_EXACT, UINT8, Shape
from netling.core.graph import Node
from netling.core.pytree import BRANCHES, Tree, leaves_by_path, map_leaves, subscripted
from netling.core.tensor import Tensor
from netling.data.arrays import LazyArray, checked_array, in_trained_order, largest_magnitude
from netling.errors import InputError


@dataclass(frozen=True)
class ArraySpec:
    """What a model remembers of one of its inputs or outputs."""

    shape: Shape  # of one row
    dtype: Literal["float32", "float64", "int32", "int64"] = "float32"  # bytes count as float32
    is_large: bool = False  # whether it has held integers that float32 would round
    columns: tuple[str, ...] | None = None  # if it is a data frame within a tree

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith("int")

    @classmethod
    def of(cls, array: Any) -> ArraySpec:
        """The description of an array or a tensor."""
        shape, dtype = tuple(array.shape[1:]), array.dtype
        if dtype.kind not in "iu" or dtype.itemsize == 1:
            return cls(shape, "float64" if dtype.itemsize >= 8 else "float32")
        values = array.data if isinstance(array, Tensor) else array
        is_large = False
        if isinstance(values, np.ndarray) and values.size:
            is_large = largest_magnitude(values) > LARGEST_EXACT
        return cls(shape, "int64" if dtype.itemsize == 8 else "int32", is_large)


def are_arrays(value: object) -> bool:
    """Whether it is a list or tuple of arrays, which may be rows or else several inputs."""
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(getattr(each, "ndim", 0) > 0 for each in value)
    )


def is_tree(value: object) -> bool:
    """Whether it plainly is several arrays: a dictionary, or a tuple of arrays and branches."""
    if not isinstance(value, list | tuple):
        return type(value) is not np.ndarray and isinstance(value, Mapping)
    start = value[:8]  # the rest of a long list can only be more rows
    is_nested = isinstance(value, tuple) and any(map(are_arrays, start))
    has_array = is_nested and any(hasattr(each, "__array__") for each in start)
    return has_array or any(isinstance(each, Mapping) for each in start)


def read_tree(value: Any, name: str, like: Tree = None) -> Tree:
    """A dictionary, list or tuple as a tree of checked arrays with equal numbers of rows.

    `like` is a tree of `ArraySpec`, whose keys and order the result must have.
    """
    tree = _read_branch(value, name, like)
    (first, rows), *others = ((path, len(each)) for path, each in leaves_by_path(tree).items())
    for path, count in others:
        if count != rows:
            raise InputError(
                f"{subscripted(name, first)} has {rows} rows, but {subscripted(name, path)} has "
                f"{count}. Each array needs one row for each example."
            )
    return tree


def _read_branch(value: Any, name: str, like: Tree) -> Tree:
    if isinstance(like, dict) or (like is None and isinstance(value, Mapping)):
        _check_keys(value, name, like)
        expected = like or dict.fromkeys(value)
        return {key: _read(value[key], f"{name}[{key!r}]", expected[key]) for key in expected}
    specs = like or [None] * len(value)
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        raise InputError(
            f"The model expects {name} to be a tuple of {len(specs)} arrays, but it is "
            f"{_described(value)}."
        )
    pairs = enumerate(zip(value, specs, strict=True))
    return tuple(_read(item, f"{name}[{position}]", spec) for position, (item, spec) in pairs)


def _read(value: Any, name: str, like: Tree) -> Tree:
    is_branch = is_tree(value) or (isinstance(value, tuple) and are_arrays(value))
    if isinstance(like, BRANCHES) or (like is None and is_branch):
        return _read_branch(value, name, like)
    if like is None:
        return checked_array(value, name)
    array = checked_array(in_trained_order(value, like.columns and list(like.columns), name), name)
    is_one_number = {array.shape[1:], like.shape} == {(), (1,)}
    return array.reshape(len(array), *like.shape) if is_one_number else array


def _check_keys(value: Any, name: str, like: dict[str, Any] | None) -> None:
    if like is None:
        if not value or not all(isinstance(key, str) for key in value):
            raise InputError(f"{name} needs names as its keys, but has {list(value)!r:.60}.")
    elif not isinstance(value, Mapping):
        raise InputError(
            f"The model expects {name} to be a dictionary with the keys {list(like)}, but it is "
            f"{_described(value)}."
        )
    elif value.keys() != like.keys():
        problems = [f"{name}[{key!r}] is missing" for key in like if key not in value]
        problems += [f"{name}[{key!r}] is unknown" for key in value if key not in like]
        raise InputError(f"{', '.join(problems)}. The model expects the keys {list(like)}.")


def _described(value: object) -> str:
    kind = f"of type {type(value).__name__}"
    return f"{kind}, with {len(value)} items" if isinstance(value, list | tuple) else kind


class Float64Pair(NamedTuple):
    """A float64 array for compiled code, which has only float32: rounded, and what that lost."""

    rounded: Any
    remainder: Any


def for_compiled_code(tree: Tree) -> Tree:
    """Converted arrays in the form that compiled code takes. `for_forward` is the way back."""
    if isinstance(tree, BRANCHES):
        return map_leaves(for_compiled_code, tree)
    array = tree[:] if isinstance(tree, LazyArray) else tree
    if array is None or array.dtype != FLOAT64:
        return array
    rounded = array.astype(FLOAT32)
    return Float64Pair(rounded, (array - rounded).astype(FLOAT32))


def for_forward(x: Tree) -> Tree:
    """Tensors of a batch as `forward` gets them."""
    if isinstance(x, Float64Pair):
        # In compiled code the sum is rounded again, but `Normalization` looks back at its terms.
        is_traced = isinstance(x.rounded.data, Node)
        return (x.rounded if is_traced else x.rounded.astype(FLOAT64)) + x.remainder
    if isinstance(x, dict):
        return {key: for_forward(branch) for key, branch in x.items()}
    if isinstance(x, tuple):
        return tuple(map(for_forward, x))
    return x.astype(FLOAT32) if x.dtype == UINT8 else x  # 8 bits would wrap around
