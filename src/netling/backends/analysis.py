"""Facts about a graph's nodes that more than one backend needs."""

from collections.abc import Sequence
from typing import Any

from netling.core.dtypes import Shape
from netling.core.graph import PRIMITIVES, Graph, Node

_DISCONTINUOUS = {"floor", "floor_divide", "remainder", "cast", "less", "less_equal", "equal"}


def kind_of(node: Node) -> str:
    primitive = PRIMITIVES.get(node.operation)
    return primitive.kind if primitive else node.operation


def add_primitive(graph: Graph, operation: str, *inputs: Node, **attributes: Any) -> Node:
    """A new node, with the shape and type that its inputs imply."""
    shape, dtype = PRIMITIVES[operation].describe(*inputs, **attributes)
    return graph.add(operation, inputs, attributes, shape, dtype)


def along(node: Node, axis: int, taken: range) -> tuple[range, ...]:
    """The ranges of a slice that cuts only one axis."""
    return tuple(taken if each == axis else range(n) for each, n in enumerate(node.shape))


def add_slice(node: Node, axis: int, taken: range) -> Node:
    if taken == range(node.shape[axis]):
        return node
    return add_primitive(node.graph, "slice", node, ranges=along(node, axis, taken))


def unbroadcast(node: Node) -> Node:
    return node.inputs[0] if node.operation == "broadcast" else node


def add_broadcast(node: Node, shape: Shape) -> Node:
    node = unbroadcast(node)
    if node.shape == shape:
        return node
    return add_primitive(node.graph, "broadcast", node, shape=shape)


def squeezed(shape: Shape) -> Shape:
    """The shape without its axes of length 1."""
    return tuple(length for length in shape if length != 1)


def exact_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that feed a comparison or a rounding, where the last bit can change the result."""
    exact: set[Node] = set()
    for node in reversed(nodes):
        if node.operation in _DISCONTINUOUS or (
            node in exact and kind_of(node) in ("elementwise", "view")
        ):
            exact.update(node.inputs)
        elif body := node.attributes.get("body"):
            inner = exact_nodes(body.live_nodes())
            exact.update(x for x, own in zip(node.inputs, body.inputs, strict=True) if own in inner)
    return exact
