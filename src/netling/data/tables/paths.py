"""Tell what kind of file a path leads to, and read workbooks and Parquet files."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from netling.data.tables.blocks import RowBlock, assemble
from netling.data.tables.cells import cell_text
from netling.data.tables.frames import read_frame
from netling.data.tables.names import ExpectedColumns, listed, name_key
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
