"""Put blocks of rows together as a table, and say what was left out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from netling.data.tables.cells import as_text, stripped
from netling.data.tables.layout import Header, Row, count_footer_rows, find_header
from netling.data.tables.names import ExpectedColumns, unique_names
from netling.data.tables.numbers import compact, compact_commas, table_decimal
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.options import ReadOptions

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows of a file, with the line and the number of cells that each had there."""

    cells: pl.DataFrame
    lines: NDArray[np.int64]
    widths: NDArray[np.int64]

    @staticmethod
    def from_cells(cells: pl.Series, widths: ArrayLike, lines: ArrayLike) -> RowBlock:
        """`cells` has the rows one after another, and `widths` the number of cells in each."""
        widths = np.asarray(widths, np.int64)
        starts = np.cumsum(widths) - widths
        count = max(widths[:SAMPLE_ROWS].max(), 1)
        if widths.max() > count:  # empty cells at the end of a later row make no columns
            filled = np.flatnonzero(cells.fill_null("") != "")
            columns = filled - starts[np.searchsorted(starts, filled, side="right") - 1]
            count = max(count, columns.max(initial=0) + 1)

        def column(index: int) -> pl.Series:
            positions = pl.Series(starts + index).set(pl.Series(widths <= index), None)
            return cells.gather(positions).alias(str(index))

        return RowBlock(pl.DataFrame([*map(column, range(count))]), np.asarray(lines), widths)

    def map(self, change: Callable[[pl.Series], pl.Series]) -> RowBlock:
        return replace(self, cells=pl.DataFrame([change(cells) for cells in self.cells]))

    def keep(self, wanted: NDArray[np.bool_]) -> RowBlock:
        if wanted.all():
            return self
        return RowBlock(self.cells.filter(wanted), self.lines[wanted], self.widths[wanted])

    def filled(self) -> NDArray[np.bool_]:
        """Which rows hold anything."""
        return self.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()

    def rows(self, positions: NDArray[np.int64]) -> list[Row]:
        columns = [as_text(column).to_list() for column in self.cells[positions]]
        return [
            Row(cells, int(self.lines[position]), int(self.widths[position]))
            for position, cells in zip(positions, zip(*columns, strict=True), strict=True)
        ]


def assemble(
    blocks: Iterator[RowBlock],
    options: ReadOptions,
    expected: ExpectedColumns,
    notes: list[str],
    separator: str | None,
) -> RawTable:
    """`separator` is None for a sheet, whose numbers have a decimal point in every country."""
    first = next(blocks, None)
    if first is None or not (first := first.map(stripped)).filled().any():
        raise InputError("The table is empty. Export it again.")
    size = SAMPLE_ROWS + (options.header or 0)
    header = find_header(
        first.rows(np.flatnonzero(first.filled())[:size]), options.header, expected
    )
    notes = [*notes, *header.notes]
    first = first.keep(first.lines >= header.data_line)
    decimal = table_decimal(first.cells)

    mark = (options.decimal or decimal or ".") if separator else "."
    pieces, filled = [], []
    for block in chain([first], blocks):
        block = block.map(compact if mark == "." else compact_commas)
        filled.append(block.filled())  # while NaN still shows that a row of NA is a row
        pieces.append(replace(block, cells=block.cells.fill_nan(None)))
    body = trim(join(pieces, mark), np.concatenate(filled), header.width, notes)
    if separator is not None:
        check_widths(body, header.width, notes)
    frame = name_columns(body.cells, header, expected)
    return RawTable(frame, body.lines, options, tuple(notes), separator, decimal)


def join(blocks: list[RowBlock], decimal: str) -> RowBlock:
    """Stack blocks. A column stays numeric only if it is so in all of them."""
    columns = []
    for index in range(max(block.cells.width for block in blocks)):
        parts = [
            block.cells.to_series(index)
            if index < block.cells.width
            else pl.Series(np.full(len(block.lines), np.nan), nan_to_null=True)
            for block in blocks
        ]
        if any(part.dtype == pl.String for part in parts):
            parts = [
                part if part.dtype == pl.String else as_text(part).str.replace(r"\.", decimal)
                for part in parts
            ]
        columns.append(pl.concat(parts, rechunk=False).alias(str(index)))
    lines = np.concatenate([block.lines for block in blocks])
    return RowBlock(
        pl.DataFrame(columns), lines, np.concatenate([block.widths for block in blocks])
    )


def trim(body: RowBlock, filled: NDArray[np.bool_], width: int, notes: list[str]) -> RowBlock:
    """Drop blank rows, and the totals and footnotes below the data."""
    if width == 1:
        filled = filled | (body.widths > 0)  # "" is a missing value, even on the last line
    positions = np.flatnonzero(filled)
    last_rows = body.rows(positions[-SAMPLE_ROWS:])
    count = count_footer_rows(last_rows, width)
    if count == len(positions):
        raise InputError(
            "The table has a header but no rows of data. "
            + Message("If that line is data, give `header=0`.")
        )
    for row in last_rows[len(last_rows) - count :]:
        notes.append(f"Left out line {row.line}, a total or a footnote: {row.excerpt}.")
    end = positions[-1 - count] + 1
    body, filled = RowBlock(body.cells.head(end), body.lines[:end], body.widths[:end]), filled[:end]
    # With a single column, a blank line is how a missing value looks.
    if width == 1 or filled.all():
        return body
    blank = body.lines[~filled]
    notes.append(f"Left out blank rows: {len(blank):,}, the first on line {blank[0]}.")
    return body.keep(filled)


def check_widths(body: RowBlock, width: int, notes: list[str]) -> None:
    """A cell too many shifts the ones after it into the wrong columns."""
    if body.cells.width > width:
        beyond = replace(body, cells=body.cells[:, width:]).filled()
        if beyond.any():
            row = body.rows(np.flatnonzero(beyond)[:1])[0]
            raise InputError(
                f"Line {row.line} has {row.width} cells, but the table has {width} columns: "
                f"{row.excerpt}. Put quotes around a cell that contains the separator, name every "
                "column, or " + Message("correct the layout with `separator` or `header`.")
            )
    used = max((index + 1 for index, cells in enumerate(body.cells) if cells.count()), default=0)
    short = body.lines[body.widths < used]
    if len(short) and width > 1:
        notes.append(
            f"Rows with too few cells: {len(short):,}, the first on line {short[0]}. "
            "Their last columns count as missing."
        )


def name_columns(cells: pl.DataFrame, header: Header, expected: ExpectedColumns) -> pl.DataFrame:
    """Name the columns, and drop those that have neither a name nor a value."""
    columns = cells.get_columns()
    if header.names is None:
        counts = (1, len(expected.names), len(expected.required))
        while len(columns) not in counts and not columns[-1].count():
            columns.pop()
        names = expected.by_position(len(columns))
    else:
        pairs = [pair for pair in zip_longest(header.names, columns) if pair[0] or pair[1].count()]
        names = expected.respell(unique_names([name for name, _ in pairs]))
        columns = [column for _, column in pairs]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))
