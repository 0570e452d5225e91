"""The CPU backend: it hands the memory of arguments and variables to native code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.backends.arguments import Runner
from netling.core.changes import changes
from netling.core.dtypes import Array, aligned_empty
from netling.core.graph import Graph, Node
from netling.core.tracing import InputSource
from netling.core.variable import Variable

_SMALL = 512  # elements


class CpuBackend:
    """Native code reads NumPy's arrays where they lie, so data needs no placing."""

    def load(
        self, graph: Graph, sources: Sequence[InputSource], arguments: Sequence[Array]
    ) -> Runner:
        return _NativeRunner(graph, sources, arguments).run

    def place(self, array: Array) -> Array:
        return array

    def capacity(self) -> float:
        return math.inf


class _NativeRunner:
    """Keeps an executable's slots pointing at the current memory of its inputs and outputs."""

    def __init__(
        self, graph: Graph, sources: Sequence[InputSource], arguments: Sequence[Array]
    ) -> None:
        from netling.backends.cpu.program import Executable  # LLVM loads on first use

        self.executable = Executable(graph, arguments)
        self.reads: list[tuple[int, Variable]] = []
        self.writes: list[tuple[int, Variable]] = []
        self.bound: list[Any] = list(sources)
        self.stamp = -1
        for slot, (node, source) in enumerate(zip(graph.inputs, sources, strict=True)):
            if isinstance(source, Variable):
                (self.writes if node in graph.updates else self.reads).append((slot, source))
            elif isinstance(source, np.ndarray):
                self.executable.bind(slot, source)
        self.arguments = [
            self._staging_array(*pair) for pair in enumerate(graph.inputs[: len(arguments)])
        ]
        self.outputs = [
            (slot, node, self._staging_array(slot, node))
            for slot, node in enumerate(graph.outputs, len(graph.inputs))
        ]

    def _staging_array(self, slot: int, node: Node) -> Array | None:
        """A fixed buffer for a small array: copying one is quicker than finding its address."""
        if node.size > _SMALL:
            return None
        staging = aligned_empty(node.shape, node.dtype)
        self.executable.bind(slot, staging)
        return staging

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        executable = self.executable
        if changes.stamp != self.stamp:
            self._follow_variables()
        for slot, staging in enumerate(self.arguments):
            if staging is None:
                executable.bind(slot, arguments[slot])
            else:
                staging[...] = arguments[slot]
        results = []
        for slot, node, staging in self.outputs:
            results.append(np.empty(node.shape, node.dtype) if staging is None else staging)
            if staging is None:
                executable.bind(slot, results[-1])
        executable.run()
        for place, result in enumerate(results):
            if result.base is not None:
                results[place] = result.copy()
        return results

    def _follow_variables(self) -> None:
        bind, bound, stamp = self.executable.bind, self.bound, changes.stamp
        for slot, variable in self.reads:
            if variable.buffer is not bound[slot]:
                bound[slot] = variable.lay_out(writing=False)
                bind(slot, bound[slot])
        for slot, variable in self.writes:
            if variable.writable is not bound[slot]:
                bound[slot] = variable.lay_out(writing=True)
                bind(slot, bound[slot])
        self.stamp = stamp
