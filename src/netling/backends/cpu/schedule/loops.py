"""Scheduling a loop. Its body reads and writes rows of longer arrays in place."""

from collections.abc import Callable, Sequence

import numpy as np

from netling.backends.cpu.kernels import RowPointers
from netling.backends.cpu.schedule.calls import Arguments, KernelCall, KernelCalls
from netling.backends.cpu.schedule.views import Buffer, View, constant
from netling.core.dtypes import INT32
from netling.core.graph import Graph, Node

_SMALLEST_SHARE = 200  # a kernel so many times smaller than the largest stays on one thread


class _RowCursor:
    """Views that advance by one row in each iteration."""

    def __init__(self, calls: KernelCalls, reverse: bool) -> None:
        self.calls, self.reverse = calls, reverse
        self.arguments = Arguments()

    def of(self, rows: View) -> View:
        buffer, (stride, *strides) = rows.buffer, rows.strides
        if not stride or rows.shape[0] == 1:
            return View(buffer, rows.shape[1:], tuple(strides), rows.offset)
        first = rows.offset + stride * (rows.shape[0] - 1 if self.reverse else 0)
        pointer = Buffer(buffer.dtype, buffer.size, buffer.external, within=buffer.whole)
        row_bytes = stride * buffer.dtype.itemsize * (-1 if self.reverse else 1)
        self.arguments += [View(pointer, (), ()), View(buffer, (), (), first), row_bytes]
        return View(pointer, rows.shape[1:], tuple(strides))

    def move_to(self, iteration: View) -> None:
        if count := len(self.arguments) // 3:
            self.calls.add(RowPointers(count), Arguments([*self.arguments, iteration]))


def _use_same_threads(body: list[KernelCall]) -> None:
    """Have a loop's kernels use as many threads as its largest does.

    A small kernel on one thread would move all rows into that core's cache, and the next one back.
    """
    most = max(call.cycles for call in body)
    for call in body:
        if call.cycles * _SMALLEST_SHARE > most:
            call.cycles = most


def _stack(calls: KernelCalls, length: int, row: Node) -> View:
    """A buffer with a row for each iteration. Later kernels split it among threads as these do."""
    view = calls.temporary((length, *row.shape), row.dtype)
    view.buffer.shared_by = view.strides[1] if len(row.shape) > 1 else 0
    return view


def schedule_loop(
    calls: KernelCalls,
    node: Node,
    inputs: list[View],
    to_overwrite: Callable[[Node, Sequence[int]], dict[int, View]],
    schedule_body: Callable[[Node, list[View], list[tuple[Node, View]]], None],
) -> dict[int, View]:
    """Add the calls of a loop. Returns the view of each of its results, by index."""
    length, reverse = node.attributes["length"], node.attributes["reverse"]
    body: Graph = node.attributes["body"]
    rows, results = _RowCursor(calls, reverse), {}
    stacks: dict[Node, View] = {}
    final_writes: list[tuple[Node, View]] = []
    invariant = {view.buffer for view in inputs}
    for place in node.attributes["sequences"]:
        invariant.discard(inputs[place].buffer)
        inputs[place] = rows.of(inputs[place])
    unstacked = [pair[0] for pair in body.updates.items() if set(pair).isdisjoint(body.outputs)]
    overwritten = to_overwrite(node, [each.attributes["index"] for each in unstacked])
    for before, after in body.updates.items():
        place = before.attributes["index"]
        if place in overwritten:
            inputs[place] = results[place] = overwritten[place]
            final_writes.append((after, inputs[place]))
        else:  # its history is wanted, so an iteration reads one row and fills the next
            history = _stack(calls, length + 1, before)
            older, newer = history.rows(0, length), history.rows(1, length + 1)
            first, last = history.row(0), history.row(length)
            if reverse:
                older, newer, first, last = newer, older, last, first
            calls.transfer(inputs[place], first)
            inputs[place], results[place] = rows.of(older), last
            stacks |= {before: older, after: newer}
            final_writes.append((after, rows.of(newer)))
    for index, output in enumerate(body.outputs, len(inputs)):
        if output not in stacks:
            stacks[output] = _stack(calls, length, output)
            final_writes.append((output, rows.of(stacks[output])))
        results[index] = stacks[output]

    count = inputs[0]
    iteration = inputs[0] = calls.copy_of(constant(np.int32(-1).tobytes(), INT32))
    test = calls.jump_unless_less(iteration, count, advance=True)
    start = len(calls)
    with calls.loop_body(invariant - {view.buffer for _, view in final_writes}) as hoisted:
        rows.move_to(iteration)
        schedule_body(node, inputs, final_writes)
    calls.jump_unless_less(iteration, count, advance=True).then = start + len(hoisted)
    test.jump = calls[-1].jump = len(calls)
    for call in calls[start:]:
        call.rare |= node.attributes["rare"]
    if length:
        _use_same_threads(calls[start + len(hoisted) :])
    return results
