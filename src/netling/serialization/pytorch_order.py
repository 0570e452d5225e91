"""PyTorch flattens an image channel by channel, and netling pixel by pixel.

So the weights on the flat side of such a reshape need another order. The model's graph tells which
these are, whether it flattens by a layer or in a `forward` of the user's own.
"""

import math
from collections.abc import Iterator

import numpy as np

from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.graph import PRIMITIVES, Node
from netling.core.mode import no_grad, switched
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.data.images import has_channels_first, is_image_shape
from netling.nn.layer import Layer

_ROWS = 2


def reorderings(model: Layer, row_shape: Shape) -> list[tuple[Variable, int, Array]]:
    """Each weight that is affected, its axis, and the positions to take from PyTorch's."""
    with switched("trace", trace := Trace()), no_grad():
        x = trace.add_input((_ROWS, *row_shape), FLOAT32)
        model(Tensor(x), training=False)
    nodes, weights = trace.graph.nodes, {node: each for each, node in trace.inputs.items()}
    is_image = (
        len(row_shape) == 3 and is_image_shape(row_shape) and not has_channels_first(row_shape)
    )
    found: dict[tuple[Node, int], Array] = {}
    flattened, unflattened = _flattened(nodes, {x} if is_image else set()), _unflattened(nodes)
    either = flattened | unflattened
    for node in nodes:
        if node.operation == "matmul":
            for axis, order in enumerate([flattened.get(node.inputs[0]), unflattened.get(node)]):
                if order is not None:
                    found[node.inputs[1], axis] = order
        elif _is_elementwise(node) and (order := either.get(node)) is not None:
            found |= {(vector, 0): order for vector in _vectors(node, len(order))}
    return [
        (weights[node], axis, order) for (node, axis), order in found.items() if node in weights
    ]


def _order(shape: Shape) -> Array:
    """For each of netling's flat positions, PyTorch's."""
    theirs = np.arange(math.prod(shape[1:])).reshape(shape[-1], *shape[1:-1])
    return np.moveaxis(theirs, 0, -1).ravel()


def _is_elementwise(node: Node) -> bool:
    return node.operation in PRIMITIVES and PRIMITIVES[node.operation].kind == "elementwise"


def _is_flat(node: Node) -> bool:
    return len(node.shape) == 2 and node.shape[0] == _ROWS


def _keeps_channels_last(node: Node) -> bool:
    return len(node.shape) > 2 and node.operation not in ("transpose", "matmul")


def _flattened(nodes: list[Node], maps: set[Node]) -> dict[Node, Array]:
    """The order of each flat value that comes from an image or from a convolution's output."""
    orders: dict[Node, Array] = {}
    for node in nodes:
        known = [orders[each] for each in node.inputs if each in orders]
        if node.operation == "convolve" or (_keeps_channels_last(node) and maps & {*node.inputs}):
            maps.add(node)
        elif node.operation == "reshape" and _is_flat(node) and node.inputs[0] in maps:
            orders[node] = _order(node.inputs[0].shape)
        elif known and _is_elementwise(node):
            orders[node] = known[0]
        elif known and node.operation == "concatenate" and node.attributes["axis"] == 1:
            pieces = zip(node.inputs, node.attributes["starts"], strict=False)
            orders[node] = np.concatenate(
                [start + orders.get(each, np.arange(each.shape[1])) for each, start in pieces]
            )
    return orders


def _unflattened(nodes: list[Node]) -> dict[Node, Array]:
    """The order of each flat value that is reshaped for a convolution, as in a decoder."""
    orders: dict[Node, Array] = {}
    maps: set[Node] = set()
    for node in reversed(nodes):
        if node.operation == "convolve":
            maps.add(node.inputs[0])
        elif node in maps and node.operation == "reshape" and _is_flat(node.inputs[0]):
            orders[node.inputs[0]] = _order(node.shape)
        elif node in maps and _keeps_channels_last(node):
            maps.update(node.inputs)
        elif node in orders and _is_elementwise(node):
            orders |= {each: orders[node] for each in node.inputs if each.shape == node.shape}
    return orders


def _vectors(node: Node, length: int) -> Iterator[Node]:
    """The values with one number for each column, such as a bias, that go into a flat one."""
    for each in node.inputs:
        if each.size == length or (each.operation == "broadcast" and each.shape == node.shape):
            yield each
            yield from _vectors(each, length)
