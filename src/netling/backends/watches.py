"""Remembering values in full, and comparing them quickly, since that happens in every call."""

import gc
import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import call, is_, length_hint
from typing import Any

import numpy as np

PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), range})


class Watch:
    """Values, and how to read them again."""

    def __init__(self) -> None:
        self.containers: list[object] = []  # all that they refer to is compared
        self.sized: list[Any] = []
        self.readers: list[Callable[[], Iterable[object]]] = []
        self._getters: list[Callable[[Any], object]] = []
        self._keys: list[Hashable] = []
        self._values: list[object] = []

    def add_entry(self, get: Callable[[Any], object], key: Hashable) -> None:
        self._getters.append(get)
        self._keys.append(key)

    def _read(self) -> list[object]:
        values = gc.get_referents(*self.containers)
        values += map(len, self.sized)
        values += map(call, self._getters, self._keys)
        for reader in self.readers:
            values += reader()
        return values

    def remember(self) -> None:
        self._values = self._read()

    def holds(self) -> bool:
        new, old = self._read(), self._values
        return len(new) == len(old) and (all(map(is_, new, old)) or all(map(_same, new, old)))


def _same(new: object, old: object) -> bool:
    is_number = type(new) in PLAIN or isinstance(new, np.generic)
    return new is old or (type(new) is type(old) and is_number and new == old)


class ArrayCopy:
    """All the bytes of an array, to compare it with later."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.layout = array.shape, array.dtype
        self.is_transposed = array.flags.f_contiguous
        self.bytes = self._in_order().tobytes()

    def _in_order(self) -> Any:
        return np.ascontiguousarray(self.array.T if self.is_transposed else self.array)

    def holds(self) -> bool:
        # Unlike `==`, `startswith` compares with an array's memory where it lies.
        layout = self.array.shape, self.array.dtype
        return layout == self.layout and self.bytes.startswith(self._in_order())


def buffer_of(value: Any) -> list[bytes]:
    """The memory of a `bytearray` or the like. Raises TypeError for a value that shows none."""
    with memoryview(value) as view:
        return [view.tobytes()]


def pickled(value: object) -> list[bytes]:
    """The state of an object that keeps it out of Python's sight, such as a data frame."""
    return [pickle.dumps(value, protocol=5)]


def progress_of(iterator: Iterator[object]) -> list[object]:
    """Values that tell how far an iterator has come."""
    frame = getattr(iterator, "gi_frame", None)
    progress = [repr(iterator), length_hint(iterator), frame and frame.f_lasti]
    for part in gc.get_referents(iterator):
        if isinstance(part, Iterator):
            progress += progress_of(part)
        elif type(part) in PLAIN:
            progress.append(repr(part))
    return progress
