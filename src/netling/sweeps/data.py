"""The training set and the validation set that all trials share.

They are checked before any model exists, so that bad data is one error and not many failed trials.
Arrays keep their types, which each trial's `fit` converts as its model needs.
"""

import operator
from functools import reduce
from typing import Any

from netling.core.dtypes import Array
from netling.core.pytree import (
    BRANCHES,
    Tree,
    leaves,
    leaves_by_path,
    map_leaves,
    subscripted,
    with_leaves,
)
from netling.data.arrays import as_inputs, as_numbers, class_labels, column_names, count_rows
from netling.data.batches import are_arrays, is_tree, read_tree
from netling.data.splitting import looks_like_classes, split
from netling.errors import InputError

Pair = tuple[Tree, Tree]  # x and y, which may be None

_FEWEST_ROWS = 9  # a shorter list of arrays is taken for several inputs or outputs


def read_pair(x: Any, y: Any, columns: list[str] | None = None) -> Pair:
    if y is None:
        return _read_inputs(x, None, columns), None
    if are_arrays(x):
        targets = _read_targets(y, None)
        inputs = _read_inputs(x, count_rows(targets), columns)
    else:
        inputs = _read_inputs(x, None, columns)
        targets = _read_targets(y, count_rows(inputs))
    if count_rows(inputs) != count_rows(targets):
        raise InputError(
            f"x has {count_rows(inputs)} rows, but y has {count_rows(targets)}. Each row needs a "
            "target."
        )
    return inputs, targets


def _is_several(value: Any, rows: int | None) -> bool:
    """Whether it holds several inputs or outputs. A list of arrays may also be a list of rows."""
    if not are_arrays(value):
        return is_tree(value)
    return len(value) < _FEWEST_ROWS if rows is None else len(value[0]) == rows != len(value)


def _read_inputs(x: Any, rows: int | None, columns: list[str] | None) -> Tree:
    if not _is_several(x, rows):
        return as_inputs(x, columns, None)
    tree, kept = read_tree(x, "x"), []
    for path, array in leaves_by_path(tree).items():
        given = reduce(operator.getitem, path, x)
        kept.append(given if column_names(given) else array)  # `fit` matches columns by name
    return with_leaves(tree, kept)


def _read_targets(y: Any, rows: int | None) -> Tree:
    if not _is_several(y, rows):
        return as_numbers(y, "y")
    return map_leaves(lambda array: as_numbers(array, "y"), read_tree(y, "y"))


def read_validation(given: Any, training: Pair, columns: list[str] | None) -> Pair:
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    if training[1] is None and not (is_pair and given[1] is None):
        given = given, None
    elif not is_pair:
        raise InputError(f"validation_data must be (x, y), but is {given!r:.60}.")
    try:
        x, y = read_pair(given[0], given[1], columns)
    except InputError as error:
        raise InputError(f"In validation_data: {error}") from None
    if _row_shapes(x) != _row_shapes(training[0]):
        raise InputError(
            f"Rows of validation_data have {_described(x)}, but of x {_described(training[0])}."
        )
    return x, y


def _row_shapes(x: Tree) -> dict[str, tuple[int, ...]]:
    return {subscripted("x", path): each.shape[1:] for path, each in leaves_by_path(x).items()}


def _described(x: Tree) -> str:
    return f"shapes {_row_shapes(x)}" if isinstance(x, BRANCHES) else f"shape {x.shape[1:]}"


def hold_out(pair: Pair, share: float, seed: int | None) -> tuple[Pair, Pair]:
    """No loss is known yet, so the first target that looks like classes stratifies the split."""
    candidates = (class_labels(targets) for targets in leaves(pair[1]))
    labels = next((c for c in candidates if c is not None and looks_like_classes(c)), None)
    training, validation = split(count_rows(pair[0]), share, labels, seed)
    return _take(pair, training), _take(pair, validation)


def _take(pair: Pair, positions: Array) -> Pair:
    def take(rows: Any) -> Any:
        return rows.iloc[positions] if hasattr(rows, "iloc") else rows[positions]

    x, y = map_leaves(take, pair)
    return x, y
