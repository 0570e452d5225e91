"""Following the batch axis through a graph, to find the nodes that keep its rows apart.

A graph does not say which axis is the batch. So the rows of each first matmul or convolution are
taken for it. A wrong guess costs no correctness: whatever mixes rows is computed for all at once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.fusion import CONTRACTIONS, storage
from netling.backends.cpu.passes.shard_axes import NodeAxes, ShardAxis, Shards, add_shard, node_axes
from netling.core.graph import Graph, Node

Shard = tuple[Node, ShardAxis | None]  # a node as one shard sees it; without an axis, the whole
Start = Callable[[Node], bool]  # whether a node's first axis is the one to cut along


def is_layer(node: Node) -> bool:
    """Whether it applies the same weights to all rows of a batch."""
    return node.operation == "convolve" or (node.operation == "matmul" and len(node.shape) == 2)


def is_stacked_layer(node: Node) -> bool:
    """Whether it trains several networks at once, each with its own weights."""
    if node.operation != "matmul" or len(node.shape) == 2:
        return False
    return any(storage(each) in node.graph.updates for each in node.inputs)


class Propagation:
    """Sorts a graph's nodes into those before, in and after the shards."""

    def __init__(
        self, graph: Graph, given: Mapping[Node, ShardAxis], is_start: Start = is_layer
    ) -> None:
        """`given` are the inputs that are known to be cut. Other cuts begin at an `is_start`."""
        self.graph, self.nodes, self._is_start = graph, graph.live_nodes(), is_start
        self.inside: dict[Node, NodeAxes] = {node: (axis,) for node, axis in given.items()}
        self.after: set[Node] = set()
        self.partial: dict[Node, NodeAxes] = {}  # those of `after` that combine the shards' rows
        self.scans: dict[Node, Propagation] = {}
        self.wanted: dict[Node, set[ShardAxis | None]] = defaultdict(set)
        self.pulled: dict[Node, list[NodeAxes]] = defaultdict(list)
        for node in self.nodes:
            self._follow(node)

    def _follow(self, node: Node) -> None:
        if not self.after.isdisjoint(node.inputs):
            self.after.add(node)
            return
        known = {n: self.inside[x][0] for n, x in enumerate(node.inputs, 1) if x in self.inside}
        axes = self._axes_of(node, known)
        if axes is None or any(axes[place] != axis for place, axis in known.items()):
            if known:
                self.after.add(node)
        elif axes[0] or node.operation == "loop":
            self.inside[node] = axes
        else:
            self.partial[node] = axes
            self.after.add(node)

    def _axes_of(self, node: Node, known: Mapping[int, ShardAxis | None]) -> NodeAxes | None:
        if node.operation == "loop":
            return self._axes_of_scan(node, known)
        if node.operation == "result" and known:
            body, index = self.scans[node.inputs[0]], node.attributes["index"]
            inputs, outputs = body.graph.inputs, body.graph.outputs
            if index < len(inputs):
                return body.axis_of(inputs[index]), None
            return body.axis_of(outputs[index - len(inputs)]).moved(1), None
        if known:  # any one decides; `_follow` compares the others
            place, axis = next(iter(known.items()))
            return axis and node_axes(node, place, axis)
        return node_axes(node, 0, ShardAxis(0)) if self._is_start(node) else None

    def axis_of(self, node: Node) -> ShardAxis:
        axis = self.inside[node][0]
        assert axis is not None
        return axis

    def _axes_of_scan(self, node: Node, known: Mapping[int, ShardAxis | None]) -> NodeAxes | None:
        """A scan is inside only if all that it carries and stacks is, and nothing mixes rows."""
        graph: Graph = node.attributes["body"]
        if not node.attributes["length"] or node.inputs[0].operation != "constant" or graph.checks:
            return None
        shifts = [int(place in node.attributes["sequences"]) for place in range(len(graph.inputs))]
        given = {
            graph.inputs[place - 1]: axis.moved(-shifts[place - 1])
            for place, axis in known.items()
            if axis
        }
        if any(axis.axis < 0 for axis in given.values()):
            return None
        while True:
            body = Propagation(graph, given)
            if body.after:
                return None
            body.pull([])
            found = {x: min(cuts) for x in graph.inputs if (cuts := body.cuts_wanted(x))}
            carried = graph.updates.items()
            found |= {old: body.axis_of(new) for old, new in carried if new in body.inside}
            if found.keys() <= given.keys():
                break
            given = found | given
        if not body.is_closed():
            return None
        self.scans[node] = body
        pairs = zip(graph.inputs, shifts, strict=True)
        return None, *(given[x].moved(shift) if x in given else None for x, shift in pairs)

    def is_closed(self) -> bool:
        """Whether a scan's body needs nothing but its inputs' shards, and gives only shards."""
        graph, inside = self.graph, self.inside
        ends = [*graph.outputs, *graph.updates, *graph.updates.values()]
        return (
            bool(ends)
            and all(each in inside for each in ends)
            and all(inside[old][0] == inside[new][0] for old, new in graph.updates.items())
            and not any(axis for _, axis in self.needed_from_before())
        )

    def pull(self, whole: Iterable[Node]) -> None:
        """Take in earlier nodes that only the shards read, such as a dropout mask.

        `whole` are needed outside. No value is computed on both sides, where its bits could differ.
        """
        wanted = self.wanted
        for node in whole:
            wanted[node].add(None)
        for node in reversed(self.nodes):
            for axes in self._pull(node):
                for value, axis in zip(node.inputs, axes[1:], strict=True):
                    wanted[value].add(axis)

    def _pull(self, node: Node) -> list[NodeAxes]:
        """The ways in which the node is computed."""
        is_view = kind_of(node) == "view"
        wanted, whole = self.wanted[node], (None,) * (1 + len(node.inputs))
        if axes := self.inside.get(node) or self.partial.get(node):
            return [axes, whole] if is_view and None in wanted else [axes]
        if node not in self.after and (is_view or len(wanted) == 1):
            cuts = self.cuts_wanted(node) if node.operation not in CONTRACTIONS else []
            self.pulled[node] = list(filter(None, (node_axes(node, 0, axis) for axis in cuts)))
        pulled = self.pulled[node]
        return pulled if pulled and len(pulled) == len(wanted) else [*pulled, whole]

    def cuts_wanted(self, node: Node) -> list[ShardAxis]:
        return sorted(filter(None, self.wanted[node]))

    def computed(self) -> list[tuple[Node, NodeAxes]]:
        """What each shard computes, in order."""
        ways = self.pulled | {x: [axes] for x, axes in (self.inside | self.partial).items()}
        nodes = [node for node in self.nodes if node in ways and node.operation != "input"]
        return [(node, axes) for node in nodes for axes in ways[node]]

    def needed_from_before(self) -> list[Shard]:
        """What the shards read but do not compute."""
        computed = self.computed()
        made = {(node, axes[0]) for node, axes in computed}
        read = (pair for node, axes in computed for pair in zip(node.inputs, axes[1:], strict=True))
        return list(dict.fromkeys(x for x in read if x not in made and x[0] not in self.inside))

    def rows(self) -> int:
        """The batch's size: the most equal parts into which all arrays can be cut."""
        cuts = [(node, axes[0]) for node, axes in (*self.inside.items(), *self.computed())]
        cuts += self.needed_from_before()
        lengths = [node.shape[cut.axis] // cut.runs for node, cut in cuts if cut]
        return math.gcd(*lengths, *(body.rows() for body in self.scans.values()))

    def add_shard_to(
        self, graph: Graph, made: dict[Shard, Node], shards: Shards, node: Node, axes: NodeAxes
    ) -> None:
        """Add one of `computed`. `made` maps shards to the nodes of `graph`, and gets this one."""
        inputs = [made[pair] for pair in zip(node.inputs, axes[1:], strict=True)]
        if node in self.scans:
            attributes = node.attributes | {"body": self.scans[node].shard_of_scan(shards)}
            made[node, None] = graph.add("loop", tuple(inputs), attributes, (), node.dtype)
        else:
            made[node, axes[0]] = add_shard(graph, node, inputs, axes[0], shards)

    def shard_of_scan(self, shards: Shards) -> Graph:
        old, graph = self.graph, Graph()
        made: dict[Shard, Node] = {}
        for node in old.inputs:
            axis = self.axis_of(node) if node in self.inside else None
            shape = axis.shard_shape(node.shape, shards) if axis else node.shape
            made[node, axis] = graph.add_input(shape, node.dtype)
        for node in self.nodes:
            if None in self.wanted[node] and node not in self.inside and node.operation != "input":
                self.add_shard_to(graph, made, shards, node, (None,) * (1 + len(node.inputs)))
        for node, axes in self.computed():
            self.add_shard_to(graph, made, shards, node, axes)
        new = {node: made[node, axes[0]] for node, axes in self.inside.items()}
        graph.outputs = [new[node] for node in old.outputs]
        graph.updates = {new[before]: new[after] for before, after in old.updates.items()}
        return graph
