"""Tell what kind of file a path leads to, and read workbooks, Parquet files and frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from netling.data.tables.blocks import RowBlock, assemble
from netling.data.tables.cells import cell_text, stripped, to_series
from netling.data.tables.names import ExpectedColumns, listed, name_key, unique_names
from netling.data.tables.numbers import table_decimal
from netling.data.tables.table import RawTable
from netling.data.tables.text import read_text
from netling.errors import InputError
from netling.messages import Message
from netling.options import ReadOptions

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_path(path: Path, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    """Go by a file's first bytes, since many an exported '.xls' is really text."""
    try:
        with path.open("rb") as file:
            if not file.seekable():
                raise InputError(f"{path} is a pipe. Save the table to a file, and name that.")
            signature = file.read(4)
        if signature in WORKBOOK_SIGNATURES:
            return read_workbook(path, options, expected)
        if options.sheet is not None:
            raise InputError(
                Message("`sheet` is for workbooks, and {path} is not one. Leave it out.", path=path)
            )
        if signature == b"PAR1":
            return read_parquet(path, options, expected)
        if signature.startswith(b"\x1f\x8b"):
            raise InputError(f"{path} is compressed. Unpack it first.")
        return read_text(path, options, expected)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def read_parquet(path: Path, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    try:
        frame = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}. Export it again.") from error
    return read_frame(frame, options, expected)


def read_workbook(path: Path, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        if options.sheet is not None:
            names = [find_sheet(workbook.sheet_names, options.sheet)]
        else:
            visible = SheetVisibleEnum.Visible
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Unpack it if it is an archive; "
            "otherwise save it again, without a password."
        ) from error
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(
            f"{path} has no cells in {listed(names)}. " + Message("Name a sheet with `sheet`.")
        )
    # A cover or a page of remarks has its text in a single column.
    sheet = next((sheet for sheet in sheets if sheet.width > 1), sheets[0])
    note = f"Read the sheet {sheet.name!r}."
    if others := [other.name for other in sheets if other is not sheet]:
        note += Message(" `sheet` chooses another: {others}.", others=listed(others))
    rows = sheet.to_python()
    cells = pl.Series([cell_text(cell) for row in rows for cell in row], dtype=pl.String)
    first_line = sheet.start[0] + 1 if sheet.start else 1
    block = RowBlock.from_cells(cells, [*map(len, rows)], range(first_line, first_line + len(rows)))
    return assemble(iter([block]), options, expected, [note], separator=None)


def find_sheet(names: list[str], wanted: str | int) -> str:
    key = name_key(str(wanted))
    for name in names:
        if name_key(name) == key:
            return name
    if key.isdecimal() and 1 <= int(key) <= len(names):
        return names[int(key) - 1]
    raise InputError(
        Message(
            "There is no sheet {wanted!r}. `sheet` can be any of: {names}.",
            wanted=wanted,
            names=listed(names),
        )
    )


def read_frame(source: Any, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    """Read a table that is already in memory. Every row is kept."""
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
