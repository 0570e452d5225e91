"""Computing cheap values again in each kernel that reads them (rematerialization).

`x - mean` has several readers, so it would be stored. But `x` is in memory anyway, and one
subtraction costs a reader less than another large array does. A copy of the node for each reader
lets fusion take it in. Every copy gives the same bits.
"""

from collections import defaultdict

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.copying import GraphCopy
from netling.backends.cpu.target import L2_CACHE
from netling.core.graph import Graph, Node

_CHEAP = "add", "subtract", "multiply", "equal", "cast"
_LONGEST_CHAIN = 3


def recompute(graph: Graph) -> Graph:
    """An equivalent graph, or the same one if nothing is worth computing again."""
    nodes = graph.live_nodes()
    if not (cheap := _cheap_nodes(graph, nodes)):
        return graph
    new = GraphCopy(graph)

    def copy(node: Node, reader: Node) -> Node:
        inputs = tuple(copy(each, reader) if each in cheap else new[each] for each in node.inputs)
        attributes = node.attributes | ({"reader": reader.position} if node in cheap else {})
        return new.graph.add(node.operation, inputs, attributes, node.shape, node.dtype)

    for node in nodes:
        if node not in new and node not in cheap:
            new[node] = copy(node, node)
    return new.finish()


def _cheap_nodes(graph: Graph, nodes: list[Node]) -> set[Node]:
    """Large nodes that are a few steps from one array that is stored in any case.

    Or from small ones alone, as one-hot labels are.
    """
    candidates = [node for node in nodes if node.operation in _CHEAP and node.size > L2_CACHE // 2]
    readers: dict[Node, set[Node]] = defaultdict(set)
    for node in nodes if candidates else ():
        for value in node.inputs:
            readers[value].add(node)
    results = {*graph.outputs, *graph.updates.values()}
    steps: dict[Node, int] = {}
    for node in candidates:
        if node in results:
            continue
        large = [each for each in node.inputs if each.size == node.size]
        if len(large) > 1 or not all(_can_take_in(each, node) for each in readers[node]):
            continue
        if not large:
            steps[node] = 1
            continue
        source = large[0]
        is_stored = any(kind_of(each) != "elementwise" for each in readers[source])
        if (is_stored or source in steps) and steps.get(source, 0) < _LONGEST_CHAIN:
            steps[node] = steps.get(source, 0) + 1
    return set(steps)


def _can_take_in(reader: Node, value: Node) -> bool:
    kind = kind_of(reader)
    return kind == "reduction" or (kind == "elementwise" and reader.size == value.size)
