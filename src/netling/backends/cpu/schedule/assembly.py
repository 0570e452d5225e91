"""Arrays that are joined from pieces. Each piece is computed in place, so nothing is copied."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netling.backends.cpu.passes.fusion import skip_trivial_views
from netling.backends.cpu.schedule.calls import KernelCalls
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import L1_CACHE
from netling.core.dtypes import Shape
from netling.core.graph import Node
from netling.core.shapes import Ranges


class Assembly:
    """The first piece to be computed decides the whole's layout, so that it suits that kernel."""

    def __init__(
        self, calls: KernelCalls, nodes: Sequence[Node], destinations: dict[Node, View]
    ) -> None:
        """`destinations` are where results belong, and may be written at any time."""
        self.calls, self.destinations = calls, destinations
        self.wholes: dict[Node, View] = {}
        self.owners: dict[Node, tuple[Node, Ranges]] = {
            skip_trivial_views(piece): (node, place)
            for node in reversed(nodes)
            if node.operation == "assemble"
            for piece, place in zip(node.inputs, node.attributes["places"], strict=True)
        }

    def place_of(self, piece: Node, order: Sequence[int]) -> View:
        """Where a piece belongs. `order` ranks its axes longer than 1, outermost first."""
        whole, place = self.owners[piece]
        return self._whole(whole, tuple(map(len, place)), order).sliced(place).split(piece.shape)

    def _whole(self, node: Node, piece: Shape, order: Sequence[int]) -> View:
        if node not in self.wholes:
            order = _extended(order, piece, node.shape)
            if node in self.destinations:
                view = self.destinations[node].split(node.shape)
            elif node in self.owners:
                view = self.place_of(node, long_order(order, node.shape))
            else:
                view = self.calls.temporary_in_order(node.shape, node.dtype, order)
            for gap in _gaps(node):
                self.calls.zero(view.sliced(gap))
            self.wholes[node] = view
        return self.wholes[node]

    def complete(self, node: Node, view_of: Callable[[Node], View]) -> View:
        """Copy in the pieces that were not computed in place."""
        pieces = list(map(view_of, node.inputs))
        largest = max(pieces, key=lambda view: math.prod(view.unrepeated().shape))
        whole = self._whole(node, largest.shape, long_order(largest.memory_order(), largest.shape))
        for piece, place in zip(pieces, node.attributes["places"], strict=True):
            self.calls.transfer(piece, whole.sliced(place))
        return whole


def _gaps(whole: Node) -> list[Ranges]:
    """What has to be zeroed: only the border, if the pieces fill a large box."""
    filled, everything = sum(each.size for each in whole.inputs), tuple(map(range, whole.shape))
    if filled == whole.size:
        return []
    places = whole.attributes["places"]
    ends = np.array([[(each[0], each[-1]) for each in place] for place in places])
    box = tuple(map(range, ends.min((0, 2)).tolist(), (ends.max((0, 2)) + 1).tolist()))
    if filled <= L1_CACHE or filled < math.prod(map(len, box)):
        return [everything]
    return [
        (*box[:axis], side, *everything[axis + 1 :])
        for axis, inside in enumerate(box)
        for side in (range(inside.start), range(inside.stop, whole.shape[axis]))
        if side
    ]


def long_order(order: Sequence[int], shape: Shape) -> list[int]:
    """The order among the axes longer than 1, numbered as if there were no others."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    return [long.index(axis) for axis in order if axis in long]


def _extended(order: Sequence[int], piece: Shape, whole: Shape) -> list[int]:
    """An axis that the piece lacks follows its neighbour, so that the two can merge later."""
    long = [axis for axis, length in enumerate(piece) if length > 1]
    axes = [long[number] for number in order]
    for axis in (axis for axis in range(len(whole)) if axis not in long):
        follows = axis - 1 in axes[:-1]  # the last axis stays last, since vectors run along it
        axes.insert(axes.index(axis - 1) + 1 if follows else 0, axis)
    return axes
