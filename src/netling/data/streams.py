"""Data that arrives in batches: from a list, a generator or a PyTorch DataLoader."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from netling.core.pytree import Tree
from netling.data.arrays import Rows
from netling.data.batches import are_arrays
from netling.errors import InputError


def is_stream(x: object, input_spec: Tree = None) -> bool:
    """Whether `x` yields batches, as a DataLoader or a generator does, instead of being one."""
    if hasattr(x, "__array__") or isinstance(x, str | bytes | Mapping | range):
        return False
    if not isinstance(x, list | tuple):
        return isinstance(x, Iterable)
    if not x or (isinstance(input_spec, tuple) and has_structure(x, input_spec)):
        return False
    if isinstance(x[0], Mapping):
        return all(isinstance(each, Mapping) and each.keys() == x[0].keys() for each in x)
    return _is_batch(x[0]) and isinstance(x[-1], list | tuple)


def _is_batch(item: object) -> bool:
    """Whether it is like `(x, y)`, and not like a row of numbers."""
    if not isinstance(item, list | tuple) or not item:
        return False
    x = item[0]
    if isinstance(x, Mapping) or (isinstance(x, tuple) and are_arrays(x)):
        return True
    if are_arrays(x) and len({each.shape for each in x}) > 1:
        return True
    return np.ndim(x) > 1


def has_structure(value: Any, tree: Tree) -> bool:
    """Whether `value` has the tree's dictionaries and tuples, with arrays in place of leaves."""
    if isinstance(tree, dict):
        return isinstance(value, Mapping) and value.keys() == tree.keys()
    if not isinstance(tree, tuple):
        return hasattr(value, "__array__")
    is_alike = isinstance(value, list | tuple) and len(value) == len(tree)
    return is_alike and all(map(has_structure, value, tree))


class Stream:
    """An iterable of batches, each checked by `prepare`, that can be gone through many times."""

    def __init__(
        self, source: Iterable[Any], prepare: Callable[[Any], Rows], steps: int | None, again: bool
    ) -> None:
        self.source, self.prepare, self.steps = source, prepare, steps
        self.on_batch: Callable[[Rows, int], None] = lambda batch, place: None  # for its reader
        self._caches = again and isinstance(source, Iterator)  # a generator cannot start over
        self._cached: list[Rows] = []
        self._numbered: Iterator[tuple[int, Any]] = enumerate(())

    @property
    def length(self) -> int | None:
        try:
            return self.steps or len(self._cached or self.source)  # type: ignore[arg-type]
        except TypeError:
            return None

    def _checked(self, number: int, batch: Any) -> Rows:
        try:
            return self.prepare(batch)
        except InputError as error:
            raise type(error)(f"In batch {number}: {error}") from None

    def _endless(self) -> Iterator[Rows]:
        while True:
            numbered = next(self._numbered, None)
            if numbered is None:
                self._numbered = enumerate(self.source)
                if (numbered := next(self._numbered, None)) is None:
                    raise InputError(
                        "The batches ran out. Pass an iterable that can start over, such as a list "
                        "or a DataLoader, or ask for fewer epochs or steps_per_epoch."
                    )
            yield self._checked(*numbered)

    def __iter__(self) -> Iterator[Rows]:
        if self.steps is not None:
            yield from islice(self._endless(), self.steps)
            return
        yield from list(self._cached)
        numbered = None
        for numbered in enumerate(self.source, len(self._cached)):
            rows = self._checked(*numbered)
            if self._caches:  # copies, since a generator may refill the same arrays
                self._cached.append(rows.take(rows.chosen))
            yield rows
        if numbered is None and not self._cached:
            raise InputError("There are no batches. Is the iterable empty, or already used up?")
