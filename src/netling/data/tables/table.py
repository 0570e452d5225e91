"""A table after reading: named columns of cells that nobody has interpreted yet."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netling.data.tables.names import no_such_column
from netling.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class RawTable:
    """Columns of cells. A column holds plain numbers, dates, or else stripped text."""

    frame: pl.DataFrame
    lines: NDArray[np.int64]  # where each row was in its source, from 1
    options: ReadOptions
    notes: tuple[str, ...] = ()
    separator: str | None = None  # None unless the source was a text file
    decimal: str | None = None  # the decimal mark, if the table's cells leave no doubt

    @property
    def names(self) -> list[str]:
        return self.frame.columns

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pl.Series:
        """The cells of one column."""
        if name not in self:
            raise no_such_column(name, self.names)
        return self.frame.get_column(name)

    def take(self, row_positions: ArrayLike) -> RawTable:
        """The rows at these positions, which remember the lines they came from."""
        positions = np.arange(len(self))[
            np.asarray(row_positions) if np.size(row_positions) else []
        ]
        return replace(self, frame=self.frame[positions], lines=self.lines[positions])

    def where(self, row_position: int) -> str:
        """A row's place in words, for messages: 'line 7' of a text file, otherwise 'row 7'."""
        return f"{'line' if self.separator else 'row'} {self.lines[row_position]}"
