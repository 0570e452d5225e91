"""From a group of nodes to one kernel: its instructions, and the axis that its vectors take.

Each kernel takes the axis that is cheapest for it and lays its results out to match. So a batch
of ten class scores is stored class by class, and softmax runs down the batch in full vectors.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netling.backends.cpu.kernels import Instruction, Kernel, Lookup, Product, Reduction
from netling.backends.cpu.planning import costs
from netling.backends.cpu.planning.assembly import long_order
from netling.backends.cpu.planning.fusion import PRODUCTS, Group, same_order
from netling.backends.cpu.planning.steps import Arguments, Steps, inverse, moved_last
from netling.backends.cpu.planning.views import View, merged_shape, squeezed
from netling.core.dtypes import Shape
from netling.core.graph import Graph, Node

_PART, _FEWEST_TERMS = 2 * costs.FIRST_CACHE, 64

Head = Reduction | Lookup | Product | None


class Code:
    """Element-wise instructions whose loads still name views, all of one shape."""

    def __init__(self, view_of: Callable[[Node], View], shape: Shape) -> None:
        self.view_of = view_of
        self.shape = shape
        self.instructions: list[Instruction] = []
        self.registers: dict[Node, int] = {}
        self._numbers: dict[Instruction, int] = {}

    @classmethod
    def loading(cls, view: View) -> "Code":
        code = cls(lambda node: view, view.shape)
        code._append(Instruction("load", view.buffer.dtype.name, (), view))
        return code

    def _append(self, instruction: Instruction) -> int:
        if instruction not in self._numbers:
            self._numbers[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._numbers[instruction]

    def add(self, nodes: Sequence[Node], head: Node | None = None) -> None:
        if head is not None:
            self.registers[head] = self._append(Instruction("head", head.dtype.name))
        for node in nodes:
            arguments = tuple(self.operand(value, node.shape) for value in node.inputs)
            self.registers[node] = self._append(
                Instruction(node.operation, node.dtype.name, arguments)
            )

    def operand(self, value: Node, shape: Shape) -> int:
        source = same_order(value)
        if source in self.registers:
            return self.registers[source]
        if source.operation == "constant":
            bits = source.attributes["bits"]
            return self._append(Instruction("constant", value.dtype.name, (), bits))
        view = self.view_of(value).broadcast(shape).split(self.shape)
        return self._append(Instruction("load", value.dtype.name, (), view))

    @property
    def loads(self) -> list[View]:
        return [each.detail for each in self.instructions if each.operation == "load"]

    def change_loads(self, change: Callable[[View], View]) -> None:
        self.instructions = [
            each._replace(detail=change(each.detail)) if each.operation == "load" else each
            for each in self.instructions
        ]

    def reshape(self, shape: Shape) -> None:
        self.shape = shape
        self.change_loads(lambda view: view.split(shape))

    def transpose(self, order: Sequence[int]) -> None:
        self.shape = tuple(self.shape[axis] for axis in order)
        self.change_loads(lambda view: view.transposed(order))


class Lowering:
    """Adds the kernel for a group to `steps`.

    `results` are the nodes that must be stored. `homes` offers a place for some of them, which is
    taken if the kernel can write there without harming its own reads. `pieces` offer one for any
    order of the axes in memory.
    """

    def __init__(
        self,
        steps: Steps,
        view_of: Callable[[Node], View],
        group: Group,
        results: list[Node],
        homes: dict[Node, View],
        pieces: Mapping[Node, Callable[[Sequence[int]], View]],
    ) -> None:
        self.steps, self.target, self.view_of = steps, steps.target, view_of
        self.group, self.results, self.pieces = group, results, pieces
        self.arguments = Arguments()
        self.head_reads: list[View] = []
        self.in_place = False
        shape = (group.head or group.body[0]).shape
        is_product = group.head is not None and group.head.operation in PRODUCTS
        self.code = Code(view_of, shape if is_product else squeezed(shape) or (1,))
        self.code.add(group.body, group.head)
        self.homes = {node: view.split(self.code.shape) for node, view in homes.items()}
        # The axes are put in `order`, which gives `ordered`; then merged; then one is moved last.
        self.order = self.last_order = list(range(len(self.code.shape)))
        self.ordered = self.code.shape

    def cost_along(self, axis: int) -> float:
        """The cycles of the body if vectors run along `axis`."""
        shape, homes = self.code.shape, self.homes.values()
        cycles = costs.vectors(shape, axis, self.target) * costs.work(self.code.instructions)
        return cycles + sum(self.steps.cost_along(v, axis) for v in [*self.code.loads, *homes])

    def best_axis(self, extra: Callable[[int], float] = lambda axis: 0) -> int:
        axes = reversed(range(len(self.code.shape)))
        return min(axes, key=lambda axis: self.cost_along(axis) + extra(axis))

    def arrange(self, order: Sequence[int]) -> None:
        """Put the axes in the order in which they are visited, and lie in memory."""
        for node, place in self.pieces.items():
            self.homes[node] = place(long_order(order, self.code.shape)).split(self.code.shape)
        self.code.transpose(order)
        self.homes = {node: view.transposed(order) for node, view in self.homes.items()}
        self.order, self.ordered = list(order), self.code.shape

    def run_in_order(self, order: Sequence[int]) -> None:
        self.arrange(order)
        self.run_along(len(order) - 1)

    def run_along(self, axis: int) -> None:
        """Make `axis` the last, and settle which homes are used."""
        order = self.last_order = moved_last(axis, len(self.code.shape))
        self.code.transpose(order)
        self.code.change_loads(lambda view: self.steps.along(view, len(order) - 1))
        homes = {node: view.transposed(order) for node, view in self.homes.items()}
        self.homes = {node: view for node, view in homes.items() if self._can_write(view)}
        written = {view.buffer for view in self.homes.values()}
        self.in_place = any(view.buffer in written for view in self.code.loads)

    def _can_write(self, home: View) -> bool:
        return (
            not costs.strided(home, -1)
            and all(view.buffer is not home.buffer for view in self.head_reads)
            and all(v.buffer is not home.buffer or v.same_elements(home) for v in self.code.loads)
        )

    def finish(self, head: Head, head_cycles: float = 0) -> dict[Node, View]:
        """Add the call, and return where each result is."""
        shape = self.code.shape
        stores, views = [], {}
        for node in self.results:
            view = self.homes.get(node) or self.steps.temporary(shape, node.dtype)
            stores.append((self.code.registers[node], self.steps.write(self.arguments, view)))
            view = view.transposed(inverse(self.last_order)).split(self.ordered)
            views[node] = view.transposed(inverse(self.order)).split(node.shape)
        body = self.arguments.body(self.code.instructions)
        cycles = head_cycles + costs.vectors(shape, -1, self.target) * costs.work(body)
        self.steps.call(Kernel(shape, body, tuple(stores), head), self.arguments, cycles)
        return views

    def elementwise(self) -> dict[Node, View]:
        self.arrange(_usual_order([*self.code.loads, *self.homes.values()], self.code.shape))
        self._merge_axes()
        self.run_along(self.best_axis())
        return self.finish(None)

    def _merge_axes(self, *others: View) -> None:
        if views := [*others, *self.code.loads, *self.homes.values()]:
            shape = merged_shape(views, 0, len(self.code.shape)) or (1,)
            self.code.reshape(shape)
            self.homes = {node: view.split(shape) for node, view in self.homes.items()}

    def reduction(self, node: Node) -> dict[Node, View]:
        (source,), axes = node.inputs, node.attributes["axes"]
        feed = Code(self.view_of, source.shape)
        feed.add(self.group.feed)
        last = feed.operand(source, source.shape)
        feed.instructions = feed.instructions[: last + 1]
        feed.transpose([*(axis for axis in range(len(source.shape)) if axis not in axes), *axes])
        feed.reshape(self.code.shape + feed.shape[-len(axes) :])
        return self._reduce(node.operation, feed)

    def sum_of(self, partial_sums: View) -> dict[Node, View]:
        """The head is the sum over any axes that the view has after the result's."""
        shape = self.code.shape + (partial_sums.shape[len(self.code.shape) :] or (1,))
        return self._reduce("sum", Code.loading(partial_sums.split(shape)))

    def _reduce(self, operation: str, feed: Code) -> dict[Node, View]:
        """The feed's axes are the result's, and then those to be reduced."""
        kept = len(self.code.shape)
        order = _usual_order(feed.loads, feed.shape)
        for view in feed.loads[:1]:
            order.sort(key=lambda axis: axis < kept or view.rank_of(view.strides[axis]) < math.inf)
        outermost = next((axis for axis in order if feed.shape[axis] > 1), 0)
        self.arrange([axis for axis in order if axis < kept])
        feed.transpose(sorted(order, key=lambda axis: axis >= kept))
        if feed.loads:
            feed.reshape(self.code.shape + (merged_shape(feed.loads, kept, len(order)) or (1,)))
        if outermost >= kept and (parts := _parts(feed.shape, kept)) > 1:
            feed = self._reduced_in_parts(operation, feed, parts)
        return self._reduce_as_arranged(operation, feed)

    def _reduce_as_arranged(self, operation: str, feed: Code) -> dict[Node, View]:
        kept = len(self.code.shape)

        def feed_cost(axis: int) -> float:
            cycles = costs.vectors(feed.shape, axis, self.target) * costs.work(feed.instructions)
            cycles += costs.HORIZONTAL * math.prod(self.code.shape) * (axis >= kept)
            return cycles + sum(self.steps.cost_along(view, axis) for view in feed.loads)

        inner = min(reversed(range(kept, len(feed.shape))), key=feed_cost)
        axis = self.best_axis(lambda axis: min(feed_cost(axis), feed_cost(inner)))
        along_rows = feed_cost(inner) < feed_cost(axis)
        cycles = min(feed_cost(inner), feed_cost(axis))
        feed.change_loads(lambda view: self.steps.along(view, inner if along_rows else axis))
        feed.transpose(moved_last(axis, kept) + moved_last(inner, len(feed.shape))[kept:])
        self.head_reads = feed.loads
        self.run_along(axis)
        body = self.arguments.body(feed.instructions)
        return self.finish(Reduction(operation, feed.shape[kept:], body, along_rows), cycles)

    def _reduced_in_parts(self, operation: str, feed: Code, parts: int) -> Code:
        """Reduce stretches of memory that fit a cache, each on one thread. Returns what is left."""
        kept, dtype = self.code.shape, np.dtype(feed.instructions[-1].dtype)
        length, *inner = feed.shape[len(kept) :]
        feed.reshape((*kept, parts, length // parts, *inner))
        feed.transpose([len(kept), *range(len(kept)), *range(len(kept) + 1, len(feed.shape))])
        head = Node(Graph(), operation, (), {}, (parts, *kept), dtype)
        first = Lowering(self.steps, self.view_of, Group(head, [], []), [head], {}, {})
        feed.reshape(first.code.shape + feed.shape[len(kept) + 1 :])
        first.arrange(range(len(first.code.shape)))
        results = first._reduce_as_arranged(operation, feed)[head]
        return Code.loading(results.transposed(moved_last(0, len(results.shape))))

    def gather(self, node: Node) -> dict[Node, View]:
        table, index = map(self.view_of, node.inputs)
        self.arrange(self.order)
        rows, index = lookup_views(table, index, node.shape, self.code.shape)
        if len(table.shape) > 2:
            self._merge_axes(rows, index)
            rows, index = rows.split(self.code.shape), index.split(self.code.shape)

        def extra(axis: int) -> float:
            scattered = index.strides[axis] or costs.strided(rows, axis)
            return costs.lane_by_lane(rows, axis, self.target) if scattered else 0

        self.head_reads = [table, index]
        self.run_along(self.best_axis(extra))
        rows, index = rows.transposed(self.last_order), index.transposed(self.last_order)
        head = lookup(self.arguments, table, rows, index)
        is_distant = (
            table.size > 4 * costs.SECOND_CACHE and len(index.shape) > 1 and not index.strides[-1]
        )
        cycles = (20 if is_distant else 4) * costs.vectors(self.code.shape, -1, self.target)
        return self.finish(head._replace(prefetch=is_distant), cycles)


def _parts(shape: Shape, kept: int) -> int:
    """Into how many equal parts to cut the first reduced axis."""
    most = min(math.prod(shape) // _PART, math.prod(shape[kept:]) // _FEWEST_TERMS, shape[kept])
    return next(n for n in range(most if most >= 4 else 1, 0, -1) if shape[kept] % n == 0)


def _usual_order(views: Sequence[View], shape: Shape) -> list[int]:
    """The order in memory of the first array that spans all axes."""
    spanning = (view for view in views if view.unrepeated().shape == view.shape)
    return next((view.memory_order() for view in spanning), list(range(len(shape))))


def write_rows(steps: Steps, table: View, index: View, values: View, add: bool) -> None:
    """Add the values to the rows that `index` names, or replace those."""
    # Two lanes must never name the same row, so vectors stay within one.
    shape = squeezed(index.shape) + (squeezed(table.shape[1:]) or (1,))
    rows, index = lookup_views(table, index, values.shape, shape)
    arguments, name = Arguments(), table.buffer.dtype.name
    head = lookup(arguments, table, rows, index)
    head = head._replace(table=steps.write(arguments, rows)._replace(roomy=False), store=True)
    body = [Instruction("load", name, (), arguments.read(values.split(shape)))]
    body += [Instruction("head", name), Instruction("add", name, (0, 1))] * add
    steps.call(Kernel(shape, tuple(body), (), head), arguments)


def lookup_views(table: View, index: View, shape: Shape, merged: Shape) -> tuple[View, View]:
    """One row of the table and the indices, each spread over the shape of the rows taken."""
    row = View(table.buffer, table.shape[1:], table.strides[1:], table.offset)
    index = index.split(index.shape + (1,) * len(row.shape))
    return row.broadcast(shape).split(merged), index.broadcast(shape).split(merged)


def lookup(arguments: Arguments, table: View, rows: View, index: View) -> Lookup:
    head = Lookup(arguments.read(rows), table.strides[0], arguments.read(index), len(arguments))
    arguments.append(table.shape[0] - 1)  # an argument, so that any number of rows shares the code
    return head
