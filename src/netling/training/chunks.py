"""Putting arrays where compiled code reads them: whole, or else one chunk of rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.backends.interface import Backend
from netling.core.pytree import leaves, map_leaves
from netling.core.variable import Variable
from netling.data.arrays import LazyArray, Rows
from netling.data.batches import for_compiled_code

_LARGEST_CHUNK = 2**28  # bytes; each is first put together in the host's memory
_LAZY_CHUNK = 2**21  # bytes, of arrays that are converted as they are read


def chunk_lengths(sets: Sequence[Rows], batch_sizes: Sequence[int], capacity: float) -> list[int]:
    """For each set the rows in a chunk, which are whole batches; or zeros if none are needed."""
    arrays = {id(array): array for array in leaves(tuple(sets))}.values()  # a split shares them
    is_lazy = LazyArray in map(type, arrays)
    if not is_lazy and sum([array.nbytes for array in arrays]) <= capacity:
        return [0] * len(sets)
    room = capacity / (len(sets) + 1)  # one more while it replaces another
    room = min(room, _LAZY_CHUNK if is_lazy else _LARGEST_CHUNK)
    lengths = []
    for rows, size in zip(sets, batch_sizes, strict=True):
        batch_bytes = size * sum(array.nbytes // len(array) for array in leaves(rows[:3]))
        lengths.append(size * max(1, min(int(room // batch_bytes), -(-rows.size // size))))
    return lengths


def placed(sets: Sequence[Rows], backend: Backend) -> list[Any]:
    """The sets on the device. An array that they share goes there once."""
    copies: dict[int, Any] = {}

    def place(array: Any) -> Any:
        if id(array) not in copies:
            copies[id(array)] = map_leaves(backend.place, for_compiled_code(array))
        return copies[id(array)]

    return [map_leaves(place, rows) for rows in sets]


class Chunks:
    """A window on a set's rows, in the order in which the current epoch visits them.

    `shuffled` holds that order, if it is not the set's own.
    """

    def __init__(
        self, rows: Rows, length: int, shuffled: Variable | None, backend: Backend
    ) -> None:
        self.rows, self.length, self.shuffled, self.backend = rows, length, shuffled, backend
        self._chosen: Any = backend.place(rows.chosen)
        self._start: int | None = None
        self.current = self._cut(0)  # compiled code needs an argument even while it reads none

    def move_to(self, position: int) -> None:
        """Make `current` the chunk that includes this position of the order."""
        start = position - position % self.length
        if position == 0 or start != self._start:  # a new epoch may have a new order
            self.current, self._start = self._cut(start), start

    def _cut(self, start: int) -> Any:
        order = self.rows.chosen if self.shuffled is None else np.asarray(self.shuffled.data)
        picked = order.take(np.arange(start, start + self.length), mode="clip")
        x, y, weights = map_leaves(
            self.backend.place, for_compiled_code(self.rows.take(picked)[:3])
        )
        return Rows(x, y, weights, self._chosen)
