"""Data that arrives in batches: from a list, a generator or a PyTorch DataLoader."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from netling.data.arrays import Rows
from netling.errors import InputError


class Stream:
    """An iterable of batches, each checked by `prepare`, that can be gone through many times."""

    def __init__(
        self, source: Iterable[Any], prepare: Callable[[Any], Rows], steps: int | None, again: bool
    ) -> None:
        self.source, self.prepare, self.steps = source, prepare, steps
        self._keep = again and isinstance(source, Iterator)  # a generator cannot start over
        self._kept: list[Rows] = []
        self._numbered: Iterator[tuple[int, Any]] = enumerate(())

    @property
    def length(self) -> int | None:
        try:
            return self.steps or len(self._kept or self.source)  # type: ignore[arg-type]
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
        yield from list(self._kept)
        for numbered in enumerate(self.source, len(self._kept)):
            rows = self._checked(*numbered)
            if self._keep:  # copies, since a generator may refill the same arrays
                self._kept.append(Rows(*(each if each is None else each.copy() for each in rows)))  # type: ignore[arg-type]
            yield rows
