"""What a run keeps of its training and validation data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.data.arrays import Rows, as_inputs, as_numbers

_SAMPLE = 256, 2**16  # the most rows and elements that are copied of arrays
_LARGE_SAMPLE = 4096, 2**20  # and of what may never come again, such as batches
_FEWEST_ROWS = 4


_GOLDEN_BITS = 0x9E3779B9  # multiples of the golden ratio fall into no pattern


def joined(batches: Iterable[Rows]) -> Rows:
    """Batches as one set. Those whose rows differ in shape from the first are left out."""
    first, *others = batches
    shapes = first.x.shape[1:], first.y.shape[1:]
    alike = [first, *(each for each in others if (each.x.shape[1:], each.y.shape[1:]) == shapes)]
    xs, ys, weights, _ = zip(*alike, strict=True)
    x, y = np.concatenate(xs), np.concatenate(ys)
    weighted = None if any(each is None for each in weights) else np.concatenate(weights)
    return Rows(x, y, weighted, np.arange(len(x), dtype=INT32))


def copied(rows: Rows, positions: Array) -> Rows:
    """The rows at these positions, as a set that shares no memory."""
    weights = None if rows.weights is None else rows.weights.take(positions)
    x, y = rows.x.take(positions, 0), rows.y.take(positions, 0)
    return Rows(x, y, weights, np.arange(len(positions), dtype=INT32))


class Examples:
    """One set of a run: the user's own objects, which are not copied, and a sample, which is."""

    def __init__(self, source: object, x: Any, y: Any) -> None:
        self.given = (None, None) if isinstance(x, Iterator) else (x, y)
        self.are_batches = not isinstance(source, Rows)
        self.count = 0  # the rows of an epoch
        self.largest_batch = 0
        self._parts: list[Rows] = []
        self._sampled = 0
        if isinstance(source, Rows):
            self.count, self._weights, self._chosen = len(source.chosen), *source[2:]
            self._take_sample(source, *_SAMPLE)

    def _take_sample(self, rows: Rows, most_rows: int, most_elements: int) -> None:
        """One row from each stretch, at an uneven place, in case the classes take turns."""
        turns = np.arange(min(_room(rows, most_rows, most_elements), self.count))
        uneven = (turns * _GOLDEN_BITS >> 16) % (self.count // len(turns))
        self._positions = rows.chosen.take(turns * self.count // len(turns) + uneven)
        self._parts = [copied(rows, self._positions)]

    def see(self, batch: Rows, place: int) -> None:
        """Note a batch of a stream, which starts at row `place` of its epoch."""
        if place < self.count:
            return
        self.count = place + len(batch.x)
        self.largest_batch = max(self.largest_batch, len(batch.x))
        if (room := _room(batch, *_LARGE_SAMPLE) - self._sampled) > 0:
            self._parts.append(copied(batch, batch.chosen[:room]))
            self._sampled += len(self._parts[-1].x)

    def sample(self) -> Rows | None:
        return joined(self._parts) if self._parts else None

    def whole(self, columns: list[str] | None) -> Rows | None:
        """All rows, if they are arrays that the user has not changed since."""
        if self.are_batches or self.given[0] is None:
            return None
        try:
            x, y = as_inputs(self.given[0], columns, None), as_numbers(self.given[1], "y")
            sample = self._parts[0]
            x, y = x.reshape(len(x), *sample.x.shape[1:]), y.astype(sample.y.dtype, copy=False)
            rows = Rows(x, y, self._weights, self._chosen)
            is_same = all(map(np.array_equal, copied(rows, self._positions)[:2], sample[:2]))
        except (ValueError, IndexError):
            return None
        return rows if is_same and len(x) > self._chosen[-1] else None

    def let_go(self) -> None:
        """Keep a larger sample in place of the arrays, which nobody else needs any more."""
        if (rows := self.whole(None)) is not None:
            self._take_sample(rows, *_LARGE_SAMPLE)
            self.given, self._weights, self._chosen = (None, None), None, self._positions


def _room(rows: Rows, most_rows: int, most_elements: int) -> int:
    row = int(rows.x.size + rows.y.size) // len(rows.x)
    return max(min(most_rows, most_elements // row), _FEWEST_ROWS)
