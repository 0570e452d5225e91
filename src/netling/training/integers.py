"""Finding out from a model's graph whether it treats an integer input as ids or as quantities.

Ids need int32, as float32 rounds numbers above 16,777,216. Quantities need float32, as `x * x`
overflows int32 from 46,341 on. What `forward` does with an input tells which of the two it is.
"""

from dataclasses import dataclass

import numpy as np

from netling.core.dtypes import BOOL
from netling.core.graph import Graph, Node
from netling.data.batches import LARGEST_EXACT

_ANY = 2.0**31  # the bound of a value about which nothing is known
_OVERFLOW = 1.5 * _ANY  # which leaves room for adding a constant
_SMALL = LARGEST_EXACT / 2
_ON_DIGITS = {"remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"}


@dataclass
class IntegerUse:
    """What a graph does with one int32 input."""

    as_integer: bool = False  # it takes part in arithmetic or indexing that int32 does better
    as_id: bool = False  # its last digits matter, so that rounding would give another result
    as_float: bool = False  # it is converted to float32
    may_overflow: bool = False  # a product or sum of it is used as a number


def integer_use(graph: Graph, start: Node) -> IntegerUse:
    use = IntegerUse()
    _follow(graph, {start: _ANY}, use)
    return use


def _follow(graph: Graph, bounds: dict[Node, float], use: IntegerUse) -> None:
    """`bounds` has the largest possible magnitude of each integer that comes from the input."""
    numbers = _used_as_numbers(graph)
    shrunk: set[Node] = set()  # small values that may come from large ones, as `ids // 100` does
    for node in graph.live_nodes():
        sources = [each for each in node.inputs if each in bounds]
        if not sources:
            continue
        operation = node.operation
        sizes = [bounds[each] if each in bounds else _bound_of(each) for each in node.inputs]
        if operation == "loop":
            body = node.attributes["body"]
            pairs = zip(node.inputs, body.inputs, strict=True)
            _follow(body, {inner: bounds[outer] for outer, inner in pairs if outer in bounds}, use)
            continue
        if operation == "gather" and node.inputs[1] in bounds:
            use.as_integer = True
            use.as_id |= node.inputs[1] in shrunk
            continue
        if operation in _ON_DIGITS or (operation == "equal" and _compares_ids(node, sources)):
            use.as_integer = use.as_id = True
        elif operation == "floor_divide" or (
            operation in ("add", "subtract") and min(sizes) > _SMALL
        ):
            use.as_integer = True
            shrunk.add(node)
        if shrunk.intersection(sources):
            shrunk.add(node)
        if node.dtype.kind in "iu":
            bounds[node] = _bound_after(node, sizes, max(bounds[each] for each in sources))
        elif node in numbers:
            use.as_float |= node.dtype.kind == "f"
            use.may_overflow |= any(bounds[each] > _OVERFLOW for each in sources)
    for node in (*graph.outputs, *graph.updates.values()):
        if bounds.get(node, 0) > _OVERFLOW:
            use.may_overflow = True
        elif node in bounds:
            use.as_integer = use.as_id = True


def _used_as_numbers(graph: Graph) -> set[Node]:
    """The nodes that the results depend on, other than by being an index."""
    used = {*graph.outputs, *graph.updates.values()}
    for node in reversed(graph.nodes):
        if node in used:
            used.update(node.inputs[:1] if node.operation == "gather" else node.inputs)
    return used


def _compares_ids(node: Node, sources: list[Node]) -> bool:
    constants = [each for each in node.inputs if each.operation == "constant"]
    return len(sources) == 2 or any(_bound_of(each) > _SMALL for each in constants)


def _bound_of(node: Node) -> float:
    """Of a value that does not come from the input."""
    if node.operation == "constant":
        return abs(float(np.frombuffer(node.attributes["bits"], node.dtype)[0]))
    if node.operation in ("broadcast", "cast"):
        return _bound_of(node.inputs[0])
    return 1 if node.dtype == BOOL else _ANY


def _bound_after(node: Node, sizes: list[float], largest: float) -> float:
    match node.operation:
        case "multiply":
            return sizes[0] * sizes[1]
        case "add":
            return sizes[0] + sizes[1]
        case "sum":
            return largest * node.inputs[0].size / max(node.size, 1)
        case "remainder" | "bitwise_and":  # wrapping around is a part of hashing
            return min(sizes[1], _ANY)
        case "floor_divide" if largest <= _OVERFLOW and node.inputs[1].operation == "constant":
            return largest / max(sizes[1], 1)
    return largest
