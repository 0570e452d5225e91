"""One class for each type of column: how its cells become features for the network.

To add a type, subclass `ColumnEncoder` and list it in `AnyEncoder`.
"""

from __future__ import annotations

import dataclasses
import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from netling.core.dtypes import FLOAT64, INT32, Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.hashing import fingerprint
from netling.preprocessing import portable
from netling.preprocessing.cross_fitting import Residuals
from netling.preprocessing.portable import Values
from netling.preprocessing.scaling import RobustScaler
from netling.preprocessing.target_statistics import TargetStatistics
from netling.preprocessing.text_model import TextModel

if TYPE_CHECKING:
    from netling.backends.onnx import Value

_MOST_LEVELS = 4096  # that get an embedding; a category with more has target statistics
_FEW_LEVELS = 16
_MANY_ROWS = 50
_BOOLEANS = ("true", "yes", "1"), ("false", "no", "0")
_DAY = 86_400  # seconds


class Features(NamedTuple):
    """What a column stands for, before any scaling."""

    numbers: list[Values]  # NaN where missing
    codes: list[Values]  # of categories: from 0, and -1 where missing or unseen


class Encoded(NamedTuple):
    """A column's share of the network's inputs."""

    numbers: list[Values]  # one for each of its scalers, which have yet to be applied
    indicators: list[Values]  # of missing numbers
    codes: list[Values]  # from 1, and 0 for all that training did not see


class ColumnEncoder(Struct, kw_only=True):
    """A subclass defines `read` and `features`. Statistics come from `fit` alone, so none leaks.

    One that also learns from the target has a `scorer`, whose scores follow its other numbers.
    """

    role: ClassVar[str]  # the `Column.role` that it is for
    onnx_type: ClassVar[type] = np.float64

    column: Column
    scalers: list[RobustScaler] = []  # one for each number
    levels: list[list[int]] = []  # for each category, the codes that get an input of their own
    scorer: TargetStatistics | TextModel | None = None

    @classmethod
    def for_column(cls, column: Column, table: RawTable) -> Self:
        return cls(column=column)

    def read(self, table: RawTable) -> Array:
        """The column's cells as an array."""
        raise NotImplementedError

    def read_plain(self, cell: str) -> Array | None:
        """The same for one cell of `plain_records`, or None if that takes a table."""
        return None

    def read_onnx(self, cells: Value) -> Value:
        """The same from an exported model's input."""
        return cells

    def features(self, values: Values) -> Features:
        raise NotImplementedError

    def comparable(self, values: Array) -> Features:
        """Features that are equal for equal cells."""
        return self.features(values)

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

    def scorer_type(self) -> type[TargetStatistics | TextModel] | None:
        """What could learn this column's effect on the target, if anything."""
        return None

    def learn(self, values: Array, residuals: Residuals) -> tuple[Self, Array | None]:
        """The encoder with a scorer, and the out-of-fold scores, if those tell anything."""
        kind = self.scorer_type()
        assert kind is not None
        scorer, scores = kind.fit(self.as_read_again(values), residuals)
        if not residuals.are_predicted_by(scores):
            return self, None
        scalers = [*self.scalers, *map(_scaler_for_scores, scores.T)]
        return replace(self, scorer=scorer, scalers=scalers), scores

    def encode(self, values: Values, scores: Array | None = None) -> Encoded:
        """The training rows must be given their out-of-fold `scores`."""
        numbers, codes = self.features(values)
        if self.scorer is not None:
            matrix = self.scorer.scores(values) if scores is None else scores
            numbers += portable.columns_of(matrix, self.scorer.outputs)
        pairs = zip(self.scalers, numbers, strict=True)
        positions = [{code: n for n, code in enumerate(each, 1)} for each in self.levels]
        return Encoded(
            numbers,
            [np.isnan(each) for scaler, each in pairs if scaler.has_missing],
            [portable.look_up(*pair) for pair in zip(codes, positions, strict=True)],
        )

    @property
    def is_valid(self) -> bool:
        """Whether its parts fit together, which those from a model file may not."""
        numbers, codes = self.features(np.zeros(0))
        count = len(numbers) + (self.scorer.outputs if self.scorer else 0)
        is_whole = (count, len(codes)) == (len(self.scalers), len(self.levels))
        if self.scorer is not None:
            is_whole &= self.scorer.role == self.role and self.scorer.is_valid
        return is_whole and self.column.role == self.role and self.column.is_valid


class Numeric(ColumnEncoder, tag="number"):
    role = "number"

    def read(self, table: RawTable) -> Array:
        return self.column.numbers(table)

    def read_plain(self, cell: str) -> Array | None:
        from netling.data.tables.records import plain_number  # it loads Polars

        number = plain_number(self.column, cell)
        return None if number is None else np.array([number])

    def read_onnx(self, cells: Values) -> Values:
        for code in self.column.missing_codes:
            cells = np.where(np.abs(cells - code) <= 1e-7 * abs(code), np.nan, cells)
        return cells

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

    def read_plain(self, cell: str) -> Array | None:
        from netling.data.tables.cells import MISSING

        code = self.spellings.get(cell)
        if code is None and not self.column.keep_na and (not cell or cell.lower() in MISSING):
            code = -1
        return None if code is None or self.column.missing_codes else np.array([code], INT32)

    def read_onnx(self, cells: Value) -> Value:
        """ONNX can only compare texts exactly, so the likely ways to write a label are listed."""
        variants: dict[str, int] = {}
        for text, code in self.spellings.items():
            cases = text, text.lower(), text.upper(), text.title(), text.capitalize()
            for form in *cases, f"{text}.0":
                if self.column.key(form) == self.column.key(text):
                    variants |= dict.fromkeys([form, f" {form}", f"{form} "], code)
        for key, code in _with_booleans(self.labels).items() - self.labels.items():
            variants |= dict.fromkeys([key, key.upper(), key.title()], code)
        return cells.look_up(variants | self.spellings, -1)

    def features(self, values: Values) -> Features:
        return Features([], [values])

    def fit(self, values: Array) -> Self:
        """It forgets the labels that are too rare to learn, which may be names or addresses."""
        fitted = super().fit(values)
        used = set(_levels(values, most=None))
        fitted.labels = {key: code for key, code in self.labels.items() if code in used}
        fitted.spellings = {text: code for text, code in self.spellings.items() if code in used}
        return fitted

    def scorer_type(self) -> type[TargetStatistics] | None:
        """Up to that size, an embedding alone does as well or better."""
        return TargetStatistics if len(self.labels) > _MOST_LEVELS else None

    def learn(self, values: Array, residuals: Residuals) -> tuple[Self, Array | None]:
        """Beside statistics, only the labels of many rows keep an embedding.

        A network that knew a rarer label could tell a row's target from how far its out-of-fold
        mean lies from the label's other means.
        """
        learnt, scores = super().learn(values, residuals)
        if scores is not None:
            counts = np.bincount(values[values >= 0])
            learnt.levels = [[code for code in self.levels[0] if counts[code] >= _MANY_ROWS]]
        return learnt, scores

    def as_read_again(self, values: Array) -> Array:
        return np.where(np.isin(values, list(self.labels.values())), values, INT32.type(-1))

    def note_unseen(self, table: RawTable) -> list[str]:
        column, known = self.column, _with_booleans(self.labels)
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
        return _seconds_since_1970(self.column.dates(table))

    def read_plain(self, cell: str) -> Array | None:
        from netling.data.tables.records import plain_date

        date = plain_date(cell)
        return None if date is None else _seconds_since_1970(np.array([date]))

    def features(self, values: Values) -> Features:
        """The trend, the season as a point on a circle and the hour; and the day of the week."""
        days = np.floor(values) / _DAY
        whole = np.floor(days)
        season = 2 * np.pi * whole / 365.2425
        weekday = np.where(np.isnan(days), -1, whole - 7 * np.floor(whole / 7))
        numbers = [days, np.sin(season), np.cos(season), (days - whole) * 24]
        return Features(numbers, [weekday.astype(INT32)])


class Text(ColumnEncoder, tag="text"):
    """Free text has no features but its scores."""

    role = "text"
    onnx_type = str

    def read(self, table: RawTable) -> Array:
        return self.column.texts(table)

    def read_plain(self, cell: str) -> Array | None:
        from netling.data.tables.cells import MISSING

        has_words = any(map(str.isalpha, cell)) and cell.lower() not in MISSING
        return np.array([unicodedata.normalize("NFC", cell)], object) if has_words else None

    def features(self, values: Values) -> Features:
        return Features([], [])

    def comparable(self, values: Array) -> Features:
        hashes = (int(fingerprint(text)[:13], 16) for text in values)  # exact in float64
        return Features([np.fromiter(hashes, FLOAT64, len(values))], [])

    def scorer_type(self) -> type[TextModel]:
        return TextModel


AnyEncoder = Numeric | Categorical | Datetime | Text
ENCODERS: dict[str, type[AnyEncoder]] = {each.role: each for each in get_args(AnyEncoder)}


def label_codes(column: Column, table: RawTable, known: Mapping[str, int]) -> Array:
    """Each cell's code, by its label's key; -1 if it is missing or not among the `known`."""
    found, labels = column.labels(table)
    known = _with_booleans(known)
    return np.array([*(known.get(column.key(label), -1) for label in labels), -1], INT32)[found]


def _with_booleans(known: Mapping[str, int]) -> Mapping[str, int]:
    """If the labels are just true and false, 1 and 0 or yes and no, the other spellings too."""
    for labels in zip(*_BOOLEANS, strict=True):
        if known.keys() <= set(labels):
            pairs = zip(labels, _BOOLEANS, strict=True)
            return {each: known[label] for label, same in pairs if label in known for each in same}
    return known


def _seconds_since_1970(dates: Array) -> Array:
    return np.asarray((dates - np.datetime64(0, "s")) / np.timedelta64(1, "s"), FLOAT64)


def _scaler_for_scores(scores: Array) -> RobustScaler:
    """By their deviation and not their quartiles, as the few rows that stand out tell the most."""
    return RobustScaler(float(np.median(scores)), 2 * float(scores.std()), False)


def _levels(codes: Array, most: int | None = _MOST_LEVELS) -> list[int]:
    """The codes that get an input of their own, in rising order."""
    if (codes == codes[0]).all():
        return []
    levels, counts = np.unique(codes[codes >= 0], return_counts=True)
    if len(levels) > _FEW_LEVELS:  # those seen once teach the network what an unseen one means
        levels, counts = levels[counts > 1], counts[counts > 1]
    commonest = np.argsort(-counts, kind="stable")[:most]
    return sorted(levels[commonest].tolist())
