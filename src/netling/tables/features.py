"""From a table's columns to numbers and category codes, the same way in training and prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.core.dtypes import FLOAT64, INT32, Array
from netling.data.tables.columns import Column
from netling.data.tables.reading import RawTable
from netling.tables.encoding import Features

if TYPE_CHECKING:
    from netling.backends.onnx import Value

USED_ROLES = ("number", "category", "date")
_DAY = 86_400  # seconds


@dataclass
class FeatureMap:
    """`labels` only gives each category's labels their codes. What is learnt is in the Encoder."""

    columns: list[Column]
    labels: dict[str, list[str]]
    spellings: dict[str, dict[str, int]]  # the code of each label as training's cells had it

    @classmethod
    def of(cls, table: RawTable, columns: list[Column]) -> FeatureMap:
        used = [column for column in columns if column.role in USED_ROLES]
        labels = {
            column.name: sorted(set(map(column.key, column.labels(table)[1])))
            for column in used
            if column.role == "category"
        }
        spellings = {
            column.name: _spellings(column, table, labels[column.name])
            for column in used
            if column.role == "category"
        }
        return cls(used, labels, spellings)

    def places(self) -> dict[str, tuple[range, range]]:
        """For each column, the numbers and the categories that it becomes."""
        widths = {"number": (1, 0), "category": (0, 1), "date": (4, 1)}
        places, numbers, categories = {}, range(0), range(0)
        for column in self.columns:
            numbers = range(numbers.stop, numbers.stop + widths[column.role][0])
            categories = range(categories.stop, categories.stop + widths[column.role][1])
            places[column.name] = numbers, categories
        return places

    def widths(self) -> list[int]:
        """How many numbers and how many categories all columns become."""
        return [each.stop for each in self.places()[self.columns[-1].name]]

    def apply(self, table: RawTable) -> Features:
        places, widths = self.places(), self.widths()
        numbers = np.empty((len(table), widths[0]), FLOAT64, order="F")
        categories = np.empty((len(table), widths[1]), INT32, order="F")
        for column in self.columns:
            number_places, category_places = places[column.name]
            if column.role == "number":
                numbers[:, number_places[0]] = column.numbers(table)
            elif column.role == "category":
                categories[:, category_places[0]] = codes(column, table, self.labels[column.name])
            else:
                seconds = (column.dates(table) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
                parts, categories[:, category_places[0]] = _date_parts(seconds)
                numbers[:, number_places] = np.column_stack(parts)
        return Features(numbers, categories)

    def note_unseen(self, table: RawTable) -> list[str]:
        notes = []
        for column in self.columns:
            known = set(self.labels.get(column.name, ()))
            if unseen := known and [
                each for each in column.labels(table)[1] if column.key(each) not in known
            ]:
                notes.append(
                    f"{column.name} has {len(unseen):,} values that training never saw, such as "
                    f"{unseen[0]!r}. They count as missing."
                )
        return notes

    def apply_in_onnx(self, inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        """`apply`, for an exported model's inputs: numbers, texts, and dates as seconds."""
        numbers, categories = [], []
        for column, cells in zip(self.columns, inputs, strict=True):
            if column.role == "number":
                numbers.append(cells)
            elif column.role == "category":
                categories.append(
                    cells.look_up(_with_variants(column, self.spellings[column.name]), -1)
                )
            else:
                parts, weekday = _date_parts(cells.apply("Floor"))
                numbers += parts
                categories.append(weekday.astype(np.int64))
        return numbers, categories

    @property
    def is_valid(self) -> bool:
        """Whether its parts fit together, which those from a model file may not."""
        categories = {each.name for each in self.columns if each.role == "category"}
        return (
            0 < len(self.columns) == len({each.name for each in self.columns})
            and all(each.is_valid and each.role in USED_ROLES for each in self.columns)
            and self.labels.keys() == self.spellings.keys() == categories
        )


def codes(column: Column, table: RawTable, known: list[str]) -> Array:
    """Each cell's position among the `known` label keys; -1 if it is missing or not among them."""
    found, labels = column.labels(table)
    position = {key: number for number, key in enumerate(known)}
    return np.array([*(position.get(column.key(label), -1) for label in labels), -1], INT32)[found]


def _spellings(column: Column, table: RawTable, known: list[str]) -> dict[str, int]:
    from netling.data.tables.cells import as_text

    distinct = table.take(table[column.name].arg_unique().to_numpy())
    texts, found = as_text(distinct[column.name]), codes(column, distinct, known).tolist()
    return {text: code for text, code in zip(texts, found, strict=True) if code >= 0}


def _with_variants(column: Column, spellings: dict[str, int]) -> dict[str, int]:
    """ONNX can only compare texts exactly, so the likely ways to write each label are listed."""
    variants: dict[str, int] = {}
    for text, code in spellings.items():
        key = column.key(text)
        for form in text, text.lower(), text.upper(), text.title(), text.capitalize(), f"{text}.0":
            if column.key(form) == key:
                variants |= dict.fromkeys([form, f" {form}", f"{form} "], code)
    return variants | spellings


def rows_of(features: Features, positions: Array) -> Features:
    return Features(*(np.asfortranarray(each[positions]) for each in features))


def _date_parts(seconds: Array | Value) -> tuple[list[Any], Any]:
    """The trend, the season as a point on a circle and the hour; and the day of the week.

    `seconds` count from the start of 1970, and are NaN where a date is missing.
    """
    days = seconds / _DAY
    whole = np.floor(days)
    season = 2 * np.pi * whole / 365.2425
    weekday = np.where(np.isnan(days), -1, whole - 7 * np.floor(whole / 7))
    return [days, np.sin(season), np.cos(season), (days - whole) * 24], weekday
