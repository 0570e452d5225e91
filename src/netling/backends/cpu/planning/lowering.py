"""From a group of nodes to one kernel: its instructions, and the axis that its vectors take.

Each kernel takes the axis that is cheapest for it and lays its results out to match. So a batch
of ten class scores is stored class by class, and softmax runs down the batch in full vectors.
"""

from collections.abc import Callable, Mapping, Sequence

from netling.backends.cpu.kernels import Kernel, Lookup, Product, Reduction
from netling.backends.cpu.planning import costs, layouts
from netling.backends.cpu.planning.assembly import long_order
from netling.backends.cpu.planning.fusion import PRODUCTS, Group
from netling.backends.cpu.planning.instructions import Code
from netling.backends.cpu.planning.steps import Arguments, Steps, inverse, moved_last
from netling.backends.cpu.planning.views import View, merged_shape, squeezed
from netling.core.dtypes import Shape
from netling.core.graph import Node

Head = Reduction | Lookup | Product | None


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
        return cycles + sum(
            layouts.cost_along(self.steps, v, axis) for v in [*self.code.loads, *homes]
        )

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
        self.code.change_loads(lambda view: layouts.along(self.steps, view, len(order) - 1))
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
        self.arrange(usual_order([*self.code.loads, *self.homes.values()], self.code.shape))
        self.merge_axes()
        self.run_along(self.best_axis())
        return self.finish(None)

    def merge_axes(self, *others: View) -> None:
        if views := [*others, *self.code.loads, *self.homes.values()]:
            shape = merged_shape(views, 0, len(self.code.shape)) or (1,)
            self.code.reshape(shape)
            self.homes = {node: view.split(shape) for node, view in self.homes.items()}


def usual_order(views: Sequence[View], shape: Shape) -> list[int]:
    """The order in memory of the first array that spans all axes."""
    spanning = (view for view in views if view.unrepeated().shape == view.shape)
    return next((view.memory_order() for view in spanning), list(range(len(shape))))
