"""Reading a few plainly written records without building a table, which takes milliseconds.

This only knows the spellings that can mean one thing. For any other it gives None, and the records
are read as a table, with the same result or with its message.
"""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from netling.data.tables.cells import NO_VALUE, SPACES, cell_text
from netling.data.tables.columns import Column
from netling.data.tables.sources import is_column

_MOST_RECORDS = 16
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?(e[-+][0-9]{2})?")
_DATE = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}(:[0-9]{2})?)?")
_MAY_BE_DECIMAL_COMMA = re.compile("[0-9],[0-9]")  # it would decide how other cells are read


def plain_records(source: Any, names: Collection[str]) -> list[dict[str, str]] | None:
    """Each cell as stripped text, if the source is a few rows with none but these names."""
    records = []
    for row in _few_rows(source, len(names)):
        if (record := _plain_record(row, names)) is None:
            return None
        records.append(record)
    return records or None


def _few_rows(source: Any, most_columns: int) -> list[Any]:
    if isinstance(source, list | pl.DataFrame):
        if len(source) > _MOST_RECORDS:
            return []
        return source if isinstance(source, list) else source.to_dicts()
    if hasattr(source, "iloc") and source.axes[-1].is_unique:  # pandas
        if source.ndim == 1 and len(source) <= most_columns:
            return [source.to_dict()]
        if source.ndim == 2 and len(source) <= _MOST_RECORDS:
            return [dict(zip(source.columns, row, strict=True)) for row in source.to_numpy(object)]
    return [source]


def _plain_record(source: Any, names: Collection[str]) -> dict[str, str] | None:
    if not isinstance(source, Mapping) or not source.keys() <= set(names):
        return None
    if any(map(is_column, source.values())):
        return None
    record = {name: (cell_text(value) or "").strip(SPACES) for name, value in source.items()}
    return None if _MAY_BE_DECIMAL_COMMA.search(" ".join(record.values())) else record


def plain_number(column: Column, cell: str) -> float | None:
    """NaN for a missing one."""
    if not cell or cell.lower() in NO_VALUE:
        return math.nan
    if not _NUMBER.fullmatch(cell) or column.unit == "%" or column.abbreviated:
        return None
    number = float(cell)
    is_code = any(math.isclose(number, code, rel_tol=1e-6) for code in column.missing_codes)
    return None if is_code else number


def plain_date(cell: str) -> np.datetime64 | None:
    """NaT for a missing one."""
    if not cell or cell.lower() in NO_VALUE:
        return np.datetime64("NaT", "s")
    try:
        return np.datetime64(cell, "s") if _DATE.fullmatch(cell) else None
    except ValueError:  # such as month 13
        return None
