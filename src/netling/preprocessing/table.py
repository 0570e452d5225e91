"""From a table to the matrix that its network takes: the same in training, prediction and ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.hashing import checksum
from netling.preprocessing import portable
from netling.preprocessing.columns import ENCODERS, AnyEncoder
from netling.preprocessing.portable import Values


class TablePreprocessor(Struct):
    """An encoder for each column that is used.

    A row of the matrix holds all scaled numbers, then the indicators of missing ones, and then the
    codes of the categories.
    """

    names: list[str]  # of all the training table's columns, in order
    encoders: list[AnyEncoder]
    targets: list[Column]

    @classmethod
    def for_table(cls, table: RawTable, columns: list[Column], targets: list[Column]) -> Self:
        """It can `read` at once, and `transform` after `fit`."""
        used = [column for column in columns if column.role in ENCODERS]
        encoders = [ENCODERS[column.role].for_column(column, table) for column in used]
        return cls(table.names, encoders, targets)

    def read(self, table: RawTable) -> dict[str, Array]:
        return {each.column.name: each.read(table) for each in self.encoders}

    def fit(self, columns: Mapping[str, Array]) -> Self:
        return replace(
            self, encoders=[each.fit(columns[each.column.name]) for each in self.encoders]
        )

    def transform(self, columns: Mapping[str, Values]) -> Values:
        encoded = [each.transform(columns[each.column.name]) for each in self.encoders]
        numbers = [values for each in encoded for values in each.numbers]
        numbers += [values for each in encoded for values in each.indicators]
        codes = [values for each in encoded for values in each.codes]
        return portable.column_stack([*(numbers or [portable.zeros_like(codes[0])]), *codes])

    def features(self, columns: Mapping[str, Array]) -> list[Array]:
        """All numbers and then all codes, unscaled, by which rows can be compared."""
        found = [each.features(columns[each.column.name]) for each in self.encoders]
        numbers = [values for each in found for values in each.numbers]
        return numbers + [values for each in found for values in each.codes]

    def checksum(self, columns: Mapping[str, Array]) -> int:
        pairs = ((each.column.name, each) for each in self.encoders)
        return checksum(
            *self.features({name: each.as_read_again(columns[name]) for name, each in pairs})
        )

    @property
    def cardinalities(self) -> list[int]:
        """How many different codes each category can take."""
        return [len(levels) + 1 for each in self.encoders for levels in each.levels]

    @property
    def width(self) -> int:
        """The number of the matrix's columns. One of zeros stands in if there are no numbers."""
        scalers = [scaler for each in self.encoders for scaler in each.scalers]
        return max(sum(1 + each.has_missing for each in scalers), 1) + len(self.cardinalities)

    def positions(self) -> dict[str, list[int]]:
        """For each of the table's columns, those of the matrix that come from it."""
        scalers = [(each.column.name, s) for each in self.encoders for s in each.scalers]
        numbers = [name for name, _ in scalers] + [name for name, s in scalers if s.has_missing]
        codes = [each.column.name for each in self.encoders for _ in each.levels]
        found: dict[str, list[int]] = {each.column.name: [] for each in self.encoders}
        for position, name in [*enumerate(numbers), *enumerate(codes, max(len(numbers), 1))]:
            found[name].append(position)
        return found

    @property
    def is_valid(self) -> bool:
        """Whether its parts fit together, which those from a model file may not."""
        names = {each.column.name for each in self.encoders}
        are_valid = all(each.is_valid for each in (*self.encoders, *self.targets))
        return are_valid and 0 < len(names) == len(self.encoders)
