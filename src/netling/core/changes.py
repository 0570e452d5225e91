"""One stamp for all of netling's objects. While it stays, compiled code need not look them over."""

from itertools import count


class _Changes:
    def __init__(self) -> None:
        self._clock = count()
        self.stamp = next(self._clock)

    def note(self) -> None:
        """Call it after the change."""
        self.stamp = next(self._clock)


changes = _Changes()
