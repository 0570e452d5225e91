"""Where the repeated rows that fill up the last shard are zeroed, so that no sum counts them twice.

Zeroing a copy for each sum would write every gradient twice. But backpropagation is linear: once a
row of the first gradient is zero, so is that row of all later ones. Only a gradient that would be
infinite shows a difference, as it becomes NaN.
"""

from collections.abc import Mapping
from enum import Flag, auto
from typing import NamedTuple

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.fusion import CONTRACTIONS
from netling.backends.cpu.passes.shard_propagation import Propagation
from netling.core.graph import Node

_LINEAR = {"add", "subtract", "negative", "sum", "cumsum", "concatenate", "unslice", "cast"}


class _Rows(Flag):
    """What is known of a node's rows of padding."""

    UNKNOWN = 0
    REPEATED = auto()  # they equal real rows, so they bring no infinity or NaN of their own
    ZERO = auto()


class Zeroing(NamedTuple):
    in_place: set[Node]  # whose padding is zeroed for all that read them
    copied: set[Node]  # the partial sums that need a zeroed copy of their last operand


def plan_zeroing(found: Propagation) -> Zeroing:
    allowed = _gradients(found) - _needing_repeated_rows(found)
    in_place = set()
    rows: dict[Node, _Rows] = {}
    for node in found.nodes:
        rows[node] = _rows_of(node, rows, found)
        if node in allowed and _Rows.ZERO not in rows[node]:
            in_place.add(node)
            rows[node] = _Rows.ZERO
    sums = (node for node in found.partial if node.operation not in ("max", "min"))
    return Zeroing(in_place, {node for node in sums if _Rows.ZERO not in rows[node.inputs[-1]]})


def _gradients(found: Propagation) -> set[Node]:
    """The last operands of products that sum over the batch, or what those are views of."""
    gradients = set()
    for node in found.partial:
        if node.operation in CONTRACTIONS:
            source = node.inputs[-1]
            while kind_of(source) == "view" and source.inputs[0] in found.inside:
                source = source.inputs[0]
            gradients.add(source)
    return gradients & found.inside.keys()


def _needing_repeated_rows(found: Propagation) -> set[Node]:
    """All that feeds an extreme over the batch, or the operand of a product that is not zeroed."""
    needed = {node.inputs[0] for node in found.partial if node.operation != "sum"}
    for node in reversed(found.nodes):
        if node in needed:
            needed.update(node.inputs)
    return needed


def _rows_of(node: Node, rows: Mapping[Node, _Rows], found: Propagation) -> _Rows:
    if node.operation == "constant":
        return _Rows.REPEATED if node.value else _Rows.REPEATED | _Rows.ZERO
    if node.operation == "result" and (loop := node.inputs[0]) in found.scans:
        index: int = node.attributes["index"]
        return _results_of_scan(loop, found.scans[loop], rows)[index]
    inputs = [rows[each] for each in node.inputs]
    repeated = _Rows.REPEATED if all(_Rows.REPEATED in each for each in inputs) else _Rows.UNKNOWN
    return repeated | _Rows.ZERO if _gives_zeros(node, inputs) else repeated


def _gives_zeros(node: Node, inputs: list[_Rows]) -> bool:
    zeros = [_Rows.ZERO in each for each in inputs]
    if node.operation in _LINEAR or kind_of(node) == "view":
        return all(zeros)
    if node.operation == "multiply" or node.operation in CONTRACTIONS:
        return any(zeros) and _Rows.UNKNOWN not in inputs
    if node.operation == "divide":
        return zeros[0] and _Rows.REPEATED in inputs[1]
    if node.operation == "where":
        return all(zeros[1:]) and _Rows.REPEATED in inputs[0]
    return False


def _results_of_scan(loop: Node, body: Propagation, outer: Mapping[Node, _Rows]) -> list[_Rows]:
    """Of what it carries, only that is known which holds at the start and after each iteration."""
    graph = body.graph
    rows = {own: outer[given] for own, given in zip(graph.inputs, loop.inputs, strict=True)}
    while True:
        for node in body.nodes:
            if node.operation != "input":
                rows[node] = _rows_of(node, rows, body)
        carried = {old: rows[old] & rows[new] for old, new in graph.updates.items()}
        if carried.items() <= rows.items():
            return [rows[node] for node in (*graph.inputs, *graph.outputs)]
        rows |= carried
