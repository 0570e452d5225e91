"""Telling whether the copies of weights that a program made in its last run still hold."""

from collections.abc import Sequence

from netling.core.changes import changes
from netling.core.dtypes import Array
from netling.core.tracing import InputSource
from netling.core.variable import Variable


class PackedWeights:
    """A variable whose snapshot was taken never changes in place again, so its array will tell.

    But the next training step then has to copy it. In a loop that trains and predicts in turn,
    that would gain nothing, so snapshots are taken ever more rarely.
    """

    def __init__(self, sources: Sequence[InputSource]) -> None:
        self._weights = [each for each in sources if isinstance(each, Variable) and each.learns]
        self._are_all_weights = len(self._weights) == len(sources)
        self._arrays: list[Array | None] = []  # from which the copies were made, if they last
        self._stamp = -1
        self._packings = 0

    def are_current(self) -> bool:
        if (stamp := changes.stamp) == self._stamp:
            return True
        pairs = zip(self._weights, self._arrays, strict=True)
        if not self._arrays or any(weight.buffer is not array for weight, array in pairs):
            return False
        self._stamp = stamp
        return True

    def note_packing(self) -> None:
        """Call it after a run that made the copies."""
        weights = self._weights
        self._packings += 1
        if self._packings.bit_count() == 1:
            for weight in weights:
                weight.snapshot()
        will_last = self._are_all_weights and all(weight.writable is None for weight in weights)
        self._arrays = [weight.buffer for weight in weights] if will_last else []
