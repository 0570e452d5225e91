"""Read tables that are already in memory. Every row is kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from netling.data.tables.cells import stripped, to_series
from netling.data.tables.names import ExpectedColumns, unique_names
from netling.data.tables.numbers import table_decimal
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.options import ReadOptions


def read_frame(source: Any, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    header, columns = split_into_columns(source)
    if header is None:
        names = expected.by_position(len(columns))
    else:
        names = expected.respell(unique_names(header))
    cells = {name: to_cells(name, column) for name, column in zip(names, columns, strict=True)}
    height = len(cells[names[0]]) if names else 0
    for name, column in cells.items():
        if len(column) != height:
            raise InputError(
                f"Columns must be equally long, but {names[0]!r} has {height} values and "
                f"{name!r} has {len(column)}."
            )
    if not height:
        raise InputError("The table has no rows of data.")
    frame = pl.DataFrame(cells)
    decimal = table_decimal(frame.select(pl.col(pl.String)))
    return RawTable(frame, np.arange(1, height + 1), options, decimal=decimal)


def split_into_columns(source: Any) -> tuple[list[str] | None, list[Any]]:
    """The names, if there are any, and the columns."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return source.columns, source.get_columns()
    if isinstance(source, Mapping):
        return [str(name) for name in source], list(source.values())
    if hasattr(source, "iloc") and source.ndim == 2:  # pandas, which need not be installed
        columns = [column for _, column in source.items()]
        if list(source.columns) == list(range(len(columns))):
            return None, columns
        levels = [name if isinstance(name, tuple) else (name,) for name in source.columns]
        return [" ".join(map(str, parts)) for parts in levels], columns
    array = np.array(source, dtype=object) if isinstance(source, list) else np.asarray(source)
    if array.ndim != 2:
        shape = f" of shape {array.shape}" if array.ndim else ""
        raise InputError(
            "A table must be a path, a pandas or Polars frame, a dict of columns or a 2-D array, "
            f"but this is a {type(source).__name__}{shape}."
        )
    return None, list(array.T)


def to_cells(name: str, values: Any) -> pl.Series:
    """Bring the many types of a column down to numbers, dates and text."""
    cells = to_series(name, values)
    if cells.dtype.is_float():
        return cells.fill_nan(None)
    if cells.dtype.is_integer():
        return cells
    if cells.dtype == pl.Date or cells.dtype == pl.Datetime:
        # Local time is kept, since daily patterns follow it.
        local = cells if cells.dtype == pl.Date else cells.dt.replace_time_zone(None)
        return local.cast(pl.Datetime("ms"))
    if cells.dtype == pl.Duration:
        return cells.dt.total_milliseconds() / 1000
    if cells.dtype == pl.Decimal:
        return cells.cast(pl.Float64)
    if cells.dtype == pl.Boolean:
        return cells.cast(pl.String).str.to_titlecase()
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise InputError(
            f"Column {name!r} holds {cells.dtype}, where single numbers, dates or texts were "
            "expected. Remove the column, or split it into several."
        )
    return stripped(cells.cast(pl.String))
