"""Rebuilding a graph around a `shard_map` node, which holds what each shard of a batch computes.

That node is laid out like a `loop` that carries nothing, but its iterations run on any threads and
in any order.
"""

import numpy as np

from netling.backends.analysis import add_primitive, add_slice, kind_of
from netling.backends.cpu.passes.copying import GraphCopy
from netling.backends.cpu.passes.fusion import CONTRACTIONS
from netling.backends.cpu.passes.shard_axes import ShardAxis, Shards, add_shard
from netling.backends.cpu.passes.shard_padding import Zeroing, plan_zeroing
from netling.backends.cpu.passes.shard_propagation import Propagation, Shard
from netling.core.dtypes import INT32
from netling.core.graph import Graph, Node


def with_shard_map(found: Propagation, shards: Shards) -> Graph:
    new = GraphCopy(found.graph)
    for node in found.nodes:
        if node not in found.inside and node not in found.after:
            new.keep(node)
    whole = [node for node in found.inside if None in found.wanted[node]]
    leaving = [*(x for x in whole if kind_of(x) not in ("view", "loop")), *found.partial]
    for node, stack in zip(leaving, _ShardBody(new, found, shards).results(leaving), strict=True):
        if node in found.partial:
            new[node] = _combined(stack, node)
        else:
            new[node] = _joined(stack, node, found.axis_of(node), shards)
    for node in found.nodes:
        if node in found.after or (None in found.wanted[node] and kind_of(node) == "view"):
            new.keep(node)
    return new.finish()


class _ShardBody:
    """Builds what one shard computes. `outer` has the nodes that come before the shards."""

    def __init__(self, outer: GraphCopy, found: Propagation, shards: Shards) -> None:
        self.outer, self.found, self.shards = outer.graph, found, shards
        self.graph = Graph()
        self.inputs: list[Node] = []
        self.sequences: list[int] = []
        self._add_input(self.outer.add_constant(np.array(shards.count, INT32)), is_stacked=False)
        self.made: dict[Shard, Node] = {}
        for node, axis in found.needed_from_before():
            if node.operation == "constant":
                self.made[node, axis] = self.graph.add_constant(node.value)
            else:
                source = _stacked(outer[node], axis, shards) if axis else outer[node]
                self.made[node, axis] = self._add_input(source, is_stacked=bool(axis))
        self.axes = {(node, axes[0]): axes for node, axes in found.computed()}
        zeroing = Zeroing(set(), set())
        if shards.padding:
            self.is_new = self._add_input(_new_rows(self.outer, shards), is_stacked=True)
            zeroing = plan_zeroing(found)
        for (node, axis), axes in self.axes.items():
            if node in zeroing.copied:
                *others, last = zip(node.inputs, axes[1:], strict=True)
                inputs = [*map(self.made.__getitem__, others), self._without_padding(*last)]
                self.made[node, None] = add_shard(self.graph, node, inputs, None, shards)
            else:
                found.add_shard_to(self.graph, self.made, shards, node, axes)
            if node in zeroing.in_place:
                self.made[node, axis] = self._without_padding(node, axis)

    def _add_input(self, source: Node, is_stacked: bool) -> Node:
        if is_stacked:
            self.sequences.append(len(self.inputs))
        self.inputs.append(source)
        return self.graph.add_input(source.shape[1:] if is_stacked else source.shape, source.dtype)

    def _without_padding(self, node: Node, cut: ShardAxis | None) -> Node:
        """A shard with zeros in its repeated rows, so that no sum counts a row twice."""
        assert cut is not None
        graph, shard, axes = self.graph, self.made[node, cut], self.axes.get((node, cut))
        if axes and axes[1] and kind_of(node) == "view":  # so that it fuses with the view's source
            source = self._without_padding(node.inputs[0], axes[1])
            return add_shard(graph, node, [source], cut, self.shards)
        length, *after = shard.shape[cut.axis :]
        spread = cut._replace(axis=0).unmerged((length,), self.shards.size)
        mask = add_primitive(graph, "broadcast", self.is_new, shape=spread)
        mask = add_primitive(graph, "reshape", mask, shape=(length, *[1] * len(after)))
        zero = graph.add_constant(np.zeros((), node.dtype))
        return add_primitive(graph, "where", mask, shard, zero)

    def results(self, nodes: list[Node]) -> list[Node]:
        """Add the `shard_map` to the outer graph, and return each node's shards, stacked."""
        found, count = self.found, self.shards.count
        outputs = [self.made[x, None if x in found.partial else found.axis_of(x)] for x in nodes]
        self.graph.outputs = outputs
        for old, new in found.graph.updates.items():  # so that old values are read first
            if new in found.inside and (shard := self.made.get((old, found.axis_of(new)))):
                self.graph.updates[shard] = self.made[new, found.axis_of(new)]
        attributes = {"body": self.graph, "sequences": tuple(self.sequences), "length": count}
        mapped = self.outer.add("shard_map", tuple(self.inputs), attributes, (), INT32)
        return [
            self.outer.add("result", (mapped,), {"index": index}, (count, *x.shape), x.dtype)
            for index, x in enumerate(outputs, len(self.inputs))
        ]


def _new_rows(graph: Graph, shards: Shards) -> Node:
    """For each shard, a column that is false where a row is a repeated one."""
    true = graph.add_constant(np.array(True))
    rows = add_primitive(graph, "broadcast", true, shape=(shards.rows,))
    padded = (shards.rows + shards.padding,)
    rows = add_primitive(graph, "unslice", rows, ranges=(range(shards.rows),), shape=padded)
    return add_primitive(graph, "reshape", rows, shape=(shards.count, shards.size, 1))


def _stacked(whole: Node, cut: ShardAxis, shards: Shards) -> Node:
    """An array's shards, along a new first axis."""
    graph, axis = whole.graph, cut.axis + 1
    rows = add_primitive(graph, "reshape", whole, shape=cut.unmerged(whole.shape, shards.rows))
    if shards.padding:
        repeated = add_slice(rows, axis, range(shards.padding))
        starts = 0, shards.rows, shards.rows + shards.padding
        rows = add_primitive(graph, "concatenate", rows, repeated, axis=axis, starts=starts)
    parts = (*rows.shape[:axis], shards.count, shards.size, *rows.shape[axis + 1 :])
    order = (axis, *range(axis), *range(axis + 1, len(parts)))
    stack = add_primitive(graph, "reshape", rows, shape=parts)
    stack = add_primitive(graph, "transpose", stack, axes=order)
    shape = shards.count, *cut.shard_shape(whole.shape, shards)
    return add_primitive(graph, "reshape", stack, shape=shape)


def _joined(stack: Node, node: Node, cut: ShardAxis, shards: Shards) -> Node:
    """The inverse of `_stacked`."""
    graph, axis = stack.graph, cut.axis + 1
    if cut == ShardAxis(0) and not shards.padding:  # then the shards can write an output in place
        return add_primitive(graph, "reshape", stack, shape=node.shape)
    parts = cut.unmerged(stack.shape[1:], shards.size)
    order = (*range(1, axis + 1), 0, *range(axis + 1, len(parts) + 1))
    rows = add_primitive(graph, "reshape", stack, shape=(shards.count, *parts))
    rows = add_primitive(graph, "transpose", rows, axes=order)
    padded = (*parts[:axis], shards.rows + shards.padding, *parts[axis + 1 :])
    rows = add_primitive(graph, "reshape", rows, shape=padded)
    rows = add_slice(rows, axis, range(shards.rows))
    return add_primitive(graph, "reshape", rows, shape=node.shape)


def _combined(stack: Node, node: Node) -> Node:
    """The node from its shards' partial results."""
    operation = "sum" if node.operation in CONTRACTIONS else node.operation
    total = add_primitive(stack.graph, operation, stack, axes=(0,))
    return add_primitive(stack.graph, "reshape", total, shape=node.shape)
