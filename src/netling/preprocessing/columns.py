"""One class for each type of column: how its cells become features for the network.

To add a type, subclass `ColumnEncoder` and list it in `AnyEncoder`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from netling.core.dtypes import FLOAT64, INT32, Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.preprocessing import portable
from netling.preprocessing.portable import Values
from netling.preprocessing.scaling import RobustScaler

if TYPE_CHECKING:
    from netling.backends.onnx import Value

_MOST_LEVELS = 4096
_FEW_LEVELS = 16
_DAY = 86_400  # seconds


class Features(NamedTuple):
    """What a column stands for, before any scaling."""

    numbers: list[Values]  # NaN where missing
    codes: list[Values]  # of categories: from 0, and -1 where missing or unseen


class Encoded(NamedTuple):
    """A column's share of the network's inputs."""

    numbers: list[Values]  # scaled
    indicators: list[Values]  # of missing numbers
    codes: list[Values]  # from 1, and 0 for all that training did not see


class ColumnEncoder(Struct, kw_only=True):
    """A subclass defines `read` and `features`. Statistics come from `fit` alone, so none leaks."""

    role: ClassVar[str]  # the `Column.role` that it is for
    onnx_type: ClassVar[type] = np.float64

    column: Column
    scalers: list[RobustScaler] = []  # one for each number
    levels: list[list[int]] = []  # for each category, the codes that get an input of their own

    @classmethod
    def for_column(cls, column: Column, table: RawTable) -> Self:
        return cls(column=column)

    def read(self, table: RawTable) -> Array:
        """The column's cells as an array."""
        raise NotImplementedError

    def read_onnx(self, cells: Value) -> Value:
        """The same from an exported model's input."""
        return cells

    def features(self, values: Values) -> Features:
        raise NotImplementedError

    def as_read_again(self, values: Array) -> Array:
        """What `read` gives after `fit`, for the values that it gave before."""
        return values

    def note_unseen(self, table: RawTable) -> list[str]:
        return []

    def fit(self, values: Array) -> Self:
        numbers, codes = self.features(values)
        scalers = [RobustScaler.fit(each) for each in numbers]
        column = dataclasses.replace(self.column, reason="")  # which may quote a cell
        return replace(
            self, column=column, scalers=scalers, levels=[_levels(each) for each in codes]
        )

    def transform(self, values: Values) -> Encoded:
        numbers, codes = self.features(values)
        scaled = list(zip(self.scalers, numbers, strict=True))
        positions = [{code: n for n, code in enumerate(each, 1)} for each in self.levels]
        return Encoded(
            [scaler.transform(each) for scaler, each in scaled],
            [np.isnan(each) for scaler, each in scaled if scaler.has_missing],
            [portable.look_up(*pair) for pair in zip(codes, positions, strict=True)],
        )

    @property
    def is_valid(self) -> bool:
        """Whether its parts fit together, which those from a model file may not."""
        numbers, codes = self.features(np.zeros(0))
        is_whole = (len(numbers), len(codes)) == (len(self.scalers), len(self.levels))
        return is_whole and self.column.role == self.role and self.column.is_valid


class Numeric(ColumnEncoder, tag="number"):
    role = "number"

    def read(self, table: RawTable) -> Array:
        return self.column.numbers(table)

    def features(self, values: Values) -> Features:
        return Features([values], [])


class Categorical(ColumnEncoder, tag="category", kw_only=True):
    role = "category"
    onnx_type = str

    labels: dict[str, int]  # the code of each label's key
    spellings: dict[str, int]  # the code of each label as training's cells had it

    @classmethod
    def for_column(cls, column: Column, table: RawTable) -> Self:
        from netling.data.tables.cells import as_text  # it loads Polars

        keys = sorted(set(map(column.key, column.labels(table)[1])))
        labels = {key: code for code, key in enumerate(keys)}
        distinct = table.take(table[column.name].arg_unique().to_numpy())
        texts, codes = as_text(distinct[column.name]), label_codes(column, distinct, labels)
        pairs = zip(texts, codes.tolist(), strict=True)
        return cls(column=column, labels=labels, spellings={t: c for t, c in pairs if c >= 0})

    def read(self, table: RawTable) -> Array:
        return label_codes(self.column, table, self.labels)

    def read_onnx(self, cells: Value) -> Value:
        """ONNX can only compare texts exactly, so the likely ways to write a label are listed."""
        variants: dict[str, int] = {}
        for text, code in self.spellings.items():
            cases = text, text.lower(), text.upper(), text.title(), text.capitalize()
            for form in *cases, f"{text}.0":
                if self.column.key(form) == self.column.key(text):
                    variants |= dict.fromkeys([form, f" {form}", f"{form} "], code)
        return cells.look_up(variants | self.spellings, -1)

    def features(self, values: Values) -> Features:
        return Features([], [values])

    def fit(self, values: Array) -> Self:
        """It forgets the labels that get no input, which may be names or addresses."""
        fitted = super().fit(values)
        used = set(fitted.levels[0])
        fitted.labels = {key: code for key, code in self.labels.items() if code in used}
        fitted.spellings = {text: code for text, code in self.spellings.items() if code in used}
        return fitted

    def as_read_again(self, values: Array) -> Array:
        return np.where(np.isin(values, list(self.labels.values())), values, INT32.type(-1))

    def note_unseen(self, table: RawTable) -> list[str]:
        column, known = self.column, set(self.labels)
        unseen = [each for each in column.labels(table)[1] if column.key(each) not in known]
        if not (known and unseen):
            return []
        return [
            f"{column.name} has {len(unseen):,} values that training saw too rarely or never saw, "
            f"such as {unseen[0]!r}. They count as missing."
        ]


class Datetime(ColumnEncoder, tag="date"):
    role = "date"

    def read(self, table: RawTable) -> Array:
        """Seconds since the start of 1970."""
        since = self.column.dates(table) - np.datetime64(0, "s")
        return np.asarray(since / np.timedelta64(1, "s"), FLOAT64)

    def features(self, values: Values) -> Features:
        """The trend, the season as a point on a circle and the hour; and the day of the week."""
        days = np.floor(values) / _DAY
        whole = np.floor(days)
        season = 2 * np.pi * whole / 365.2425
        weekday = np.where(np.isnan(days), -1, whole - 7 * np.floor(whole / 7))
        numbers = [days, np.sin(season), np.cos(season), (days - whole) * 24]
        return Features(numbers, [weekday.astype(INT32)])


AnyEncoder = Numeric | Categorical | Datetime
ENCODERS: dict[str, type[AnyEncoder]] = {each.role: each for each in get_args(AnyEncoder)}


def label_codes(column: Column, table: RawTable, known: Mapping[str, int]) -> Array:
    """Each cell's code, by its label's key; -1 if it is missing or not among the `known`."""
    found, labels = column.labels(table)
    return np.array([*(known.get(column.key(label), -1) for label in labels), -1], INT32)[found]


def _levels(codes: Array) -> list[int]:
    """The codes that get an input of their own, in rising order."""
    if (codes == codes[0]).all():
        return []
    levels, counts = np.unique(codes[codes >= 0], return_counts=True)
    if len(levels) > _FEW_LEVELS:  # those seen once teach the network what an unseen one means
        levels, counts = levels[counts > 1], counts[counts > 1]
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return sorted(levels[commonest].tolist())
