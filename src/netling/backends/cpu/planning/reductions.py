"""Planning a sum, maximum or minimum: in which order, along which axis, in how many parts."""

import math

import numpy as np

from netling.backends.cpu.kernels import Reduction
from netling.backends.cpu.planning import costs, layouts
from netling.backends.cpu.planning.fusion import Group
from netling.backends.cpu.planning.instructions import Code
from netling.backends.cpu.planning.lowering import Lowering, usual_order
from netling.backends.cpu.planning.steps import moved_last
from netling.backends.cpu.planning.views import View, merged_shape
from netling.core.dtypes import Shape
from netling.core.graph import Graph, Node

_PART = 2 * costs.FIRST_CACHE  # elements in each part of a long reduction
_FEWEST_TERMS = 64  # that each result takes from a part


def lower_reduction(lowering: Lowering, node: Node) -> dict[Node, View]:
    (source,), axes = node.inputs, node.attributes["axes"]
    feed = Code(lowering.view_of, source.shape)
    feed.add(lowering.group.feed)
    last = feed.operand(source, source.shape)
    feed.instructions = feed.instructions[: last + 1]
    feed.transpose([*(axis for axis in range(len(source.shape)) if axis not in axes), *axes])
    feed.reshape(lowering.code.shape + feed.shape[-len(axes) :])
    return _reduce(lowering, node.operation, feed)


def lower_sum(lowering: Lowering, partial_sums: View) -> dict[Node, View]:
    """The head is the sum over any axes that the view has after the result's."""
    shape = lowering.code.shape + (partial_sums.shape[len(lowering.code.shape) :] or (1,))
    return _reduce(lowering, "sum", Code.loading(partial_sums.split(shape)))


def _reduce(lowering: Lowering, operation: str, feed: Code) -> dict[Node, View]:
    """The feed's axes are the result's, and then those to be reduced."""
    kept = len(lowering.code.shape)
    order = usual_order(feed.loads, feed.shape)
    for view in feed.loads[:1]:
        order.sort(key=lambda axis: axis < kept or view.rank_of(view.strides[axis]) < math.inf)
    outermost = next((axis for axis in order if feed.shape[axis] > 1), 0)
    lowering.arrange([axis for axis in order if axis < kept])
    feed.transpose(sorted(order, key=lambda axis: axis >= kept))
    if feed.loads:
        feed.reshape(lowering.code.shape + (merged_shape(feed.loads, kept, len(order)) or (1,)))
    if outermost >= kept and (parts := _parts(feed.shape, kept)) > 1:
        feed = _reduced_in_parts(lowering, operation, feed, parts)
    return _reduce_as_arranged(lowering, operation, feed)


def _reduce_as_arranged(lowering: Lowering, operation: str, feed: Code) -> dict[Node, View]:
    """Vectors run along a kept axis or a reduced one, whichever is cheaper."""
    kept = len(lowering.code.shape)

    def feed_cost(axis: int) -> float:
        cycles = costs.vectors(feed.shape, axis, lowering.target) * costs.work(feed.instructions)
        cycles += costs.HORIZONTAL * math.prod(lowering.code.shape) * (axis >= kept)
        return cycles + sum(layouts.cost_along(lowering.steps, view, axis) for view in feed.loads)

    inner = min(reversed(range(kept, len(feed.shape))), key=feed_cost)
    axis = lowering.best_axis(lambda axis: min(feed_cost(axis), feed_cost(inner)))
    along_rows = feed_cost(inner) < feed_cost(axis)
    cycles = min(feed_cost(inner), feed_cost(axis))
    feed.change_loads(
        lambda view: layouts.along(lowering.steps, view, inner if along_rows else axis)
    )
    feed.transpose(moved_last(axis, kept) + moved_last(inner, len(feed.shape))[kept:])
    lowering.head_reads = feed.loads
    lowering.run_along(axis)
    body = lowering.arguments.body(feed.instructions)
    return lowering.finish(Reduction(operation, feed.shape[kept:], body, along_rows), cycles)


def _reduced_in_parts(lowering: Lowering, operation: str, feed: Code, parts: int) -> Code:
    """Reduce stretches of memory that fit a cache, each on one thread. Returns what is left."""
    kept, dtype = lowering.code.shape, np.dtype(feed.instructions[-1].dtype)
    length, *inner = feed.shape[len(kept) :]
    feed.reshape((*kept, parts, length // parts, *inner))
    feed.transpose([len(kept), *range(len(kept)), *range(len(kept) + 1, len(feed.shape))])
    head = Node(Graph(), operation, (), {}, (parts, *kept), dtype)
    first = Lowering(lowering.steps, lowering.view_of, Group(head, [], []), [head], {}, {})
    feed.reshape(first.code.shape + feed.shape[len(kept) + 1 :])
    first.arrange(range(len(first.code.shape)))
    results = _reduce_as_arranged(first, operation, feed)[head]
    return Code.loading(results.transposed(moved_last(0, len(results.shape))))


def _parts(shape: Shape, kept: int) -> int:
    """Into how many equal parts to cut the first reduced axis."""
    most = min(math.prod(shape) // _PART, math.prod(shape[kept:]) // _FEWEST_TERMS, shape[kept])
    return next(n for n in range(most if most >= 4 else 1, 0, -1) if shape[kept] % n == 0)
