"""Read a user's file, frame or array into a `RawTable`, and pick its columns by name."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.names import ExpectedColumns, label_key
from netling.data.tables.table import RawTable, find_column
from netling.errors import InputError
from netling.messages import Message
from netling.options import ReadOptions


def read_table(
    source: object,
    options: ReadOptions | None = None,
    *,
    expected_names: Sequence[str] = (),
    optional_names: Sequence[str] = (),
) -> RawTable:
    """Read a CSV, text, Excel or Parquet file, a frame, a dict of columns or a 2-D array.

    For prediction, `expected_names` are all the columns of the training table, in order, and
    `optional_names` those among them that may be absent, such as the targets. They find the
    header, give columns their training spelling, and name the columns of a table without one.
    """
    # Imported here, so that Polars loads only when a table is read.
    from netling.data.tables.sources import read_frame, read_path

    options = options or ReadOptions()
    expected = ExpectedColumns(tuple(expected_names), tuple(optional_names))
    if isinstance(source, str | os.PathLike):
        return read_path(Path(source).expanduser(), options, expected)
    return read_frame(source, options, expected)


Names = str | int | Sequence[str | int] | None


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


def read_like_training(
    data: object, options: ReadOptions | None, names: list[str], used: Sequence[Column]
) -> RawTable:
    """Read a table with the `used` columns of a training table, and any of its other `names`."""
    needed = {column.name for column in used}
    optional = [name for name in names if name not in needed]
    return read_table(data, options, expected_names=names, optional_names=optional)


def no_target_named(table: RawTable) -> InputError:
    shown = ", ".join(table.names[:30]) + (", ..." if len(table.names) > 30 else "")
    question = "Which column is to be predicted? Pass `target` with one of: {shown}"
    return InputError(Message(question, shown=shown))


def note_missing_targets(has_target: Array) -> list[str]:
    if not has_target.any():
        raise InputError("No row has a target. Is it the right column?")
    if missing := len(has_target) - int(has_target.sum()):
        return [f"{missing:,} of {len(has_target):,} rows have no target and are left out."]
    return []
