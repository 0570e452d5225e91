"""From a fused group to one kernel: its instructions, and which axis is vectorized.

Each kernel takes the axis that is cheapest for it and lays its results out to match. So a batch of
ten class scores is stored class by class, and softmax runs down the batch in full vectors.
"""

from collections.abc import Callable, Mapping, Sequence

from netling.backends.analysis import squeezed
from netling.backends.cpu.kernels import Anchor, Gather, Instruction, Kernel, name_of
from netling.backends.cpu.passes.fusion import CONTRACTIONS, FusedGroup, skip_trivial_views
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.assembly import long_order
from netling.backends.cpu.schedule.calls import Arguments, KernelCalls, inverse, moved_last
from netling.backends.cpu.schedule.views import View, merged_shape
from netling.backends.cpu.target import L2_CACHE
from netling.core.dtypes import Shape
from netling.core.graph import Node


class KernelBody:
    """Element-wise instructions. Loads and stores are still views, which all have one shape."""

    def __init__(self, view_of: Callable[[Node], View], shape: Shape) -> None:
        self.view_of = view_of
        self.shape = shape
        self.instructions: list[Instruction] = []
        self.registers: dict[Node, int] = {}
        self.destinations: dict[Node, View] = {}  # where results are to be stored
        self._numbers: dict[Instruction, int] = {}

    @classmethod
    def loading(cls, view: View) -> "KernelBody":
        code = cls(lambda node: view, view.shape)
        code._append(Instruction("load", name_of(view.buffer.dtype), (), view))
        return code

    def _append(self, instruction: Instruction) -> int:
        number = self._numbers.setdefault(instruction, len(self.instructions))
        if number == len(self.instructions):
            self.instructions.append(instruction)
        return number

    def add(self, nodes: Sequence[Node], anchor: Node | None = None) -> None:
        if anchor is not None:
            self.registers[anchor] = self._append(Instruction("anchor", name_of(anchor.dtype)))
        for node in nodes:
            arguments = tuple(self.operand(value, node.shape) for value in node.inputs)
            instruction = Instruction(node.operation, name_of(node.dtype), arguments)
            self.registers[node] = self._append(instruction)

    def operand(self, value: Node, shape: Shape) -> int:
        source = skip_trivial_views(value)
        if source in self.registers:
            return self.registers[source]
        if source.operation == "constant":
            bits = source.attributes["bits"]
            return self._append(Instruction("constant", name_of(value.dtype), (), bits))
        view = self.view_of(value).broadcast(shape).split(self.shape)
        return self._append(Instruction("load", name_of(value.dtype), (), view))

    def stored(self, node: Node, neighbour: Node | None) -> int:
        """The instruction that gives a node's value, or that of two which are stored together."""
        if neighbour is None:
            return self.registers[node]
        pair = self.registers[node], self.registers[neighbour]
        return self._append(Instruction("interleave", name_of(node.dtype), pair))

    @property
    def loads(self) -> list[View]:
        return [each.detail for each in self.instructions if each.operation == "load"]

    def change_loads(self, change: Callable[[View], View]) -> None:
        self.instructions = [
            each._replace(detail=change(each.detail)) if each.operation == "load" else each
            for each in self.instructions
        ]

    @property
    def views(self) -> list[View]:
        return [*self.loads, *self.destinations.values()]

    def _change_views(self, change: Callable[[View], View]) -> None:
        self.change_loads(change)
        self.destinations = {node: change(view) for node, view in self.destinations.items()}

    def reshape(self, shape: Shape) -> None:
        if shape != self.shape:
            self.shape = shape
            self._change_views(lambda view: view.split(shape))

    def transpose(self, order: Sequence[int]) -> None:
        if list(order) != sorted(order):
            self.shape = tuple(self.shape[axis] for axis in order)
            self._change_views(lambda view: view.transposed(order))

    def merge_axes(self, *others: View) -> None:
        if views := [*others, *self.views]:
            self.reshape(merged_shape(views, 0, len(self.shape)))

    def usual_order(self) -> list[int]:
        """The order in memory of the first array that spans all axes."""
        spanning = (view for view in self.views if view.unrepeated().shape == view.shape)
        return next((view.memory_order() for view in spanning), list(range(len(self.shape))))

    def cost_along(self, axis: int, calls: KernelCalls) -> float:
        """The cycles that it takes if vectors run along `axis`."""
        cycles = costs.elementwise(self.instructions, self.shape, axis, calls.target)
        return cycles + sum(calls.cost_along(view, axis) for view in self.views)


class GroupLowering:
    """Adds the kernel for a group to `calls`.

    `results` are the nodes that must be stored. `destinations` offers a place for some of them,
    which is taken if the kernel can write there without overwriting its own inputs. `pieces` are
    parts of assembled arrays, each with a function from an order of the axes to its place.
    """

    def __init__(
        self,
        calls: KernelCalls,
        view_of: Callable[[Node], View],
        group: FusedGroup,
        results: list[Node],
        destinations: dict[Node, View],
        pieces: Mapping[Node, Callable[[Sequence[int]], View]],
    ) -> None:
        self.calls = calls
        self.target = calls.target
        self.view_of = view_of
        self.group = group
        self.results = results
        self.pieces = pieces
        self.arguments = Arguments()
        self.anchor_reads: list[View] = []
        self.pairs: dict[Node, Node] = {}  # results that are stored interleaved
        shape = (group.anchor or group.body[0]).shape
        is_contraction = group.anchor is not None and group.anchor.operation in CONTRACTIONS
        self.code = KernelBody(view_of, shape if is_contraction else squeezed(shape) or (1,))
        self.code.add(group.body, group.anchor)
        self.code.destinations = {
            n: view.split(self.code.shape) for n, view in destinations.items()
        }
        # The axes are put in `order`, which gives `ordered`; then merged; then one is moved last.
        self.order = self.last_order = list(range(len(self.code.shape)))
        self.ordered = self.code.shape

    def try_reshape(self, shape: Shape) -> bool:
        """Give the kernel another shape, unless an array that it touches would need a copy."""
        if self.pieces or not all(view.reshaped(shape) for view in self.code.views):
            return False
        self.code.reshape(shape)
        self.order = self.last_order = list(range(len(shape)))
        self.ordered = shape
        return True

    def best_axis(self, extra: Callable[[int], float] = lambda axis: 0) -> int:
        axes = reversed(range(len(self.code.shape)))
        return min(axes, key=lambda axis: self.code.cost_along(axis, self.calls) + extra(axis))

    def arrange(self, order: Sequence[int]) -> None:
        """Put the axes in the order in which they are visited, and lie in memory."""
        for node, place in self.pieces.items():
            view = place(long_order(order, self.code.shape))
            self.code.destinations[node] = view.split(self.code.shape)
        self.code.transpose(order)
        self.order, self.ordered = list(order), self.code.shape

    def run_along(self, axis: int) -> None:
        """Make `axis` the last, and settle which destinations are used."""
        order = self.last_order = moved_last(axis, len(self.code.shape))
        self.code.transpose(order)
        self.code.change_loads(lambda view: self.calls.contiguous_along(view, len(order) - 1))
        safe = {node: view for node, view in self.code.destinations.items() if self._is_safe(view)}
        # Pooling's gradient fills every other element, which in pairs needs no scattered stores.
        pieces = {view: node for node, view in safe.items() if node in self.pieces}
        for view, node in pieces.items():
            neighbour = pieces.get(view._replace(offset=view.offset + 1))
            if neighbour and view.strides[-1] == 2 and view.shape[-1] > 1:
                self.pairs[node] = neighbour
        paired = {*self.pairs, *self.pairs.values()}
        self.code.destinations = {
            node: view
            for node, view in safe.items()
            if node in paired or not costs.strided(view, -1)
        }

    def _is_safe(self, destination: View) -> bool:
        overwritten = [view for view in self.code.loads if view.buffer is destination.buffer]
        is_apart = all(view.buffer is not destination.buffer for view in self.anchor_reads)
        return is_apart and all(view.same_elements(destination) for view in overwritten)

    def finish(self, anchor: Anchor, anchor_cycles: float = 0) -> dict[Node, View]:
        """Add the call, and return where each result is."""
        shape = self.code.shape
        stores, views = [], {}
        for node in self.results:
            view = self.code.destinations.get(node) or self.calls.temporary(shape, node.dtype)
            if node not in self.pairs.values():
                value = self.code.stored(node, self.pairs.get(node))
                stores.append((value, self.calls.write(self.arguments, view)))
            view = view.transposed(inverse(self.last_order)).split(self.ordered)
            views[node] = view.transposed(inverse(self.order)).split(node.shape)
        body = self.arguments.body(self.code.instructions)
        cycles = anchor_cycles + costs.elementwise(body, shape, -1, self.target)
        self.calls.add(Kernel(shape, body, tuple(stores), anchor), self.arguments, cycles)
        return views

    def elementwise(self) -> dict[Node, View]:
        self.arrange(self.code.usual_order())
        self.code.merge_axes()
        self.run_along(self.best_axis())
        return self.finish(None)


def lower_gather(lowering: GroupLowering, node: Node) -> dict[Node, View]:
    put, code = lowering.group.write_back, lowering.code
    table, index = map(lowering.view_of, (put or node.inputs[0], node.inputs[1]))
    lowering.arrange(lowering.order)
    rows, index = _gather_views(table, index, node.shape, code.shape)
    if len(table.shape) > 2:
        code.merge_axes(rows, index)
        rows, index = rows.split(code.shape), index.split(code.shape)

    def extra(axis: int) -> float:
        scattered = index.strides[axis] or costs.strided(rows, axis)
        return costs.lane_by_lane(rows, axis, lowering.target) if scattered else 0

    lowering.anchor_reads = [table, index]
    lowering.run_along(len(code.shape) - 1 if put else lowering.best_axis(extra))
    rows = rows.transposed(lowering.last_order)
    index = index.transposed(lowering.last_order)
    anchor = _gather(lowering.arguments, table, rows, index)
    if put:
        anchor = _storing(lowering.calls, lowering.arguments, anchor, rows, put.operation)
        anchor = anchor._replace(stored=code.registers[put.inputs[2]])
    cycles = (20 if anchor.prefetch else 4) * costs.vectors(code.shape, -1, lowering.target)
    return lowering.finish(anchor, cycles)


def write_rows(calls: KernelCalls, table: View, index: View, values: View, operation: str) -> None:
    """A `scatter_add` or one of the `PUTS`, into the rows that `index` names. It goes in order."""
    # Two lanes must never name the same row, so vectors stay within one.
    shape = squeezed(index.shape) + (squeezed(table.shape[1:]) or (1,))
    rows, index = _gather_views(table, index, values.shape, shape)
    values = calls.contiguous_along(values.split(shape), len(shape) - 1)
    arguments, name = Arguments(), name_of(table.buffer.dtype)
    anchor = _storing(calls, arguments, _gather(arguments, table, rows, index), rows, operation)
    body = [Instruction("load", name, (), arguments.read(values))]
    if operation == "scatter_add":
        body += [Instruction("anchor", name), Instruction("add", name, (0, 1))]
    calls.add(Kernel(shape, tuple(body), (), anchor), arguments)


def _storing(
    calls: KernelCalls, arguments: Arguments, anchor: Gather, rows: View, operation: str
) -> Gather:
    """The anchor with the body's last value written back into its rows."""
    table = calls.write(arguments, rows)._replace(padded=False)
    return anchor._replace(table=table, stored=-1, skips_negative=operation == "put_distinct")


def _gather_views(table: View, index: View, shape: Shape, merged: Shape) -> tuple[View, View]:
    """One row of the table and the indices, each spread over the shape of the rows taken."""
    row = View(table.buffer, table.shape[1:], table.strides[1:], table.offset)
    index = index.split(index.shape + (1,) * len(row.shape))
    return row.broadcast(shape).split(merged), index.broadcast(shape).split(merged)


def _gather(arguments: Arguments, table: View, rows: View, index: View) -> Gather:
    anchor = Gather(arguments.read(rows), table.strides[0], arguments.read(index), len(arguments))
    arguments.append(table.shape[0] - 1)  # an argument, so that any number of rows shares the code
    is_distant = table.size > 4 * L2_CACHE and len(index.shape) > 1 and not index.strides[-1]
    return anchor._replace(prefetch=is_distant)
