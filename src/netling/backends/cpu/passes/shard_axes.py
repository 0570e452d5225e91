"""Along which axes each primitive can be computed in shards, and how one shard is computed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netling.backends.analysis import kind_of
from netling.core.dtypes import Shape
from netling.core.graph import Graph, Node


@dataclass(frozen=True)
class Shards:
    """A batch of `rows` in `count` equal shards. The last is filled up with repeated rows."""

    rows: int
    count: int

    @property
    def size(self) -> int:
        return -(-self.rows // self.count)

    @property
    def padding(self) -> int:
        return -self.rows % self.count


class ShardAxis(NamedTuple):
    """Where an array is cut.

    A reshape may have merged the batch with earlier axes, as in (time * batch). The axis then has
    several `runs`, and a shard takes its part of each.
    """

    axis: int
    runs: int = 1

    def unmerged(self, shape: Shape, rows: int) -> Shape:
        """The shape with the batch's rows on an axis of their own, which is the next one."""
        within_row = shape[self.axis] // (self.runs * rows)
        return (*shape[: self.axis], self.runs, rows, within_row, *shape[self.axis + 1 :])

    def shard_shape(self, shape: Shape, shards: Shards) -> Shape:
        length = shape[self.axis] // shards.rows * shards.size
        return (*shape[: self.axis], length, *shape[self.axis + 1 :])

    def moved(self, by: int) -> "ShardAxis":
        return self._replace(axis=self.axis + by)

    def reshaped(self, old: Shape, new: Shape) -> "ShardAxis | None":
        """Where the same cuts lie after a reshape, if that is along one axis."""
        runs = math.prod(old[: self.axis]) * self.runs
        for axis, length in enumerate(new):
            if runs < length:
                return None if length % runs else ShardAxis(axis, runs)
            if runs % length:
                break
            runs //= length
        return None


# For a node's result and then each input. An input without an axis is needed whole by every shard.
# A result without one is partial: the shards' results still have to be combined.
NodeAxes = tuple[ShardAxis | None, ...]


def node_axes(node: Node, place: int, given: ShardAxis) -> NodeAxes | None:
    """All of a node's axes that follow from the one at `place`, or None if it cannot be cut so."""
    if node.operation == "reshape":
        shapes = node.shape, node.inputs[0].shape
        other = given.reshaped(shapes[place], shapes[1 - place])
        return other and ((other, given) if place else (given, other))
    for axes in _matching_axes(node):
        if axes[place] == given.axis:
            return tuple(None if axis is None else given._replace(axis=axis) for axis in axes)
    return None


def _matching_axes(node: Node) -> Iterator[Sequence[int | None]]:
    """The axes of the result and the inputs that would have the same letter in an einsum."""
    inputs, attributes, kind = node.inputs, node.attributes, kind_of(node)
    axes, last = range(len(node.shape)), len(node.shape) - 1
    if kind == "elementwise" or node.operation == "broadcast":
        for axis in axes:
            yield axis, *(_before_broadcast(axis - len(axes), each.shape) for each in inputs)
    elif kind == "reduction":
        yield from ((None if axis in attributes["axes"] else axis, axis) for axis in axes)
    match node.operation:
        case "transpose":
            yield from enumerate(attributes["axes"])
        case "slice" | "unslice":
            whole = inputs[0].shape if node.operation == "slice" else node.shape
            yield from ((n, n) for n in axes if attributes["ranges"][n] == range(whole[n]))
        case "concatenate":
            yield from ([n] * (1 + len(inputs)) for n in axes if n != attributes["axis"])
        case "cumsum" | "top_k":
            yield from ((axis, axis) for axis in axes[:-1])
        case "gather":
            yield from ((axis, None, axis) for axis in range(len(inputs[1].shape)))
        case "matmul":
            yield from ((axis, axis, axis) for axis in axes[:-2])
            yield from [(last - 1, last - 1, None), (last, None, last), (None, last, last - 1)]
        case "convolve":
            yield from [(0, 0, None), (None, last, last - 1)]


def _before_broadcast(from_end: int, shape: Shape) -> int | None:
    axis = len(shape) + from_end
    return axis if axis >= 0 and shape[axis] > 1 else None


def add_shard(
    graph: Graph, node: Node, inputs: Sequence[Node], axis: ShardAxis | None, shards: Shards
) -> Node:
    """One shard of a node whose result is cut along `axis`, given its inputs' shards."""
    attributes, shape = dict(node.attributes), node.shape
    if axis:
        shape = axis.shard_shape(shape, shards)
        if "shape" in attributes:
            attributes["shape"] = shape
        if "ranges" in attributes:
            ranges = list(attributes["ranges"])
            ranges[axis.axis] = range(shape[axis.axis])
            attributes["ranges"] = tuple(ranges)
    return graph.add(node.operation, tuple(inputs), attributes, shape, node.dtype)
