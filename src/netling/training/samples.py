"""What a run keeps of its training and validation data."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.core.pytree import BRANCHES, Tree, leaves, map_leaves
from netling.data.arrays import Rows, as_inputs, checked_array, converted, count_rows, row_size
from netling.data.batches import ArraySpec, read_tree
from netling.data.streams import Stream

_SAMPLE = 256, 2**16  # the most rows and elements that are copied of arrays
_LARGE_SAMPLE = 4096, 2**20  # and of what may never come again, such as batches
_FEWEST_ROWS = 4
_GOLDEN_BITS = 0x9E3779B9  # multiples of the golden ratio fall into no pattern


def joined(batches: Iterable[Rows]) -> Rows:
    """Batches as one set. Those whose rows differ in shape from the first are left out."""

    def shapes(rows: Rows) -> Tree:
        return map_leaves(lambda array: array.shape[1:], (rows.x, rows.y))

    def concatenated(trees: Iterable[Tree]) -> Tree:
        return map_leaves(lambda *arrays: np.concatenate(arrays), *trees)

    first, *others = batches
    alike = [first, *(each for each in others if shapes(each) == shapes(first))]
    x, y = concatenated((each.x, each.y) for each in alike)
    is_weighted = len({len(leaves(each.weights)) for each in alike}) == 1
    weights = concatenated(each.weights for each in alike) if is_weighted else None
    return Rows(x, y, weights, np.arange(count_rows(x), dtype=INT32))


class Examples:
    """One set of a run: the user's own objects, which are not copied, and a sample, which is."""

    def __init__(self, source: Rows | Stream, x: Any, y: Any = None) -> None:
        self.given = (None, None) if isinstance(x, Iterator) else (x, y)
        self.are_batches = not isinstance(source, Rows)
        self.count = 0  # the rows of an epoch
        self.largest_batch = 0
        self._parts: list[Rows] = []
        self._sampled = 0
        if isinstance(source, Rows):
            self.count, self._weights, self._chosen = source.size, source.weights, source.chosen
            self._take_sample(source, *_SAMPLE)
        else:
            source.on_batch = self.see

    def _take_sample(self, rows: Rows, most_rows: int, most_elements: int) -> None:
        """One row from each of equal intervals, at an uneven place in case classes alternate."""
        intervals = np.arange(min(_room(rows, most_rows, most_elements), self.count))
        offsets = (intervals * _GOLDEN_BITS >> 16) % (self.count // len(intervals))
        self._positions = rows.chosen.take(intervals * self.count // len(intervals) + offsets)
        self._parts = [rows.take(self._positions)]

    def see(self, batch: Rows, place: int) -> None:
        """Note a batch of a stream, which starts at row `place` of its epoch."""
        if place < self.count:
            return
        self.count = place + batch.size
        self.largest_batch = max(self.largest_batch, batch.size)
        if (room := _room(batch, *_LARGE_SAMPLE) - self._sampled) > 0:
            self._parts.append(batch.take(batch.chosen[:room]))
            self._sampled += self._parts[-1].size

    def sample(self) -> Rows | None:
        return joined(self._parts) if self._parts else None

    def whole(self, columns: list[str] | None) -> Rows | None:
        """All rows, if they are arrays that the user has not changed since."""
        if self.are_batches or self.given[0] is None:
            return None
        sample, (x, y) = self._parts[0], self.given
        try:
            x = x if isinstance(sample.x, BRANCHES) else as_inputs(x, columns, None)
            x, y = _read_again(x, sample.x), _read_again(y, sample.y)
            rows = Rows(x, y, self._weights, self._chosen)
            pairs = zip(leaves(rows.take(self._positions)[:2]), leaves(sample[:2]), strict=True)
            is_same = all(np.array_equal(*pair) for pair in pairs)
        except (ValueError, IndexError):
            return None
        return rows if is_same and count_rows(x) > self._chosen[-1] else None

    def let_go(self) -> None:
        """Keep a larger sample in place of the arrays, which nobody else needs any more."""
        if (rows := self.whole(None)) is not None:
            self._take_sample(rows, *_LARGE_SAMPLE)
            self.given, self._weights, self._chosen = (None, None), None, self._positions


def _read_again(given: Any, sample: Tree) -> Tree:
    """What the user gave, with the structure, row shapes and types of the sample."""

    def like(part: Array, array: Array) -> Any:
        return converted(array.reshape(len(array), *part.shape[1:]), part.dtype)

    if isinstance(sample, BRANCHES):
        return map_leaves(like, sample, read_tree(given, "x", map_leaves(ArraySpec.of, sample)))
    return None if sample is None else like(sample, checked_array(given, "x"))


def _room(rows: Rows, most_rows: int, most_elements: int) -> int:
    return max(min(most_rows, most_elements // row_size((rows.x, rows.y))), _FEWEST_ROWS)
