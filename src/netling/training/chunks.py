"""Arrays that are too large for the device, of which it holds one chunk at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.backends.interface import Backend
from netling.core.variable import Variable
from netling.data.arrays import Rows

_LARGEST_CHUNK = 2**28  # bytes; each is first put together in the host's memory


def chunk_lengths(sets: Sequence[Rows], batch_sizes: Sequence[int], capacity: float) -> list[int]:
    """For each set the rows in a chunk, which are whole batches; or zeros if all the data fits."""
    # A split shares its arrays with the rest.
    sizes = {id(array): array.nbytes for rows in sets for array in rows if array is not None}
    if sum(sizes.values()) <= capacity:
        return [0] * len(sets)
    room = min(capacity / (len(sets) + 1), _LARGEST_CHUNK)  # one more while it replaces another
    lengths = []
    for rows, size in zip(sets, batch_sizes, strict=True):
        batch_bytes = size * sum(array[:1].nbytes for array in rows[:3] if array is not None)
        needed = -(-len(rows.chosen) // size)
        lengths.append(size * max(1, min(int(room // batch_bytes), needed)))
    return lengths


def placed(sets: Sequence[Rows], backend: Backend) -> list[Any]:
    """The sets on the device. An array that they share goes there once."""
    arrays = {id(array): array for rows in sets for array in rows if array is not None}
    copies: dict[int, Any] = {key: backend.place(array) for key, array in arrays.items()}
    return [Rows._make(copies.get(id(array)) for array in rows) for rows in sets]


class Chunks:
    """A window on a set's rows, in the order in which the current epoch visits them.

    `shuffled` holds that order, if it is not the set's own.
    """

    def __init__(
        self, rows: Rows, length: int, shuffled: Variable | None, backend: Backend
    ) -> None:
        self.rows, self.length, self.shuffled, self.backend = rows, length, shuffled, backend
        self._chosen = backend.place(rows.chosen)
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
        parts = [
            None if each is None else self.backend.place(each[picked]) for each in self.rows[:3]
        ]
        return Rows._make([*parts, self._chosen])
