"""What an array of targets means: classes or quantities."""

from __future__ import annotations

from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT64, INT32, Array
from netling.data.arrays import as_numbers, class_labels
from netling.errors import InputError
from netling.tasks.settings import CLASSIFICATION
from netling.tasks.target import Target, check_classes, looks_like_classes


def target_names(count: int) -> list[str]:
    return ["y"] if count == 1 else [f"y{number}" for number in range(count)]


def checked_targets(x: Any, y: Any) -> Array:
    if y is None:
        raise InputError("The data has no targets. Add an array y, or the IDX file of labels.")
    targets = np.asarray(y)
    if targets.dtype.kind not in "US":
        as_numbers(targets, "y")
    if targets.shape[:1] != np.shape(x)[:1] or not targets.size:
        raise InputError(f"x has shape {np.shape(x)}, y {targets.shape}. Each row needs a target.")
    return (targets.astype(str) if targets.dtype.kind == "S" else targets).reshape(len(y), -1)


def _is_one_hot(y: Array) -> bool:
    is_binary = y.dtype.kind != "U" and bool(np.isin(y, (0, 1)).all())
    return y.shape[1] > 1 and is_binary and class_labels(y) is not None


def find_target(y: Array, task: str | None) -> Target:
    is_text, is_one_hot = y.dtype.kind == "U", _is_one_hot(y)
    if task is None:
        distinct = np.unique(y) if y.dtype.kind in "iu" and y.shape[1] == 1 else np.zeros(0)
        numbered = (
            0 < 5 * len(distinct) <= len(y)
            and distinct[0] in (0, 1)
            and distinct[-1] <= len(distinct)
        )
        is_labels = is_text or is_one_hot or numbered or (y.shape[1] == 1 and looks_like_classes(y))
    else:
        is_labels = task == CLASSIFICATION
    if not is_labels:
        return Target(target_names(y.shape[1]), None)
    if y.shape[1] > 1 and not is_one_hot:
        raise InputError(f"Classes need one label in each row, but y has {y.shape[1]} columns.")
    found = np.arange(y.shape[1]) if is_one_hot else np.unique(y)
    is_whole = found.dtype.kind == "f" and (found == np.floor(found)).all()
    classes = (found.astype(np.int64) if is_whole else found).tolist()
    check_classes("y", classes)
    return Target(["y"], classes)


def truth_of(target: Target, y: Array) -> Array:
    if target.classes is None:
        if y.shape[1] != len(target.names):
            raise InputError(f"Expected {len(target.names)} targets a row, but y has {y.shape[1]}.")
        as_numbers(y, "y")
        return y.astype(FLOAT64)
    labels, places = np.unique(y.argmax(1) if y.shape[1] > 1 else y[:, 0], return_inverse=True)
    position = {label: number for number, label in enumerate(target.classes)}
    return np.array([position.get(label, -1) for label in labels.tolist()], INT32)[places]
