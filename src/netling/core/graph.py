"""Primitive operations, and the graphs of them that tracing records: all that a backend sees."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from netling.core.dtypes import Array, DType, Shape

position_of = attrgetter("position")
GradientRule = Callable[..., Any]  # takes and returns tensors
PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that is not written in terms of others.

    `describe(*inputs, **attributes)` gives the shape and type of the result, or raises.
    `evaluate(*arrays, **attributes)` computes it with NumPy.
    `gradients[i](gradient, result, *inputs, **attributes)` passes a gradient on to input `i`,
    in tensor operations. It is None for an input that has no gradient.
    """

    name: str
    describe: Callable[..., tuple[Shape, DType]]
    evaluate: Callable[..., Any]
    gradients: tuple[GradientRule | None, ...] = ()
    kind: str = "other"  # "elementwise", "view", "reduction" or "other"

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self


@dataclass(eq=False, slots=True)
class Node:
    """One value in a graph: a primitive applied to earlier nodes.

    Besides the primitives there are `input`, `constant` (one number) and `result` (one of the
    values that a `loop` carries).
    """

    graph: Graph
    operation: str
    inputs: tuple[Node, ...]
    attributes: dict[str, Any]
    shape: Shape
    dtype: DType
    position: int = 0  # among the graph's nodes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> Array:
        """The number that a `constant` holds."""
        return np.frombuffer(self.attributes["bits"], self.dtype).reshape(())

    def __repr__(self) -> str:
        inputs = ", ".join(f"%{node.position}" for node in self.inputs)
        return f"%{self.position} = {self.operation}({inputs}) {self.dtype}{list(self.shape)}"


class Graph:
    """Nodes in the order of their making. An expression that is repeated gets one node.

    `updates` maps an input to the value that replaces it: a variable's next value, or what a loop's
    body carries into its next iteration. `outputs` are returned to the caller.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self.updates: dict[Node, Node] = {}
        self.checks: list[Node] = []  # nodes that can raise, so they run even if unused
        self._known: dict[tuple[Hashable, ...], Node] = {}

    def add(
        self,
        operation: str,
        inputs: tuple[Node, ...],
        attributes: dict[str, Any],
        shape: Shape,
        dtype: DType,
    ) -> Node:
        key = (operation, dtype.char, shape, *map(position_of, inputs), *attributes.values())
        node = self._known.get(key)
        if node is None:
            node = Node(self, operation, inputs, attributes, shape, dtype, len(self.nodes))
            self._known[key] = node
            self.nodes.append(node)
            if operation == "check" or (operation == "loop" and attributes["body"].checks):
                self.checks.append(node)
        return node

    def add_input(self, shape: Shape, dtype: DType) -> Node:
        node = Node(self, "input", (), {"index": len(self.inputs)}, shape, dtype, len(self.nodes))
        self._known["input", dtype.char, shape, node.position] = node
        self.nodes.append(node)
        self.inputs.append(node)
        return node

    def add_constant(self, value: Array) -> Node:
        # Bytes tell 0.0 from -0.0 and make NaN equal to itself.
        return self.add("constant", (), {"bits": value.tobytes()}, (), value.dtype)

    def live_nodes(self) -> list[Node]:
        """The nodes that an output, an update or a check depends on, in order."""
        live = {*self.outputs, *self.updates.values(), *self.checks}
        for node in reversed(self.nodes):
            if node in live:
                live.update(node.inputs)
        return [node for node in self.nodes if node in live]

    def fingerprint(self) -> Hashable:
        """A value that is equal for two graphs exactly if they hold the same computation."""

        def positions(nodes: Iterable[Node]) -> tuple[int, ...]:
            return tuple(map(position_of, nodes))

        steps = [
            tuple(part.fingerprint() if isinstance(part, Graph) else part for part in key)
            if node.operation == "loop"
            else key
            for key, node in self._known.items()
        ]
        ends = self.outputs, self.updates, self.updates.values()
        return (*steps, *map(positions, ends))
