"""Read a user's file, frame or array into a `RawTable`."""

import os
from collections.abc import Sequence
from pathlib import Path

from netling.data.tables.names import ExpectedColumns
from netling.data.tables.table import RawTable
from netling.options import ReadOptions

__all__ = ["RawTable", "read_table"]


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
