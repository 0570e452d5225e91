"""Single cells: which of them mean 'missing', and how any value is spelled as text."""

import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from netling.errors import InputError

MISSING = (
    *("na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "(null)", "\\n", "?", "결측", "결측치"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
# Among numbers or dates these mean 'missing' too. Among categories they are answers.
NO_VALUE = (
    *MISSING,
    *("-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "…", "*", "**", "***", "****", ":"),
    *("none", "nil", "missing"),
    *("unknown", "없음", "미상", "모름", "무응답", "미응답", "미입력", "미기재", "미측정", "누락"),
    *("해당없음", "해당 없음", "정보없음", "정보 없음", "자료없음", "자료 없음", "알 수 없음"),
)
FLAG = r"(?:\*| ?[pe]\)| [bep])?"  # after a value in statistics: provisional, estimated, a break
SPACES = " \t\r\n\x00\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"
FEW_CELLS = 64  # so many are quicker in Python, since any text function of Polars takes 50 us


def stripped(cells: pl.Series) -> pl.Series:
    """Text without the spaces around it, and null where nothing else is left."""
    if len(cells) <= FEW_CELLS:
        texts = [(cell or "").strip(SPACES) or None for cell in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    text = cells.str.strip_chars(SPACES)
    return text.set(text.eq_missing(""), None) if (text == "").any() else text


def without(cells: pl.Series, spellings: tuple[str, ...]) -> pl.Series:
    """Text with null in place of these spellings."""
    is_spelled = cells.str.contains(_any_of(spellings))
    return cells.set(is_spelled.fill_null(False), None) if is_spelled.any() else cells


@lru_cache(16)
def _any_of(spellings: tuple[str, ...]) -> str:
    return f"^(?i:{'|'.join(map(pl.escape_regex, spellings))})$"


def as_text(cells: pl.Series) -> pl.Series:
    """Any column as text, with 3.0 spelled '3' and midnight left off a date."""
    if cells.dtype == pl.Datetime:
        return cells.dt.strftime("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    text = cells.cast(pl.String)
    return text.str.strip_suffix(".0").replace("-0", "0") if cells.dtype.is_float() else text


def cell_text(value: object) -> str | None:
    """One Python value as text, for workbooks and columns of mixed types."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    text = str(value)
    if text in ("nan", "NaT", "<NA>"):
        return None
    if isinstance(value, float) and text[-4:-3] == "." and "e" not in text:
        return text + "0"  # so that 1.234 is never taken for thousands
    return text.removesuffix(".0")


def to_series(name: str, values: Any) -> pl.Series:
    """A list, an array, or a column of pandas or Polars, as a Polars column."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "iloc"):
        if getattr(values.dtype, "tz", None):
            values = values.dt.tz_localize(None)
        if not isinstance(values.dtype, np.dtype):
            values = values.astype(object).to_numpy(na_value=None, copy=True)
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim != 1 or array.dtype.kind == "c":
        raise InputError(
            f"Column {name!r} must be a list of real numbers, dates or texts, but has the shape "
            f"{array.shape} and the type {array.dtype}."
        )
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[ms]"))
    if array.dtype.kind == "f" and array.itemsize != 4:
        return pl.Series(name, array.astype(np.float64, copy=False))
    if array.dtype.kind in "biuf":
        return pl.Series(name, array)
    items = (array.astype(str) if array.dtype.kind == "S" else array).tolist()
    types = set(map(type, items)) - {type(None)}
    if types <= {str}:
        return pl.Series(name, items, pl.String)
    if types == {int} and all(abs(item) < 2**63 for item in items if item):
        return pl.Series(name, items, pl.Int64)
    if types != {int} and types <= {int, float, np.float64, np.int64}:
        return pl.Series(name, array.astype(np.float64))
    return pl.Series(name, [cell_text(item) for item in items], pl.String)
