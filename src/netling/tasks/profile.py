"""What a model remembers of its training columns, to warn when new rows are unlike them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.text import amount, counted

_ENOUGH_ROWS = 20  # to tell a column's range, or the share of its odd cells
_RARE = 0.01  # the chance, by training's share, that so many cells are empty


class ColumnProfile(Struct):
    missing_share: float
    limits: tuple[float, float] | None = None  # the lowest and highest number or date

    @classmethod
    def of(cls, values: Array) -> ColumnProfile:
        profile = cls(float(_is_missing(values).mean()))
        if values.dtype.kind == "f" and len(known := values[np.isfinite(values)]) >= _ENOUGH_ROWS:
            profile.limits = float(known.min()), float(known.max())
        return profile

    def is_usual(self, values: Array) -> bool:
        """Whether these are a few rows that are sure to call for no note."""
        if len(values) >= _ENOUGH_ROWS:
            return False
        low, high = self.limits or (0, 0)
        if _is_missing(values).all():
            return self.missing_share ** len(values) >= _RARE
        return low == high or not any(_is_far(each, low, high) for each in values.tolist())

    def notes(self, column: Column, values: Array, table: RawTable) -> list[str]:
        if (
            self.limits is not None
            and self.limits[0] <= values.min() <= values.max() <= self.limits[1]
        ):
            return []  # the usual case, which must be quick
        return self._note_empty(column, values, table) + self._note_far(column, values, table)

    def _note_empty(self, column: Column, values: Array, table: RawTable) -> list[str]:
        rows, count = len(values), np.count_nonzero(_is_missing(values))
        if count and column.role == "category":  # unseen labels have a note of their own
            count = np.count_nonzero(column.labels(table)[0] < 0)
        is_empty = count == rows and self.missing_share**rows < _RARE
        if not is_empty and (rows < _ENOUGH_ROWS or count / rows < self.missing_share + 0.5):
            return []
        return [
            f"{column.name} is empty in {count:,} of {counted(rows, 'row')}, against "
            f"{self.missing_share:.0%} in training. Those predictions have to do without it."
        ]

    def _note_far(self, column: Column, values: Array, table: RawTable) -> list[str]:
        if self.limits is None or self.limits[0] == self.limits[1]:  # a constant has no effect
            return []
        low, high = self.limits
        is_outside, how = (values < low) | (values > high), "outside"
        # Later dates are to be expected. Numbers that mostly lie outside may be in another unit.
        if column.role == "date" or len(values) < _ENOUGH_ROWS or is_outside.mean() <= 0.5:
            is_outside, how = _is_far(values, low, high), "far outside"
        if not is_outside.any():
            return []
        write, row = _as_day if column.role == "date" else amount, int(is_outside.argmax())
        return [
            f"{column.name} has {counted(int(is_outside.sum()), 'value')} {how} training's range "
            f"of {write(low)} to {write(high)}, such as {write(values[row])} in "
            f"{table.where(row)}. Check the unit: those predictions are unreliable."
        ]


def profiles_of(inputs: Mapping[str, Array]) -> dict[str, ColumnProfile]:
    return {name: ColumnProfile.of(values) for name, values in inputs.items()}


def _is_far(values: Array, low: float, high: float) -> Array:
    return (values < 2 * low - high) | (values > 2 * high - low)


def _is_missing(values: Array) -> Array:
    """Of numbers, the codes of categories, or texts."""
    if values.dtype.kind == "O":
        return ~values.astype(bool)
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values < 0)


def _as_day(seconds: float) -> str:
    return str(np.datetime64(int(np.clip(seconds // 86_400, -1e6, 1e6)), "D"))
