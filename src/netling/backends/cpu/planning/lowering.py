"""From a group of nodes to one kernel: its instructions, and the axis that its vectors take.

Each kernel takes the axis that is cheapest for it and lays its results out to match. So a batch
of ten class scores is stored class by class, and softmax runs down the batch in full vectors.
"""

from collections.abc import Callable, Sequence

from netling.backends.cpu.kernels import Instruction, Kernel, Lookup, Product, Reduction
from netling.backends.cpu.planning import costs
from netling.backends.cpu.planning.fusion import Group, same_order
from netling.backends.cpu.planning.steps import Arguments, Steps, inverse, moved_last
from netling.backends.cpu.planning.views import View, merged_shape, squeezed
from netling.core.dtypes import Shape
from netling.core.graph import Node

Head = Reduction | Lookup | Product | None


class Code:
    """Element-wise instructions whose loads still name views, all of one shape."""

    def __init__(self, view_of: Callable[[Node], View], shape: Shape) -> None:
        self.view_of = view_of
        self.shape = shape
        self.instructions: list[Instruction] = []
        self.registers: dict[Node, int] = {}
        self._numbers: dict[Instruction, int] = {}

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
    taken if the kernel can write there without harming its own reads.
    """

    def __init__(
        self,
        steps: Steps,
        view_of: Callable[[Node], View],
        group: Group,
        results: list[Node],
        homes: dict[Node, View],
    ) -> None:
        self.steps, self.target, self.view_of = steps, steps.target, view_of
        self.group, self.results = group, results
        self.arguments = Arguments()
        self.head_reads: list[View] = []
        self.in_place = False
        shape = (group.head or group.body[0]).shape
        is_product = group.head is not None and group.head.operation == "matmul"
        self.code = Code(view_of, shape if is_product else squeezed(shape) or (1,))
        self.code.add(group.body, group.head)
        self.homes = {node: view.split(self.code.shape) for node, view in homes.items()}
        self.order = list(range(len(self.code.shape)))

    def cost_along(self, axis: int) -> float:
        """The cycles of the body if vectors run along `axis`."""
        shape, homes = self.code.shape, self.homes.values()
        cycles = costs.vectors(shape, axis, self.target) * costs.work(self.code.instructions)
        return cycles + sum(self.steps.cost_along(v, axis) for v in [*self.code.loads, *homes])

    def best_axis(self, extra: Callable[[int], float] = lambda axis: 0) -> int:
        axes = reversed(range(len(self.code.shape)))
        return min(axes, key=lambda axis: self.cost_along(axis) + extra(axis))

    def run_along(self, axis: int) -> None:
        """Make `axis` the last, and settle which homes are used."""
        self.order = moved_last(axis, len(self.code.shape))
        self.code.transpose(self.order)
        self.code.change_loads(lambda view: self.steps.along(view, len(self.order) - 1))
        homes = {node: view.transposed(self.order) for node, view in self.homes.items()}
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
            views[node] = view.transposed(inverse(self.order)).split(node.shape)
        body = self.arguments.body(self.code.instructions)
        cycles = head_cycles + costs.vectors(shape, -1, self.target) * costs.work(body)
        self.steps.call(Kernel(shape, body, tuple(stores), head), self.arguments, cycles)
        return views

    def elementwise(self) -> dict[Node, View]:
        if views := [*self.code.loads, *self.homes.values()]:
            shape = merged_shape(views, 0, len(self.code.shape)) or (1,)
            self.code.reshape(shape)
            self.homes = {node: view.split(shape) for node, view in self.homes.items()}
        self.run_along(self.best_axis())
        return self.finish(None)

    def reduction(self, node: Node) -> dict[Node, View]:
        (source,), axes = node.inputs, node.attributes["axes"]
        feed = Code(self.view_of, source.shape)
        feed.add(self.group.feed)
        last = feed.operand(source, source.shape)
        feed.instructions = feed.instructions[: last + 1]
        feed.transpose([*(axis for axis in range(len(source.shape)) if axis not in axes), *axes])
        kept = len(self.code.shape)
        reduced = feed.shape[-len(axes) :]
        if feed.loads:
            reduced = merged_shape(feed.loads, len(feed.shape) - len(axes), len(feed.shape))
        feed.reshape(self.code.shape + reduced)

        def feed_cost(axis: int) -> float:
            cycles = costs.vectors(feed.shape, axis, self.target) * costs.work(feed.instructions)
            cycles += costs.HORIZONTAL * node.size * (axis >= kept)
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
        return self.finish(Reduction(node.operation, feed.shape[kept:], body, along_rows), cycles)

    def gather(self, node: Node) -> dict[Node, View]:
        table, index = map(self.view_of, node.inputs)
        rows, index = lookup_views(table, index, node.shape, self.code.shape)

        def extra(axis: int) -> float:
            scattered = index.strides[axis] or costs.strided(rows, axis)
            return costs.lane_by_lane(rows, axis, self.target) if scattered else 0

        self.head_reads = [table, index]
        self.run_along(self.best_axis(extra))
        rows, index = rows.transposed(self.order), index.transposed(self.order)
        head = lookup(self.arguments, table, rows, index)
        is_distant = (
            table.size > 4 * costs.SECOND_CACHE and len(index.shape) > 1 and not index.strides[-1]
        )
        cycles = (20 if is_distant else 4) * costs.vectors(self.code.shape, -1, self.target)
        return self.finish(head._replace(prefetch=is_distant), cycles)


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
