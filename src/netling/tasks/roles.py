"""Deciding what each column of a table is for, with the user's wishes first."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.data.tables.columns import Column, find_column, infer_column, label_key
from netling.data.tables.reading import RawTable
from netling.errors import InputError
from netling.tables.features import USED_ROLES, codes
from netling.tasks.settings import CLASSIFICATION, REGRESSION, Names, Settings
from netling.tasks.target import Target, check_classes, looks_like_classes

_CLASS_NAME = re.compile(
    r"(?i:(^|[\W_])(label|class|category|type|cluster)(_?id)?$)|(라벨|클래스|분류|유형)$"
)


def find_columns(table: RawTable, wanted: Names) -> list[str]:
    """The table's own names for the user's. Commas separate names, unless a name has one."""
    if getattr(wanted, "dtype", np.dtype(object)).kind in "fb":
        raise InputError(
            "Expected column names, but got values. Put the target in the table, and name it."
        )
    given = [] if wanted is None else [wanted] if isinstance(wanted, str | int) else list(wanted)
    keys = {label_key(name) for name in table.names}
    texts = [[text] if label_key(text) in keys else text.split(",") for text in map(str, given)]
    return list(dict.fromkeys(find_column(table, text) for parts in texts for text in parts))


def input_columns(table: RawTable, settings: Settings, taken: Sequence[str]) -> list[Column]:
    """`other_columns`, of which at least one is used."""
    columns = other_columns(table, settings, taken)
    if not any(column.role in USED_ROLES for column in columns):
        roles = "; ".join(f"{each.name}: {each.role} ({each.reason})" for each in columns[:10])
        raise InputError(
            f"There is no column to learn from. Besides the target there is: {roles or 'none'}. "
            "To use one all the same, name it in --numbers or --categories. To forecast the "
            "target from its own past, add --horizon."
        )
    return columns


def other_columns(table: RawTable, settings: Settings, taken: Sequence[str]) -> list[Column]:
    """Every column but those `taken` for another purpose."""
    wishes: dict[str, str] = {}
    for role, names in [
        ("number", settings.numbers),
        ("category", settings.categories),
        ("date", settings.dates),
        ("ignored", settings.ignore),
    ]:
        for name in find_columns(table, names):
            if wishes.setdefault(name, role) != role:
                raise InputError(f"{name!r} cannot be both {wishes[name]} and {role}. Choose one.")
    cased = find_columns(table, settings.keep_case)
    return [
        _column(table, name, wishes.get(name), name in cased)
        for name in table.names
        if name not in taken
    ]


def _column(table: RawTable, name: str, wish: str | None, keep_case: bool) -> Column:
    if wish == "ignored":
        return Column(name, wish, "as requested")
    try:
        return infer_column(
            table, name, role="category" if keep_case else wish, keep_case=keep_case
        )
    except InputError as error:
        raise InputError(f"{error} Or name the column in --categories or --ignore.") from None


def note_merged_labels(table: RawTable, columns: Sequence[Column]) -> list[str]:
    """Say where labels that differ in letter case were taken for one."""
    notes = []
    for column in columns:
        if table[column.name].dtype.is_numeric() or column.keep_case:
            continue
        first: dict[str, str] = {}
        for label in replace(column, keep_case=True).labels(table)[1]:
            if (other := first.setdefault(column.key(label), label)) != label:
                notes.append(
                    f"In {column.name}, labels such as {other!r} and {label!r} count as one; "
                    "--keep-case names columns in which they differ."
                )
                break
    return notes


def target_columns(
    table: RawTable, names: Sequence[str], settings: Settings
) -> tuple[Target, list[Column]]:
    """What is predicted, and how its cells are read."""
    task = settings.task
    if len(names) > 1 and task == CLASSIFICATION:
        raise InputError(f"Classes can be predicted for one column at a time, but got {names}.")
    if len(names) > 1 or task == REGRESSION:
        return Target(list(names), None), [
            infer_column(table, name, role="number") for name in names
        ]
    column = infer_column(
        table, names[0], keep_case=names[0] in find_columns(table, settings.keep_case)
    )
    if column.role == "date" and task is None:
        raise InputError(
            f"The target {column.name!r} holds dates. Predict a number of days instead."
        )
    if column.role == "identifier" and task is None and table[column.name].dtype.is_numeric():
        column = infer_column(table, column.name, role="number")
    if column.role == "number" and task is None:
        values = column.numbers(table)
        values = values[np.isfinite(values)]
        is_named = _CLASS_NAME.search(column.name) and 5 * len(np.unique(values)) <= len(values)
        if not (looks_like_classes(values) or (is_named and (values % 1 == 0).all())):
            return Target([column.name], None), [column]
    labels = column.labels(table)[1]
    if not labels:
        raise InputError(f"The target {column.name!r} is empty in every row. Is it the right one?")
    if task is None and len(labels) > max(len(table) / 2, 20):
        raise InputError(
            f"The target {column.name!r} is text that differs in most rows, such as {labels[0]!r}, "
            "so no class can be learnt. Is it the right column? If so, add --task classification."
        )
    classes: list[Any] = sorted(labels, key=column.key)
    if column.role == "number":
        classes = sorted(
            int(each) if float(each).is_integer() else float(each) for each in map(float, labels)
        )
    if classes == ["False", "True"]:
        classes = [False, True]
    check_classes(f"The target {column.name!r}", classes)
    return Target([column.name], classes), [column]


def read_truth(table: RawTable, target: Target, columns: Sequence[Column]) -> tuple[Array, Array]:
    """The targets as `Target` holds them, and whether each row has them."""
    if target.classes is None:
        truth = np.column_stack([column.numbers(table) for column in columns])
        return truth, np.asarray(np.isfinite(truth).all(1))
    keys = [columns[0].key(str(each)) for each in target.classes]
    return codes(columns[0], table, keys), columns[0].labels(table)[0] >= 0


def times_of(table: RawTable, name: str) -> Array:
    """A column of dates or numbers as floats, with NaN where it is missing."""
    column = infer_column(table, name)
    if column.role != "date":
        return infer_column(table, name, role="number").numbers(table)
    dates = column.dates(table)
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64))


def groups_of(table: RawTable, name: str) -> Array:
    """A number for each row that others of its group share. Rows without a group form one."""
    return infer_column(table, name, role="category").labels(table)[0]
