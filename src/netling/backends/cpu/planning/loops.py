"""Planning a loop. Its body reads and writes rows of longer arrays where they lie."""

from collections.abc import Callable, Sequence

import numpy as np

from netling.backends.cpu.kernels import Windows
from netling.backends.cpu.planning.steps import Arguments, Step, Steps
from netling.backends.cpu.planning.views import Buffer, View, constant
from netling.core.dtypes import INT32
from netling.core.graph import Graph, Node

_SMALLEST_SHARE = 200  # a kernel with less than a part in so many of the work has no rows


class _Rows:
    """Views that move on by one row in each turn."""

    def __init__(self, steps: Steps, reverse: bool) -> None:
        self.steps, self.reverse = steps, reverse
        self.arguments = Arguments()

    def of(self, rows: View) -> View:
        buffer, (stride, *strides) = rows.buffer, rows.strides
        if not stride or rows.shape[0] == 1:
            return View(buffer, rows.shape[1:], tuple(strides), rows.offset)
        first = rows.offset + stride * (rows.shape[0] - 1) * self.reverse
        window = Buffer(buffer.dtype, buffer.size, buffer.external, within=buffer.whole)
        step = stride * buffer.dtype.itemsize * (-1 if self.reverse else 1)
        self.arguments += [View(window, (), ()), View(buffer, (), (), first), step]
        return View(window, rows.shape[1:], tuple(strides))

    def move_to(self, turn: View) -> None:
        if count := len(self.arguments) // 3:
            self.steps.call(Windows(count), Arguments([*self.arguments, turn]))


def _share_alike(body: list[Step]) -> None:
    """A small kernel that ran on one thread would pull all rows over to its core, and back."""
    most = max(step.cycles for step in body)
    for step in body:
        if step.cycles * _SMALLEST_SHARE > most:
            step.cycles = most


def _stack(steps: Steps, length: int, row: Node) -> View:
    """Threads share out each row, so that is how they had best read the whole later."""
    view = steps.temporary((length, *row.shape), row.dtype)
    view.buffer.shared_by = view.strides[1] if len(row.shape) > 1 else 0
    return view


def plan_loop(
    steps: Steps,
    node: Node,
    inputs: list[View],
    to_overwrite: Callable[[Node, Sequence[int]], dict[int, View]],
    plan_body: Callable[[Node, list[View], list[tuple[Node, View]]], None],
) -> dict[int, View]:
    """Where each of the loop's results lies, by its index."""
    length, reverse = node.attributes["length"], node.attributes["reverse"]
    body: Graph = node.attributes["body"]
    rows, results = _Rows(steps, reverse), {}
    stacks: dict[Node, View] = {}
    endings: list[tuple[Node, View]] = []
    fixed = {view.buffer for view in inputs}
    for place in node.attributes["sequences"]:
        fixed.discard(inputs[place].buffer)
        inputs[place] = rows.of(inputs[place])
    unstacked = [pair[0] for pair in body.updates.items() if set(pair).isdisjoint(body.outputs)]
    overwritten = to_overwrite(node, [each.attributes["index"] for each in unstacked])
    for before, after in body.updates.items():
        place = before.attributes["index"]
        if place in overwritten:
            inputs[place] = results[place] = overwritten[place]
            endings.append((after, inputs[place]))
        else:  # a turn reads one row, and fills the next
            history = _stack(steps, length + 1, before)
            older, newer = (history.rows(n, n + length) for n in (reverse, not reverse))
            steps.transfer(inputs[place], history.row(length * reverse))
            inputs[place], results[place] = rows.of(older), history.row(length * (not reverse))
            stacks |= {before: older, after: newer}
            endings.append((after, rows.of(newer)))
    for index, output in enumerate(body.outputs, len(inputs)):
        if output not in stacks:
            stacks[output] = _stack(steps, length, output)
            endings.append((output, rows.of(stacks[output])))
        results[index] = stacks[output]

    count = inputs[0]
    turn = inputs[0] = steps.copy_of(constant(np.int32(-1).tobytes(), INT32))
    test = steps.jump_unless_less(turn, count, advance=True)
    start = len(steps)
    with steps.repeated(fixed - {view.buffer for _, view in endings}) as once:
        rows.move_to(turn)
        plan_body(node, inputs, endings)
    steps.jump_unless_less(turn, count, advance=True).then = start + len(once)
    test.jump = steps[-1].jump = len(steps)
    for step in steps[start:]:
        step.rare |= node.attributes["rare"]
    if length:
        _share_alike(steps[start + len(once) :])
    return results
