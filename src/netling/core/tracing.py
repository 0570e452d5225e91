"""Recording Python code as a graph by running it once on placeholders.

Reading a variable becomes an input of the graph and assigning it becomes an update, so nobody
has to list the state that a function touches.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array, DType, Shape
from netling.core.graph import Graph, Node, Primitive
from netling.core.tensor import LEAKED_PLACEHOLDER, Tensor
from netling.core.variable import Variable
from netling.errors import TracingError

# Where an input of a graph gets its value: from a variable, a fixed array, a node of the graph
# around a loop, or (None) an argument of the call.
InputSource: TypeAlias = Variable | Array | Node | None


def _compiled_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT64 else dtype  # compiled code computes in float32


class Trace:
    """A graph in the making. A loop's body has its own trace, whose `parent` surrounds it."""

    def __init__(self, parent: Trace | None = None) -> None:
        self.parent = parent
        self.graph = Graph()
        self.sources: list[InputSource] = []
        self.values: dict[Variable, Tensor] = {}
        self.inputs: dict[Variable, Node] = {}
        self.gradients: dict[Variable, Tensor | None] = {}
        self.gradients_found: dict[Variable, Tensor | None] = {}  # those read before being set
        self._locals: set[Variable] = set()
        self._outside: dict[int, tuple[Array | Node, Node]] = {}

    def add_input(self, shape: Shape, dtype: DType, source: InputSource = None) -> Node:
        self.sources.append(source)
        return self.graph.add_input(shape, dtype)

    def record(
        self, primitive: Primitive, inputs: Sequence[Array | Node], attributes: dict[str, Any]
    ) -> Node:
        nodes = tuple(map(self.node_of, inputs))
        if primitive.name == "cast":
            attributes = {"dtype": _compiled_dtype(attributes["dtype"])}
            if attributes["dtype"] == nodes[0].dtype:
                return nodes[0]
        shape, dtype = primitive.describe(*nodes, **attributes)
        return self.graph.add(primitive.name, nodes, attributes, shape, dtype)

    def node_of(self, data: Array | Node) -> Node:
        """The node of this graph that holds `data`, which may come from outside it."""
        if isinstance(data, Node) and data.graph is self.graph:
            return data
        known = self._outside.get(id(data))
        if known is None:
            known = self._outside[id(data)] = data, self._import_value(data)
        return known[1]

    def _import_value(self, data: Array | Node) -> Node:
        if not isinstance(data, Node) and data.size and (data.size == 1 or not any(data.strides)):
            number = self.graph.add_constant(np.asarray(data.flat[0], _compiled_dtype(data.dtype)))
            if not data.shape:
                return number
            attributes = {"shape": data.shape}
            return self.graph.add("broadcast", (number,), attributes, data.shape, number.dtype)
        source = data
        if self.parent is not None:
            source = self.parent.node_of(data)
        elif isinstance(data, Node):
            raise TracingError(LEAKED_PLACEHOLDER)
        else:
            source = np.array(data, _compiled_dtype(data.dtype), order="C")
        return self.add_input(source.shape, source.dtype, source)

    def declare(self, variable: Variable) -> None:
        """Add a variable that was made from a traced value, and so is local to this trace."""
        self._locals.add(variable)
        self.values[variable] = variable.value_of(variable.data)

    def read(self, variable: Variable) -> Tensor:
        value = self.values.get(variable)
        if value is None:
            if variable.dtype == FLOAT64:
                raise TracingError(
                    "Compiled code computes in float32, but it met a float64 variable. Make the "
                    "variable with dtype='float32', or run the code without compiling it."
                )
            if self.parent is None and isinstance(variable.data, Node):
                raise TracingError(LEAKED_PLACEHOLDER)
            node = self.inputs[variable] = self.add_input(variable.shape, variable.dtype, variable)
            value = self.values[variable] = variable.value_of(node)
        elif value.requires_grad != variable.requires_grad:
            value = self.values[variable] = variable.value_of(value.data)
        return value

    def assign(self, variable: Variable, value: Tensor) -> None:
        self.read(variable)
        self.values[variable] = variable.value_of(self.node_of(value.data))

    def gradient(self, variable: Variable) -> Tensor | None:
        if variable not in self.gradients:
            if self.parent is not None:
                found = self.parent.gradient(variable)
            else:
                found = variable.gradient_store().read() if variable.has_gradient else None
            self.gradients[variable] = self.gradients_found[variable] = found
        return self.gradients[variable]

    def gradients_left(self) -> dict[Variable, Tensor | None]:
        """What `.grad` holds now, for each non-local variable whose gradient was read or set."""
        return {each: left for each, left in self.gradients.items() if each not in self._locals}

    def constants(self) -> Hashable:
        """A value that differs between two traces of one function if a number in them does."""
        arrays = [each.tobytes() for each in self.sources if isinstance(each, np.ndarray)]
        return self.graph.fingerprint(), *arrays

    def finish(self, outputs: Sequence[Tensor] = ()) -> Graph:
        """Complete the graph with its outputs and the last value of each assigned variable."""
        self.graph.outputs = [self.node_of(output.read().data) for output in outputs]
        for variable, before in self.inputs.items():
            after = self.node_of(self.values[variable].data)
            if after is not before:
                self.graph.updates[before] = after
        return self.graph
