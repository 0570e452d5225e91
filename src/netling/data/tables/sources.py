"""Tell what kind of file a path leads to, unpack it, and read Parquet files and frames."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from netling.data.tables.cells import stripped, to_series
from netling.data.tables.names import ExpectedColumns, listed, unique_names
from netling.data.tables.numbers import table_decimal
from netling.data.tables.table import RawTable
from netling.data.tables.text import read_text
from netling.errors import InputError
from netling.messages import Message
from netling.options import ReadOptions

ZIP = b"PK\x03\x04"
WORKBOOK_SIGNATURES = (ZIP, b"\xd0\xcf\x11\xe0")
COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
WORKBOOK_PART = re.compile(r"(?i)xl[/\\]workbook\.\w+|content\.xml")
TABLE_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|tab|dat|data|xls[xmb]?|ods|parquet)")
SIDE_FILE = re.compile(r"(?i)__MACOSX/.*|(.*/)?(\.|readme|licen[cs]e|metadata)[^/]*|.*/")
MOST_UNPACKED = 2**31  # bytes
# What the standard library raises for a damaged archive, or one with a password.
DAMAGE = EOFError, RuntimeError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error


def read_path(path: Path, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    """Go by a file's first bytes, since many an exported '.xls' is really text."""
    try:
        with path.open("rb") as file:
            if not file.seekable():
                raise InputError(f"{path} is a pipe. Save the table to a file, and name that.")
            content = unpacked(path, file.read())
        if content.startswith(WORKBOOK_SIGNATURES):
            from netling.data.tables.workbooks import read_workbook  # it loads its library

            return read_workbook(path, content, options, expected)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except DAMAGE as error:
        raise InputError(f"Cannot unpack {path}: {error}. Get or save it again.") from error
    if options.sheet is not None:
        raise InputError(
            Message("`sheet` is for workbooks, and {path} is not one. Leave it out.", path=path)
        )
    if not content.startswith(b"PAR1"):
        return read_text(path, content, options, expected)
    try:
        return read_frame(pl.read_parquet(content), options, expected)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}. Export it again.") from error


def unpacked(path: Path, content: bytes) -> bytes:
    """What a compressed file holds, or the one table in a zip file. Other content as it is."""
    opener = next((each for start, each in COMPRESSIONS.items() if content.startswith(start)), None)
    if opener:
        packed = opener(io.BytesIO(content))
    elif content.startswith(ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if any(map(WORKBOOK_PART.fullmatch, archive.namelist())):
            return content
        packed = archive.open(table_among(path, archive.namelist()))
    else:
        return content
    with packed, io.BytesIO() as whole:
        while part := packed.read(2**24):
            if whole.write(part) and whole.tell() > MOST_UNPACKED:
                raise InputError(f"{path} holds over {MOST_UNPACKED >> 30} GB. Unpack it first.")
        return whole.getvalue()


def table_among(path: Path, names: list[str]) -> str:
    files = [name for name in names if not SIDE_FILE.fullmatch(name)]
    tables = [name for name in files if TABLE_NAME.fullmatch(name)] or files
    if len(tables) != 1:
        raise InputError(
            f"{path} should hold one table, but holds {listed(tables, 5) or 'none'}. "
            "Unpack it, and name the file to read."
        )
    return tables[0]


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
    decimal = table_decimal(
        each.head(1000) for each in [*cells.values()][:100] if each.dtype == pl.String
    )
    return RawTable(frame, np.arange(1, height + 1), options, decimal=decimal)


def split_into_columns(source: Any) -> tuple[list[str] | None, list[Any]]:
    """The names, if there are any, and the columns."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return source.columns, source.get_columns()
    if hasattr(source, "iloc") and source.ndim == 1 and source.index.inferred_type == "string":
        source = source.to_dict()  # one row of a pandas frame
    if isinstance(source, Mapping) and not any(map(is_column, source.values())):
        source = [source]
    if isinstance(source, list | tuple) and source and all(isinstance(e, Mapping) for e in source):
        names = dict.fromkeys(name for record in source for name in record)
        source = {name: [record.get(name) for record in source] for name in names}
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


def is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def to_cells(name: str, values: Any) -> pl.Series:
    """Bring the many types of a column down to numbers, dates and text."""
    cells = to_series(name, values)
    if cells.dtype.is_float():
        return cells.fill_nan(None) if np.isnan(float(cells.sum())) else cells  # a sum is quicker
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
    return stripped(cells if cells.dtype == pl.String else cells.cast(pl.String))
