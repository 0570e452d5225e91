"""Users' arrays, lists and data frames as checked NumPy arrays. Native code sees no others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, INT32, UINT8, Array, as_array
from netling.errors import InputError

_BLOCK = 2**17  # elements that are looked at together, few enough to stay in the cache


class Rows(NamedTuple):
    """Examples. `chosen` are the positions of those that belong to the set, so no split copies."""

    x: Array
    y: Array
    weights: Array | None
    chosen: Array

    def target_variance(self) -> Array:
        return np.asarray(self.y[self.chosen].reshape(len(self.chosen), -1).var(0, FLOAT64))


def is_stream(x: object, y: object = None) -> bool:
    """Whether `x` yields batches, as a DataLoader or a generator does, instead of being rows."""
    if y is not None or hasattr(x, "__array__") or isinstance(x, str | bytes | Mapping):
        return False
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        return isinstance(first, list | tuple) and bool(first) and np.ndim(first[0]) > 1
    return isinstance(x, Iterable) and not isinstance(x, range)


def column_names(x: object) -> list[str] | None:
    """A data frame's column names, if they are all text."""
    names = list(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def in_trained_order(x: Any, trained: list[str] | None) -> Any:
    """A data frame's columns as they were in training, matched by name."""
    names = column_names(x)
    if trained is None or names is None or names == trained:
        return x
    if missing := [name for name in trained if name not in names]:
        raise InputError(
            f"The model was trained on the columns {trained}, but x lacks {missing}. Add or rename "
            "them, or pass a NumPy array to match columns by position."
        )
    return x[trained]


def as_numbers(value: Any, name: str) -> Array:
    """A contiguous array of float32, int32 or uint8, with at least one row and all finite."""
    names = column_names(value)
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        value = value.detach().numpy()
    elif hasattr(value, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    elif isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(FLOAT64), np.nan)
    try:
        given = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Pad or cut them to one.") from None
    if not given.ndim:
        raise InputError(f"{name} must be an array, a list or a data frame, but is {value!r:.60}.")
    if not given.size:
        raise InputError(f"{name} is empty: its shape is {given.shape}. It needs at least one row.")
    if given.dtype.kind not in "biuf":
        given = _from_objects(given, name, names)
    with np.errstate(over="ignore"):
        array = as_array(given.view(UINT8) if given.dtype.kind == "b" else given)
    array = np.require(array, FLOAT32 if array.dtype == np.uint32 else array.dtype, ["C", "A"])
    if array.dtype == FLOAT32 and (position := _first_not_finite(array.reshape(-1))) is not None:
        found = given.flat[position]
        what = "NaN" if np.isnan(found) else "infinity" if np.isinf(found) else f"{found:g}"
        raise InputError(
            f"{name} has {what} in {_place(position, given, names)}. Expected finite numbers "
            "within 3.4e38: fill in such values or drop their rows."
        )
    return array


def _first_not_finite(flat: Array) -> int | None:
    for start in range(0, len(flat), _BLOCK):
        finite = np.isfinite(flat[start : start + _BLOCK])
        if not finite.all():
            return start + int(finite.argmin())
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
    if name != "x":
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
    """Inputs with one example in each row. A plain list of numbers is a single column."""
    array = as_numbers(in_trained_order(x, columns), "x")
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


def row_weights(y: Array, sample_weight: Any, class_weight: Any) -> Array | None:
    """The product of each row's own weight and its class's."""
    weights = None
    if sample_weight is not None:
        weights = as_numbers(sample_weight, "sample_weight").astype(FLOAT32).reshape(-1)
        if len(weights) != len(y) or weights.min() < 0:
            raise InputError(
                f"sample_weight needs one weight of at least 0 for each of the {len(y)} rows, but "
                f"has {len(weights)} values from {weights.min():g} to {weights.max():g}."
            )
    if class_weight is None:
        return weights
    labels = class_labels(y)
    if labels is None:
        raise InputError("class_weight needs class labels or one-hot rows as targets.")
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
