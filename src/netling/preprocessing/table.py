"""From a table to the matrix that its network takes: the same in training, prediction and ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from netling.core.dtypes import FLOAT32, Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.hashing import checksum
from netling.preprocessing import portable
from netling.preprocessing.columns import ENCODERS, AnyEncoder
from netling.preprocessing.cross_fitting import Supervision
from netling.preprocessing.portable import Values
from netling.preprocessing.scaling import scaled_columns

_MOST_OTHERS, _MOST_ONE_HOT = 128, 64  # of the inputs whose effect scorers need not learn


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

    def read_records(self, source: object) -> dict[str, Array] | None:
        """The same for a few plainly written records, far sooner. Otherwise None."""
        from netling.data.tables.records import plain_records  # it loads Polars

        if (records := plain_records(source, self.names)) is None:
            return None
        inputs = {}
        for each in self.encoders:
            column = []
            for record in records:
                cell = record.get(each.column.name) if each.column.decimal == "." else None
                if cell is None or (value := each.read_plain(cell)) is None:
                    return None
                column.append(value)
            inputs[each.column.name] = np.concatenate(column) if len(column) > 1 else column[0]
        return inputs

    def fit(self, columns: Mapping[str, Array]) -> Self:
        return replace(
            self, encoders=[each.fit(columns[each.column.name]) for each in self.encoders]
        )

    def learn(
        self, columns: Mapping[str, Array], supervision: Supervision
    ) -> tuple[Self, dict[str, Array]]:
        """After `fit`, give scorers to texts and large categories. Also their out-of-fold scores.

        A text that tells nothing about the target is left out, unless there is no other column.
        """
        kinds = [each.scorer_type() for each in self.encoders]
        encoders, out_of_fold = list(self.encoders), {}
        for kind in dict.fromkeys(filter(None, kinds)):
            residuals = supervision.residuals(self._others(columns), kind.most_outputs)
            for place in (place for place, each in enumerate(kinds) if each is kind):
                name = encoders[place].column.name
                encoders[place], scores = encoders[place].learn(columns[name], residuals)
                if scores is not None:
                    out_of_fold[name] = scores
        useful = [each for each in encoders if each.scalers or each.levels]
        return replace(self, encoders=useful or encoders), out_of_fold

    def _others(self, columns: Mapping[str, Array]) -> Array:
        """The scaled numbers, and the small categories one-hot, for a linear model."""
        others: list[Array] = []
        for each in self.encoders:
            if len(others) < _MOST_OTHERS and each.scorer_type() is None:
                numbers, indicators, codes = each.encode(columns[each.column.name])
                others += scaled_columns(each.scalers, numbers) + indicators
                for values, levels in zip(codes, each.levels, strict=True):
                    if len(levels) <= _MOST_ONE_HOT:
                        others += [values == code for code in range(1, len(levels) + 1)]
        rows = len(columns[self.encoders[0].column.name])
        return np.array(others, FLOAT32).reshape(len(others), rows).T

    def transform(
        self, columns: Mapping[str, Values], out_of_fold: Mapping[str, Array] | None = None
    ) -> Values:
        """The training rows must come with the `out_of_fold` scores that `learn` gave."""
        pairs, scores = [(each, each.column.name) for each in self.encoders], out_of_fold or {}
        encoded = [each.encode(columns[name], scores.get(name)) for each, name in pairs]
        scalers = [scaler for each in self.encoders for scaler in each.scalers]
        numbers = scaled_columns(scalers, [values for each in encoded for values in each.numbers])
        numbers += [values for each in encoded for values in each.indicators]
        codes = [values for each in encoded for values in each.codes]
        numbers = numbers or [portable.zeros_like(columns[pairs[0][1]])]
        return portable.column_stack([*numbers, *codes])

    def features(self, columns: Mapping[str, Array]) -> list[Array]:
        """All numbers and then all codes, unscaled, by which rows can be compared."""
        found = [each.comparable(columns[each.column.name]) for each in self.encoders]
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
