"""Places every temporary buffer in one arena. Buffers that are never alive together overlap."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from netling.backends.cpu.kernels import RowPointers, ShardMap
from netling.backends.cpu.schedule.calls import KernelCall, KernelCalls
from netling.backends.cpu.schedule.views import Buffer, View
from netling.core.dtypes import ALIGNMENT

_CACHED_BYTES, _PAGE = 2**22, 4096

Lifetimes = dict[Buffer, tuple[int, int]]


class MemoryPlan:
    """Where each buffer is: at a byte offset from the address in one slot of a table.

    The slots are the external buffers', the arena's, the scratch space's, and the row pointers'.
    Scratch space holds what lives only within one shard, and each thread has its own.
    """

    def __init__(self, calls: KernelCalls, external: Sequence[Buffer]) -> None:
        self.arena_slot, scratch_slot = len(external), len(external) + 1
        self._slots = {buffer: slot for slot, buffer in enumerate(external)}
        for call in calls:
            if isinstance(call.kernel, RowPointers):
                for pointer in call.arguments[:-1:3]:
                    assert isinstance(pointer, View)
                    self._slots[pointer.buffer] = len(self._slots) + 2
        self.slots = len(self._slots) + 2
        self._scratch_offsets: dict[Buffer, int] = {}
        spans = lifetimes(calls)
        for buffer, (first, last) in spans.items():
            if first < calls.prologue <= last:  # it serves later runs too
                spans[buffer] = first, len(calls)
        for time, call in enumerate(calls):
            if isinstance(call.kernel, ShardMap):
                offsets = self._place_scratch(call, time, spans)
                self._scratch_offsets |= offsets
                self._slots |= dict.fromkeys(offsets, scratch_slot)
        self.offsets, self.arena_size = place(spans)

    def _place_scratch(self, call: KernelCall, start: int, spans: Lifetimes) -> dict[Buffer, int]:
        """Takes the buffers of one shard out of `spans`, and completes the call's arguments."""
        _, scratch, table, _ = (view.buffer for view in call.views)
        end, table.size = call.then - 1, self.slots
        spans[table] = start, end
        own = {}
        for buffer, (first, last) in list(spans.items()):
            if start <= first <= last <= end and buffer.content is None and buffer is not scratch:
                own[buffer] = spans.pop(buffer)
            elif first <= end and start <= last:  # any shard may need it until the last has ended
                spans[buffer] = min(first, start), max(last, end)
        offsets, size = place(own)
        size += 2 * ALIGNMENT  # processors fetch neighbouring lines together
        scratch.size = call.shards * size
        call.arguments += [size, self.slots]
        return offsets

    def slot_of(self, view: View) -> int:
        return self._slots.get(view.buffer, self.arena_slot)

    def offset_of(self, view: View) -> int:
        start = self.offsets.get(view.buffer) or self._scratch_offsets.get(view.buffer, 0)
        return start + view.offset * view.buffer.dtype.itemsize


def lifetimes(calls: Sequence[KernelCall]) -> Lifetimes:
    """The first and last call at which each buffer of the arena holds something."""
    spans: Lifetimes = {}
    for time, call in enumerate(calls):
        for view in call.views:
            if not view.buffer.external:
                buffer = view.buffer.whole
                spans[buffer] = spans.get(buffer, (time, time))[0], time
        if call.then <= time:  # a loop ends: its next iteration needs what came from before it
            for buffer, (first, last) in spans.items():
                if first < call.then <= last:
                    spans[buffer] = first, time
    return {
        buffer: span if buffer.content is None else (0, len(calls))
        for buffer, span in spans.items()
    }


def place(spans: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's byte offset, in order of birth, and the arena's size.

    A buffer that fits a cache only takes over one of its own size. Threads then divide both
    alike, and each finds its part in its own cache instead of another core's.
    """
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, float]] = []  # start, end, last call
    spare: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by size: last call, offset
    size = 0
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        length = -(-max(buffer.size * buffer.dtype.itemsize, 1) // ALIGNMENT) * ALIGNMENT
        if length % _PAGE == 0:  # neighbours would collide in the cache
            length += 5 * ALIGNMENT
        is_small = length <= _CACHED_BYTES
        if free := [each for each in spare[length] if each[0] < first]:
            spare[length].remove(max(free))
            offset = max(free)[1]
        else:
            taken = sorted(each for each in taken if each[2] >= first)
            offset = _first_gap(taken, length)
            taken.append((offset, offset + length, math.inf if is_small else last))
        if is_small:
            spare[length].append((last, offset))
        offsets[buffer] = offset
        size = max(size, offset + length)
    return offsets, size + ALIGNMENT  # room for one vector that is read past the end


def _first_gap(taken: list[tuple[int, int, float]], length: int) -> int:
    offset = 0
    for start, end, _ in taken:
        if offset + length <= start:
            break
        offset = end
    return offset
