"""One graph for any number of rows, from traces of the same code at several numbers.

A trace has fixed shapes. Comparing the traces node by node shows which numbers change with the
rows, and each of those is replaced by a formula. What fits no formula is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import Array, DType
from netling.core.graph import PRIMITIVES, Graph, Node
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.errors import InputError


@dataclass(frozen=True)
class Formula:
    """`constant + linear * rows + square * rows**2`. Pairs of rows need the square."""

    constant: int
    linear: int
    square: int

    @classmethod
    def through(cls, counts: Sequence[int], values: Sequence[float]) -> Formula | None:
        """The formula that gives these values. Three determine it, and the others confirm it."""
        if not all(float(value).is_integer() for value in values):
            return None
        a, b, c = counts[:3]
        at_a, at_b, at_c = map(int, values[:3])
        slope = (at_b - at_a) // (b - a)
        square = ((at_c - at_b) // (c - b) - slope) // (c - a)
        linear = slope - square * (a + b)
        formula = cls(at_a - linear * a - square * a * a, linear, square)
        return formula if [formula.at(count) for count in counts] == list(values) else None

    def at(self, rows: Any) -> Any:
        """Its value for a number of rows, which may be a value in an ONNX graph."""
        slope = self.linear + self.square * rows if self.square else self.linear
        result = rows if isinstance(slope, int) and slope == 1 else slope * rows
        return result + self.constant if self.constant else result


Length = int | Formula
ROW_COUNT = Formula(0, 1, 0)


class Span(NamedTuple):
    """A `range` whose ends may be formulas."""

    start: Length
    stop: Length
    step: int


def resolved(value: Any, rows: int) -> Any:
    """A shape or an attribute as it is for this number of rows."""
    if isinstance(value, Formula):
        return value.at(rows)
    if isinstance(value, tuple):
        items = [resolved(each, rows) for each in value]
        return range(*items) if isinstance(value, Span) else tuple(items)
    return value


@dataclass(eq=False)
class SymbolicNode:
    """A node whose lengths may be formulas.

    Besides the primitives, `input`, `loop` and `result`, there are `array` (a weight or constant),
    `formula` (one number) and `progression` (`first + position * stride` along one axis).
    """

    operation: str
    inputs: list[SymbolicNode]
    attributes: dict[str, Any]
    shape: tuple[Length, ...]
    dtype: DType


@dataclass
class SymbolicGraph:
    """A graph with symbolic shapes. A loop's body has `updates` for inputs, by their index."""

    nodes: list[SymbolicNode]
    outputs: list[SymbolicNode]
    updates: dict[int, SymbolicNode]


def refusal(reason: str) -> InputError:
    return InputError(
        f"Cannot export to ONNX for any number of rows: {reason}. Compute each row's result from "
        "that row alone, with tensor operations on the whole batch, without Python's `if` or "
        "`for` on the rows and without random numbers outside training."
    )


def symbolic_graph(traces: Sequence[Trace], counts: Sequence[int]) -> SymbolicGraph:
    """What finished traces of these numbers of rows have in common. A single one is kept as is."""
    return _Comparison(counts).graphs([trace.graph for trace in traces], traces)


class _Comparison:
    """Each method takes the same thing from every trace, and returns what stands for them all."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = counts

    def graphs(self, graphs: Sequence[Graph], traces: Sequence[Trace] = ()) -> SymbolicGraph:
        """`traces` tell where the inputs come from. A loop's body gets them from the loop."""
        live = [graph.live_nodes() for graph in graphs]
        self._same([[node.operation for node in nodes] for nodes in live])
        symbolic: dict[Node, SymbolicNode] = {}
        for nodes in zip(*live, strict=True):
            inputs = self._same([[symbolic[each] for each in node.inputs] for node in nodes])
            symbolic |= dict.fromkeys(nodes, self._node(nodes, inputs, traces))
        outputs = self._same([[symbolic[node] for node in graph.outputs] for graph in graphs])
        updates = [
            {old.attributes["index"]: symbolic[new] for old, new in graph.updates.items()}
            for graph in graphs
        ]
        return SymbolicGraph([symbolic[node] for node in live[0]], outputs, self._same(updates))

    def _node(
        self, nodes: Sequence[Node], inputs: list[SymbolicNode], traces: Sequence[Trace]
    ) -> SymbolicNode:
        operation = nodes[0].operation
        dtype = self._same([node.dtype for node in nodes])
        shape = self._attribute([node.shape for node in nodes])
        sources: list[Any] = [None]
        if operation == "constant":
            sources = [node.value for node in nodes]
        elif operation == "input" and traces:
            sources = [t.sources[n.attributes["index"]] for t, n in zip(traces, nodes, strict=True)]
        if sources[0] is not None:
            arrays = [each.snapshot() if isinstance(each, Variable) else each for each in sources]
            operation, attributes = self._stored(arrays, shape)
        elif operation == "check":
            limits, messages = ([x.attributes[n] for x in nodes] for n in ("limit", "message"))
            names_rows = len(set(messages)) > 1
            message = "An index is out of range." if names_rows else messages[0].replace("{}", "?")
            attributes = {"limit": self._attribute(limits), "message": message}
        else:
            names = nodes[0].attributes
            attributes = {n: self._attribute([x.attributes[n] for x in nodes]) for n in names}
        return SymbolicNode(operation, inputs, attributes, shape, dtype)

    def _stored(self, arrays: list[Array], shape: tuple[Length, ...]) -> tuple[str, dict[str, Any]]:
        """A weight or a constant, such as the divisor of a mean or `arange(len(x))`."""
        if all(np.array_equal(arrays[0], each, equal_nan=True) for each in arrays[1:]):
            return "array", {"value": arrays[0]}
        if not shape:
            return "formula", {"formula": self._formula([each.item() for each in arrays])}
        free = [axis for axis, length in enumerate(shape) if isinstance(length, Formula)]
        if len(free) == 1:
            first, second = (arrays[0].take([place], free[0], mode="clip") for place in (0, 1))
            first, second = (x.astype(np.int32) if x.dtype == bool else x for x in (first, second))
            rule: dict[str, Any] = {"first": first, "stride": second - first, "axis": free[0]}
            if all(np.array_equal(each, _progression(each.shape, **rule)) for each in arrays):
                return "progression", rule
        raise refusal(
            f"a constant array, of shape {arrays[0].shape} for {self.counts[0]} rows, changes with "
            "the number of rows and not in even steps as arange(len(x)) does"
        )

    def _attribute(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, Graph):
            return self.graphs(values)
        if isinstance(first, range):
            start, stop = self._attribute([(each.start, each.stop) for each in values])
            return Span(start, stop, self._same([each.step for each in values]))
        if isinstance(first, tuple):
            self._same([len(each) for each in values])
            return tuple(map(self._attribute, zip(*values, strict=True)))
        if isinstance(first, int) and len(set(values)) > 1:
            return self._formula(values)
        return self._same(values)

    def _formula(self, values: Sequence[float]) -> Formula:
        formula = Formula.through(self.counts, values)
        if formula is None:
            raise refusal(
                f"a length or constant is {values[0]:g} for {self.counts[0]} rows and "
                f"{values[-1]:g} for {self.counts[-1]}, which is no whole multiple of the number "
                "of rows plus a whole number"
            )
        return formula

    def _same(self, values: Sequence[Any]) -> Any:
        for count, value in zip(self.counts, values, strict=True):
            if value != values[0]:
                raise refusal(f"other operations run for {count} rows than for {self.counts[0]}")
        return values[0]


def _progression(shape: tuple[int, ...], first: Array, stride: Array, axis: int) -> Array:
    positions = np.arange(shape[axis]).astype(first.dtype)
    return np.asarray(first + positions.reshape(-1, *[1] * (len(shape) - axis - 1)) * stride)


def evaluate(graph: SymbolicGraph, inputs: Sequence[Array], rows: int) -> dict[SymbolicNode, Any]:
    """Every node's value, with NumPy. ValueError tells that the shapes do not work out."""
    values: dict[SymbolicNode, Any] = {}
    for node in graph.nodes:
        arrays = [values[each] for each in node.inputs]
        shape = resolved(node.shape, rows)
        attributes = {name: resolved(each, rows) for name, each in node.attributes.items()}
        match node.operation:
            case "loop":
                values[node] = _run_loop(arrays, rows, **attributes)
                continue
            case "input":
                value = inputs[attributes["index"]]
            case "result":
                value = arrays[0][attributes["index"]]
            case "array" | "formula":
                (value,) = attributes.values()
            case "progression":
                value = _progression(shape, **attributes)
            case "check":
                value = arrays[0]
            case name:
                value = PRIMITIVES[name].evaluate(*arrays, **attributes)
        values[node] = np.asarray(value).astype(node.dtype, copy=False)
        if values[node].shape != shape:
            raise ValueError(f"{node.operation} gives shape {values[node].shape}, not {shape}")
    return values


def _run_loop(
    state: list[Array],
    rows: int,
    body: SymbolicGraph,
    sequences: Sequence[int],
    reverse: bool,
    **_: Any,
) -> list[Array]:
    whole = list(state)
    outputs = []
    order = -1 if reverse else 1
    for iteration, place in enumerate(range(int(state[0]))[::order]):
        state[0] = np.asarray(iteration)  # the body takes it in place of the count
        for index in sequences:
            state[index] = whole[index][place]
        values = evaluate(body, state, rows)
        outputs.append([values[node] for node in body.outputs])
        for index, node in body.updates.items():
            state[index] = values[node]
    return [*state, *map(np.stack, zip(*outputs[::order], strict=True))]
