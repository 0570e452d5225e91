"""Places every temporary buffer in one arena. Buffers that are never alive together overlap."""

import math
from collections import defaultdict

from netling.backends.cpu.schedule.calls import KernelCall
from netling.backends.cpu.schedule.views import Buffer, View
from netling.core.dtypes import ALIGNMENT

_CACHED_BYTES, _PAGE = 2**22, 4096


def lifetimes(calls: list[KernelCall]) -> dict[Buffer, tuple[int, int]]:
    """The first and last call at which each buffer of the arena holds something."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for time, call in enumerate(calls):
        for view in call.arguments:
            if isinstance(view, View) and not view.buffer.external:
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


def place(calls: list[KernelCall]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's byte offset, in order of birth, and the arena's size.

    A buffer that fits a cache only takes over one of its own size. Threads then divide both
    alike, and each finds its part in its own cache instead of another core's.
    """
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, float]] = []  # start, end, last call
    spare: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by size: last call, offset
    size = 0
    for buffer, (first, last) in sorted(lifetimes(calls).items(), key=lambda item: item[1][0]):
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
