"""From a fused group to one kernel: its instructions, and which axis is vectorized.

Each kernel takes the axis that is cheapest for it and lays its results out to match. So a batch of
ten class scores is stored class by class, and softmax runs down the batch in full vectors.
"""

from collections.abc import Callable, Mapping, Sequence

from netling.backends.analysis import squeezed
from netling.backends.cpu.kernels import Gather, Kernel, MatMul, Reduction
from netling.backends.cpu.passes.fusion import CONTRACTIONS, FusedGroup
from netling.backends.cpu.schedule import costs, layouts
from netling.backends.cpu.schedule.assembly import long_order
from netling.backends.cpu.schedule.calls import Arguments, KernelCalls, inverse, moved_last
from netling.backends.cpu.schedule.instructions import KernelBody
from netling.backends.cpu.schedule.views import View, merged_shape
from netling.core.dtypes import Shape
from netling.core.graph import Node

Anchor = Reduction | Gather | MatMul | None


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
        self.calls, self.target, self.view_of = calls, calls.target, view_of
        self.group, self.results, self.pieces = group, results, pieces
        self.arguments = Arguments()
        self.anchor_reads: list[View] = []
        self.in_place = False
        shape = (group.anchor or group.body[0]).shape
        is_contraction = group.anchor is not None and group.anchor.operation in CONTRACTIONS
        self.code = KernelBody(view_of, shape if is_contraction else squeezed(shape) or (1,))
        self.code.add(group.body, group.anchor)
        self.destinations = {
            node: view.split(self.code.shape) for node, view in destinations.items()
        }
        # The axes are put in `order`, which gives `ordered`; then merged; then one is moved last.
        self.order = self.last_order = list(range(len(self.code.shape)))
        self.ordered = self.code.shape

    def cost_along(self, axis: int) -> float:
        """The cycles of the body if vectors run along `axis`."""
        shape, destinations = self.code.shape, self.destinations.values()
        cycles = costs.elementwise(self.code.instructions, shape, axis, self.target)
        return cycles + sum(
            layouts.cost_along(self.calls, v, axis) for v in [*self.code.loads, *destinations]
        )

    def best_axis(self, extra: Callable[[int], float] = lambda axis: 0) -> int:
        axes = reversed(range(len(self.code.shape)))
        return min(axes, key=lambda axis: self.cost_along(axis) + extra(axis))

    def arrange(self, order: Sequence[int]) -> None:
        """Put the axes in the order in which they are visited, and lie in memory."""
        for node, place in self.pieces.items():
            self.destinations[node] = place(long_order(order, self.code.shape)).split(
                self.code.shape
            )
        self.code.transpose(order)
        self.destinations = {
            node: view.transposed(order) for node, view in self.destinations.items()
        }
        self.order, self.ordered = list(order), self.code.shape

    def run_in_order(self, order: Sequence[int]) -> None:
        self.arrange(order)
        self.run_along(len(order) - 1)

    def run_along(self, axis: int) -> None:
        """Make `axis` the last, and settle which destinations are used."""
        order = self.last_order = moved_last(axis, len(self.code.shape))
        self.code.transpose(order)
        self.code.change_loads(lambda view: layouts.along(self.calls, view, len(order) - 1))
        destinations = {node: view.transposed(order) for node, view in self.destinations.items()}
        self.destinations = {
            node: view for node, view in destinations.items() if self._can_write(view)
        }
        written = {view.buffer for view in self.destinations.values()}
        self.in_place = any(view.buffer in written for view in self.code.loads)

    def _can_write(self, destination: View) -> bool:
        return (
            not costs.strided(destination, -1)
            and all(view.buffer is not destination.buffer for view in self.anchor_reads)
            and all(
                v.buffer is not destination.buffer or v.same_elements(destination)
                for v in self.code.loads
            )
        )

    def finish(self, anchor: Anchor, anchor_cycles: float = 0) -> dict[Node, View]:
        """Add the call, and return where each result is."""
        shape = self.code.shape
        stores, views = [], {}
        for node in self.results:
            view = self.destinations.get(node) or self.calls.temporary(shape, node.dtype)
            stores.append((self.code.registers[node], self.calls.write(self.arguments, view)))
            view = view.transposed(inverse(self.last_order)).split(self.ordered)
            views[node] = view.transposed(inverse(self.order)).split(node.shape)
        body = self.arguments.body(self.code.instructions)
        cycles = anchor_cycles + costs.elementwise(body, shape, -1, self.target)
        self.calls.add(Kernel(shape, body, tuple(stores), anchor), self.arguments, cycles)
        return views

    def elementwise(self) -> dict[Node, View]:
        self.arrange(usual_order([*self.code.loads, *self.destinations.values()], self.code.shape))
        self.merge_axes()
        self.run_along(self.best_axis())
        return self.finish(None)

    def merge_axes(self, *others: View) -> None:
        if views := [*others, *self.code.loads, *self.destinations.values()]:
            shape = merged_shape(views, 0, len(self.code.shape)) or (1,)
            self.code.reshape(shape)
            self.destinations = {
                node: view.split(shape) for node, view in self.destinations.items()
            }


def usual_order(views: Sequence[View], shape: Shape) -> list[int]:
    """The order in memory of the first array that spans all axes."""
    spanning = (view for view in views if view.unrepeated().shape == view.shape)
    return next((view.memory_order() for view in spanning), list(range(len(shape))))
