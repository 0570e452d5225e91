"""Users' arrays, lists and data frames as checked NumPy arrays. Native code sees no others."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Array, DType
from netling.core.free_memory import require_memory
from netling.core.pytree import BRANCHES, Tree, leaves, map_leaves
from netling.core.tensor import Tensor
from netling.errors import InputError

_PIECE = 2**17  # elements that are looked at together, few enough to stay in the cache


class Rows(NamedTuple):
    """A set of examples. `x`, `y` and `weights` are trees of arrays; the last two may be None.

    `chosen` are the positions of the rows that belong to the set, so that a split copies nothing.
    """

    x: Tree
    y: Tree
    weights: Tree
    chosen: Array

    @property
    def size(self) -> int:
        """The number of rows in the set."""
        return len(self.chosen)

    def take(self, positions: Array) -> Rows:
        """The rows at these positions of the arrays, as a set that shares no memory with them."""
        x, y, weights = [map_leaves(lambda a: take_rows(a, positions), tree) for tree in self[:3]]
        return Rows(x, y, weights, np.arange(len(positions), dtype=INT32))

    def tensors(self) -> tuple[Tree, Tree, Tree]:
        """The set as the `x`, `y` and `sample_weight` that a model's `train_step` takes."""

        def as_tensor(array: Array) -> Tensor:
            return Tensor(array.astype(FLOAT32) if array.dtype == UINT8 else array, copy=False)

        x, y, weights = map_leaves(as_tensor, self.take(self.chosen)[:3])
        return x, y, weights


class LazyArray:
    """A memory-mapped array that has the wrong type or layout. Rows are converted when read."""

    def __init__(self, source: Array, dtype: DType) -> None:
        self.source, self.dtype = source, dtype
        self.shape, self.ndim, self.size = source.shape, source.ndim, source.size
        self.nbytes = source.size * dtype.itemsize

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, key: Any) -> Array:
        return np.require(self.source[key], self.dtype, ["C", "A"])

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.source, dtype or self.dtype)


def unconverted(array: Array | LazyArray) -> Array:
    return array.source if isinstance(array, LazyArray) else array


def converted(array: Array, dtype: DType) -> Any:
    """A contiguous array of this type. A memory-mapped one is never copied, but read lazily."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        return LazyArray(array, dtype)
    advice = "Save it with np.save, and open it with np.load(path, mmap_mode='r')."
    require_memory(array.size * dtype.itemsize, "Converting an array", advice)
    return np.array(array, dtype, order="C")


def take_rows(array: Array | LazyArray, positions: Array) -> Array:
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        return array.take(positions, 0)  # quicker, but it would copy all of a strided array
    return np.ascontiguousarray(array[positions])


def count_rows(tree: Tree) -> int:
    return len(leaves(tree)[0] if isinstance(tree, BRANCHES) else tree)


def row_size(tree: Tree) -> int:
    """How many numbers a row has in all the arrays."""
    return sum(math.prod(array.shape[1:]) for array in leaves(tree))


def row_slices(rows: int, width: int, elements: int = _PIECE) -> Iterator[slice]:
    """Rows of `width` numbers, in pieces of about so many elements."""
    step = max(elements // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def largest_magnitude(array: Array) -> float:
    return max(-float(array.min()), float(array.max()))


def column_names(x: object) -> list[str] | None:
    """A data frame's column names, if they are all text."""
    names = list(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def in_trained_order(x: Any, trained: list[str] | None, name: str = "x") -> Any:
    """A data frame's columns as they were in training, matched by name."""
    names = column_names(x)
    if trained is None or names is None or names == trained:
        return x
    if missing := [column for column in trained if column not in names]:
        raise InputError(
            f"The model was trained on the columns {trained}, but {name} lacks {missing}. Add or "
            "rename them, or pass a NumPy array to match columns by position."
        )
    return x[trained]


def as_numbers(value: Any, name: str) -> Array:
    """A contiguous array of float32, int32 or uint8, with at least one row and all finite."""
    array = checked_array(value, name)
    return np.require(array, tensor_type(array), ["C", "A"])


def tensor_type(array: Array) -> DType:
    """uint8 for bytes, int32 for integers that it can hold, and float32 for the rest."""
    if array.dtype.kind == "f":
        return FLOAT32
    if array.dtype in (UINT8, INT32):
        return array.dtype
    return INT32 if largest_magnitude(array) < 2**31 else FLOAT32


def checked_array(value: Any, name: str) -> Array:
    """An array of finite numbers with at least one row. One that is so already is not copied."""
    names = column_names(value)
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        value = value.detach().numpy()
    elif hasattr(value, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    elif "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):  # slow to import
        value = np.ma.filled(value.astype(FLOAT64), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Pad or cut them to one.") from None
    if not array.ndim:
        raise InputError(f"{name} must be an array, a list or a data frame, but is {value!r:.60}.")
    if not array.size:
        raise InputError(f"{name} is empty: its shape is {array.shape}. It needs at least one row.")
    if array.dtype.kind not in "biuf":
        array = _from_objects(array, name, names)
    if array.dtype.kind == "f" and (position := _first_not_finite(array)) is not None:
        found = array.flat[position]
        what = "NaN" if np.isnan(found) else "infinity" if np.isinf(found) else f"{found:g}"
        raise InputError(
            f"{name} has {what} in {_place(position, array, names)}. Expected finite numbers "
            "within 3.4e38: fill in such values or drop their rows."
        )
    return array.view(UINT8) if array.dtype.kind == "b" else array


def _first_not_finite(array: Array) -> int | None:
    """The flat position of the first number that is not finite as a float32."""
    if array.size <= _PIECE and array.dtype is FLOAT32 and np.isfinite(array).all():
        return None  # the usual case, made quick
    width = array.size // len(array)
    for rows in row_slices(len(array), width):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[rows].astype(FLOAT32, copy=False))
        if not finite.all():
            return int(rows.start * width + finite.argmin())
    return None


def _from_objects(given: Array, name: str, names: list[str] | None) -> Array:
    """Mixed data frames arrive as objects. Find the first that is no number."""
    if given.dtype.kind in "OUS":
        try:
            return given.astype(FLOAT64)
        except (TypeError, ValueError):
            pass
    position = next((at for at, item in enumerate(given.flat) if not _is_number(item)), 0)
    advice = "Encode categories as numbers, and fill in missing values."
    if not name.startswith("x"):
        advice = "Number classes from 0, as in `names, y = np.unique(y, return_inverse=True)`."
    raise InputError(
        f"{name} must hold real numbers, but has {str(given.flat[position])!r:.60} in "
        f"{_place(position, given, names)}. {advice}"
    )


def _is_number(item: Any) -> bool:
    if isinstance(item, np.complexfloating):  # NumPy's would convert, with a warning
        return False
    try:
        float(item)
    except (TypeError, ValueError):
        return False
    return True


def _place(position: int, array: Array, names: list[str] | None) -> str:
    row, *rest = map(int, np.unravel_index(position, array.shape))
    if len(rest) != 1:
        return f"row {row}" + (f", at {tuple(rest)}" if rest else "") + " (counted from 0)"
    return f"row {row}, column {repr(names[rest[0]]) if names else rest[0]} (counted from 0)"


def as_inputs(x: Any, columns: list[str] | None, row_shape: Sequence[int] | None) -> Array:
    """Checked inputs in their own type. A plain list of numbers is a single column."""
    array = checked_array(in_trained_order(x, columns), "x")
    if array.ndim > 1:
        return array
    if row_shape is not None and tuple(row_shape) == array.shape != (1,):
        raise InputError(
            f"x has shape {array.shape}, but the model expects rows of that shape. For a single "
            "row, pass x[None] or [x]."
        )
    return array if row_shape == () else array[:, None]


def class_labels(y: Array) -> Array | None:
    """Each row's class, if the targets look like labels or one-hot rows."""
    if y.ndim == 2 and y.shape[1] > 1:
        return y.argmax(1) if y.min() >= 0 and np.allclose(y.sum(1), 1, atol=1e-2) else None
    is_whole = y.size == len(y) and (y.dtype.kind != "f" or (y == np.floor(y)).all())
    return y.reshape(-1).astype(INT32) if is_whole and np.abs(y).max() < 2**31 else None


def row_weights(rows: int, y: Tree, sample_weight: Any, class_weight: Any) -> Array | None:
    """The product of each row's own weight and its class's."""
    weights = None
    if sample_weight is not None:
        weights = as_numbers(sample_weight, "sample_weight").astype(FLOAT32).reshape(-1)
        if len(weights) != rows or weights.min() < 0:
            raise InputError(
                f"sample_weight needs one weight of at least 0 for each of the {rows} rows, but "
                f"has {len(weights)} values from {weights.min():g} to {weights.max():g}."
            )
    if class_weight is None:
        return weights
    labels = class_labels(unconverted(y)) if hasattr(y, "shape") else None
    if labels is None:
        raise InputError(
            "class_weight needs class labels or one-hot rows as targets. With several outputs, "
            "name the one that it is for, as in class_weight={'sold': {0: 1.0, 1: 5.0}}."
        )
    classes, positions, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if isinstance(class_weight, str) and class_weight == "balanced":
        by_class = len(labels) / (len(classes) * counts)
    else:
        table = class_table(class_weight)
        by_class = np.array([table.get(int(label), 1.0) for label in classes])
    return np.asarray(by_class[positions] * (1 if weights is None else weights), FLOAT32)


def class_table(class_weight: Any) -> dict[int, float]:
    try:
        pairs = class_weight.items() if hasattr(class_weight, "items") else enumerate(class_weight)
        table = {int(label): float(weight) for label, weight in pairs}
        if all(0 <= weight < np.inf for weight in table.values()):
            return table
    except (TypeError, ValueError):
        pass
    raise InputError(
        "class_weight must be 'balanced' or give a weight of at least 0 for labels, as in "
        f"{{0: 1.0, 1: 5.0}}, but is {class_weight!r:.80}."
    )
