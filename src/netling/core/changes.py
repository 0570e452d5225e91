"""A version number that rises whenever a layer, an optimizer or a variable changes.

As long as it stays the same, compiled code can skip checking those objects one by one.
"""

from itertools import count


class _Changes:
    def __init__(self) -> None:
        self._clock = count()
        self.stamp = next(self._clock)

    def note(self) -> None:
        """Call it after the change."""
        self.stamp = next(self._clock)


changes = _Changes()
