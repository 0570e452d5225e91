"""Arrays that are assembled from pieces, as a concatenation or the gradient of slices is.

An `assemble` node is zeros with its inputs in their `places`, which do not overlap. The kernel that
computes a piece writes it straight into the whole.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from netling.backends.analysis import add_broadcast, add_primitive, along, kind_of, unbroadcast
from netling.backends.cpu.target import L1_CACHE
from netling.core.dtypes import BOOL, Shape
from netling.core.graph import Node
from netling.core.shapes import Ranges

_MOST_PIECES = 4  # each repeats the reader's code


def assemble(pieces: Sequence[Node], places: Sequence[Ranges], shape: Shape) -> Node:
    attributes = {"places": tuple(places)}
    return pieces[0].graph.add("assemble", tuple(pieces), attributes, shape, pieces[0].dtype)


def assemble_slice(unslice: Node, inputs: list[Node]) -> Node:
    return assemble(inputs, [unslice.attributes["ranges"]], unslice.shape)


def assemble_parts(concatenation: Node, inputs: list[Node]) -> Node:
    axis, starts = concatenation.attributes["axis"], concatenation.attributes["starts"]
    parts = [range(*ends) for ends in pairwise(starts)]
    places = [along(concatenation, axis, part) for part in parts if part]
    return assemble([each for each in inputs if each.size], places, concatenation.shape)


def join_slices(addition: Node, inputs: list[Node]) -> Node | None:
    """A sum of slices' gradients as one assembled array, if the slices do not overlap."""
    return _joined(inputs[0], inputs[1])


def _joined(total: Node, term: Node, tries: int = 8) -> Node | None:
    if term.operation != "assemble" or total.shape != term.shape or not tries:
        return None
    if total.operation == "add":
        for one, other in total.inputs, total.inputs[::-1]:
            if both := _joined(one, term, tries - 1):
                return add_primitive(term.graph, "add", other, both)
    if total.operation != "assemble":
        return None
    old = total.attributes["places"]
    new = term.attributes["places"]
    if all(any(map(_apart, a, b)) for a in old for b in new):
        return assemble(total.inputs + term.inputs, old + new, term.shape)
    return None


def _apart(a: range, b: range) -> bool:
    """Whether two ranges are known to have no position in common."""
    is_beside = max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1])
    return is_beside or (a.start - b.start) % math.gcd(a.step, b.step) != 0


def compute_per_piece(node: Node, new: Mapping[Node, Node], uses: Counter[Node]) -> Node | None:
    """Element-wise work on a large assembled array, done while each piece is still in registers.

    `node` and `uses` are of the old graph, and `new` has its inputs in the new one.
    """
    if node.size <= L1_CACHE or kind_of(node) != "elementwise":
        return None
    assembled = {each for each in node.inputs if new[each].operation == "assemble"}
    if len(assembled) != 1:
        return None
    (old,), inputs = assembled, [new[each] for each in node.inputs]
    whole = new[old]
    if whole.shape != node.shape or len(whole.inputs) > _MOST_PIECES:
        return None
    has_gaps = sum(piece.size for piece in whole.inputs) < whole.size
    if not _is_only_reader(node, old, uses) or (has_gaps and not _keeps_zeros(node, old)):
        return None
    places, pieces = whole.attributes["places"], []
    for place in places:
        parts = [_part_of(each, node.shape, place) for each in inputs]
        pieces.append(add_primitive(whole.graph, node.operation, *parts, **node.attributes))
    return assemble(pieces, places, node.shape)


def _is_only_reader(reader: Node, value: Node, uses: Counter[Node]) -> bool:
    """A test that serves the reader alone counts as a part of it, as in a ReLU."""
    tests = [each for each in reader.inputs if each.dtype == BOOL and uses[each] == 1]
    return uses[value] == sum(node.inputs.count(value) for node in (reader, *tests))


def _keeps_zeros(reader: Node, value: Node) -> bool:
    """Whether it picks either the value or zero, as a ReLU's gradient does."""
    if reader.operation != "where" or reader.inputs[1] is not value:
        return False
    other = reader.inputs[2]
    return other.operation == "constant" and not any(other.attributes["bits"])


def _part_of(node: Node, shape: Shape, place: Ranges) -> Node:
    if not unbroadcast(node).shape:
        return unbroadcast(node)
    places: Sequence[Ranges] = node.attributes["places"] if node.operation == "assemble" else ()
    if node.shape == shape and place in places:
        return node.inputs[places.index(place)]
    if kind_of(node) == "elementwise" and node.dtype == BOOL and node.inputs[0].dtype != BOOL:
        parts = (_part_of(each, shape, place) for each in node.inputs)  # cheaper than to store it
        return add_primitive(node.graph, node.operation, *parts, **node.attributes)
    return add_primitive(node.graph, "slice", add_broadcast(node, shape), ranges=place)
