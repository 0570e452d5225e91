"""Updating only those rows of an embedding that a batch used.

The gradient of a `gather` is a `scatter_add`: a large array that is zero in most rows. Follow those
zeros through the element-wise work after it. If an update such as `weight - rate * gradient` then
comes to the old value, it need only be computed for the other rows, and written into them. So this
serves any optimizer for which it is true, a user's own too, and changes no result.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from netling.backends.analysis import add_broadcast, add_primitive, kind_of
from netling.backends.cpu.passes.copying import GraphCopy
from netling.backends.cpu.passes.pieces import assemble
from netling.backends.cpu.target import L1_CACHE, L2_CACHE
from netling.core.dtypes import INT32, Array
from netling.core.graph import PRIMITIVES, Graph, Node, position_of

_ROWS_PER_INDEX = 4  # with fewer, a pass over all rows is as quick as finding the used ones
_NARROWEST_ROW = 32  # below it, going row by row wastes too much of the vectors

# What a node holds in the rows that no index names: a number, what another node does, or unknown.
Untouched = Array | Node | None


class Region:
    """Scatters of one shape, and all element-wise nodes that follow from them."""

    def __init__(self, scatters: Sequence[Node], nodes: Sequence[Node]) -> None:
        self.scatters, self.shape = scatters, scatters[0].shape
        self.untouched: dict[Node, Untouched] = {n: np.zeros((), n.dtype) for n in scatters}
        for node in nodes:
            follows = any(each in self.untouched for each in node.inputs)
            if follows and kind_of(node) == "elementwise" and node.shape == self.shape:
                self.untouched[node] = _evaluate(node, list(map(self._known, node.inputs)))

    def _known(self, node: Node) -> Untouched:
        return self.untouched.get(node, node.value if node.operation == "constant" else node)

    def is_sparse(self, graph: Graph, nodes: Sequence[Node]) -> bool:
        """Whether few rows are used, and all that leaves the region can be had from those."""
        indices = [scatter.inputs[1] for scatter in self.scatters]
        if _ROWS_PER_INDEX * sum(each.size for each in indices) > self.shape[0]:
            return False
        if max(each.position for each in indices) > self.scatters[0].position:
            return False  # they are all needed at once
        readers = [n for n in nodes if n not in self.untouched and not self.is_total(n)]
        leaving = {each for node in readers for each in node.inputs}
        leaving.update(graph.outputs, graph.updates.values())
        return all(self.old_value(each) for each in leaving if each in self.untouched)

    def old_value(self, node: Node) -> Node | None:
        """The graph's input that differs from the node in the used rows alone, if there is one."""
        old = self.untouched.get(node)
        if isinstance(old, Node) and old.operation == "input" and old.shape == self.shape:
            return old
        return None

    def is_total(self, node: Node) -> bool:
        """Whether it is a sum to which the other rows add nothing, as a gradient's norm is."""
        is_sum = node.operation == "sum" and 0 in node.attributes["axes"]
        return is_sum and _is_zero(self.untouched.get(node.inputs[0]))


class UsedRows:
    """Rewrites a region to have a row for each index. `new` maps old nodes to those of `graph`.

    An index may be repeated. Its last row then gets the whole gradient, summed in the usual order,
    and the others get zero. In `distinct` those others are -1, which `put_distinct` skips, so that
    threads can write their rows in any order.
    """

    def __init__(self, region: Region, graph: Graph, new: dict[Node, Node]) -> None:
        self.region, self.graph, self.new = region, graph, new
        self.rows: dict[Node, Node] = {}
        parts = [_flat(new[scatter.inputs[1]]) for scatter in region.scatters]
        starts = [0, *accumulate(each.size for each in parts)]
        self.indices = parts[0]
        if len(parts) > 1:
            places = [(range(*ends),) for ends in pairwise(starts)]
            self.indices = assemble(parts, places, (starts[-1],))
        self.last = _last_positions(self.indices, region.shape[0])
        zero, none = (graph.add_constant(np.array(number, INT32)) for number in (0, -1))
        self.distinct = add_primitive(
            graph,
            "put",
            add_broadcast(none, self.indices.shape),
            add_primitive(graph, "gather", self.last, self.indices),
            add_primitive(graph, "maximum", self.indices, zero),
        )

    def add(self, node: Node) -> None:
        graph, new = self.graph, self.new
        if node.operation == "scatter_add":
            rows = _summed_by_position(node, new, self.last, self.indices.size)
        else:
            rows = add_primitive(
                graph, node.operation, *map(self._rows_of, node.inputs), **node.attributes
            )
        self.rows[node] = rows
        if old := self.region.old_value(node):
            new[node] = graph.add(
                "put_distinct", (new[old], self.distinct, rows), {}, old.shape, old.dtype
            )

    def _rows_of(self, node: Node) -> Node:
        if node in self.rows:
            return self.rows[node]
        if len(node.shape) < len(self.region.shape) or node.shape[0] == 1:
            return self.new[node]  # the same for all rows
        if kind_of(node) == "elementwise" and node.shape == self.region.shape:
            inputs = map(self._rows_of, node.inputs)
            self.rows[node] = add_primitive(self.graph, node.operation, *inputs, **node.attributes)
            return self.rows[node]
        return add_primitive(self.graph, "gather", self.new[node], self.distinct)


def sparse_updates(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs, outputs and updates."""
    if not any(node.operation == "scatter_add" for node in graph.nodes):
        return graph
    nodes = graph.live_nodes()
    regions = [each for each in _regions(nodes) if each.is_sparse(graph, nodes)]
    if not regions:
        return graph
    new = GraphCopy(graph)
    used: dict[Node, UsedRows] = {}
    for node in nodes:
        for region in regions:
            if node is region.scatters[0]:
                used |= dict.fromkeys(region.untouched, UsedRows(region, new.graph, new))
        if node in used:
            used[node].add(node)
        elif any(region.is_total(node) for region in regions):
            rows = used[node.inputs[0]].rows[node.inputs[0]]
            new[node] = add_primitive(new.graph, "sum", rows, **node.attributes)
        else:
            new.keep(node)
    return new.finish()


def compact_gradients(graph: Graph) -> Graph:
    """Where all rows must be updated, as by Adam, a gradient is still kept only for the used ones.

    The update then gathers it, with one row of zeros for all others. That spares zeroing and
    reading a large array.
    """
    if not any(map(_is_worth_compacting, graph.nodes)):
        return graph
    new = GraphCopy(graph)
    for node in graph.live_nodes():
        if _is_worth_compacting(node):
            indices = _flat(new[node.inputs[1]])
            last = _last_positions(indices, node.shape[0], unused=indices.size)
            rows = _summed_by_position(node, new, last, indices.size + 1)
            new[node] = add_primitive(new.graph, "gather", rows, last)
        new.keep(node)
    return new.finish()


def _flat(indices: Node) -> Node:
    return add_primitive(indices.graph, "reshape", indices, shape=(indices.size,))


def _last_positions(indices: Node, rows: int, **attributes: int) -> Node:
    """For each row of a table, the last position at which an index names it, or else `unused`."""
    return indices.graph.add("last_positions", (indices,), attributes, (rows,), INT32)


def _summed_by_position(scatter: Node, new: dict[Node, Node], last: Node, length: int) -> Node:
    """An old scatter's sums, each in the row of its index's `last` position."""
    values, indices = (new[each] for each in scatter.inputs)
    positions = add_primitive(last.graph, "gather", last, indices)
    return add_primitive(last.graph, "scatter_add", values, positions, length=length)


def _is_worth_compacting(node: Node) -> bool:
    if node.operation != "scatter_add" or node.size <= L2_CACHE:
        return False
    is_wide = len(node.shape) > 1 and node.shape[-1] >= _NARROWEST_ROW
    return is_wide and _ROWS_PER_INDEX * node.inputs[1].size <= node.shape[0]


def _regions(nodes: Sequence[Node]) -> list[Region]:
    """Scatters share a region if their values meet, as when an embedding is used twice."""
    regions: list[Region] = []
    for node in nodes:
        if node.operation == "scatter_add" and node.size > L1_CACHE:
            following = Region([node], nodes).untouched.keys()
            met = [each for each in regions if not following.isdisjoint(each.untouched)]
            scatters = sorted((n for each in met for n in each.scatters), key=position_of)
            regions = [each for each in regions if each not in met]
            regions.append(Region([*scatters, node], nodes))
    return regions


def _evaluate(node: Node, inputs: list[Untouched]) -> Untouched:
    """What an element-wise node holds in the untouched rows, given what its inputs do."""
    if all(isinstance(each, np.ndarray) for each in inputs):
        with np.errstate(all="ignore"):
            return np.asarray(PRIMITIVES[node.operation].evaluate(*inputs, **node.attributes))
    first, last = inputs[0], inputs[-1]
    match node.operation:
        case "where" if isinstance(first, np.ndarray):
            return inputs[1] if first else last
        case "add" | "subtract" if _is_zero(last):
            return first
        case "add" if _is_zero(first):
            return last
        case "multiply" if _is_zero(first) or _is_zero(last):
            return np.zeros((), node.dtype)
        case "divide" if _is_zero(first) and _is_guarded(node.inputs[1]):
            return first
    return None


def _is_zero(value: Untouched) -> bool:
    return isinstance(value, np.ndarray) and bool(value == 0)


def _is_guarded(divisor: Node) -> bool:
    """Whether 0 / 0 is no danger: an epsilon was added, or a used row would show it as well."""
    if divisor.operation == "sqrt":
        return _is_guarded(divisor.inputs[0])
    has_epsilon = any(each.operation == "constant" and each.value > 0 for each in divisor.inputs)
    return divisor.size == 1 or (divisor.operation == "add" and has_epsilon)
