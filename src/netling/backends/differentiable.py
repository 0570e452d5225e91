"""Compiled code that eager code can call and differentiate, as if it were one operation.

Its gradient is another such function, which backpropagation adds to the same trace. So that has a
gradient too, and the Python code that was traced never runs again. It computes the forward values
anew, which leaves only the inputs to be kept.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence, Set

import numpy as np

from netling.backends.interface import CpuBackend
from netling.core.autodiff import MultiOutput, history_of, leading_to, propagate
from netling.core.dtypes import Array
from netling.core.graph import Node
from netling.core.mode import keeps_history, mode, switched
from netling.core.tensor import Tensor, wrap
from netling.core.tracing import Trace

_lock = threading.RLock()  # for adding a gradient to a trace


class CompiledFunction:
    """A function compiled for tensors like these. It has no gradient, and unlike `jit` no guard."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor] | None], like: Sequence[Tensor]
    ) -> None:
        trace = Trace()
        with switched("trace", trace):
            outputs = function(*[Tensor(trace.add_input(x.shape, x.dtype)) for x in like])
            graph = trace.finish(outputs or ())
        self._runner = CpuBackend().load(graph, trace.sources, _contiguous(like))
        self._lock = threading.Lock()

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = _contiguous(tensors)
        with self._lock:
            return list(map(wrap, self._runner(arrays)))


def _contiguous(tensors: Sequence[Tensor]) -> list[Array]:
    return [np.asarray(each.data, order="C") for each in tensors]


class TracedFunction:
    """What a trace computes from the placeholders `inputs` to the tensors `outputs`."""

    def __init__(self, trace: Trace, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._trace, self._inputs, self._outputs = trace, inputs, outputs
        self._results = trace.graph.outputs = [trace.node_of(each.data) for each in outputs]
        self._nodes = trace.graph.live_nodes()
        self._gradients: dict[Hashable, tuple[list[int], TracedFunction]] = {}
        self._native: CompiledFunction | None = None

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        values = self._run(tensors) if mode.trace is None else self._record(mode.trace, tensors)
        if not keeps_history():
            return values

        def rule(given: dict[int, Tensor], needed: Set[Tensor]) -> Iterable[tuple[Tensor, Tensor]]:
            wanted = tuple(place for place, each in enumerate(tensors) if each in needed)
            places, gradient = self._gradient(wanted, tuple(given))
            terms = gradient(*tensors, *given.values())
            return zip((tensors[place] for place in places), terms, strict=True)

        operation = MultiOutput(tensors, rule)
        return [
            value if traced.origin is None else operation.result(place, value)
            for place, (value, traced) in enumerate(zip(values, self._outputs, strict=True))
        ]

    def _run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if self._native is None:
            self._native = CompiledFunction(lambda *given: self._record(mode.trace, given), tensors)
        return self._native(tensors)

    def _record(self, trace: Trace, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copy the nodes into another trace."""
        pairs = zip(self._inputs, tensors, strict=True)
        copies = {self._trace.node_of(own.data): trace.node_of(x.data) for own, x in pairs}
        for node in self._nodes:
            if node not in copies:
                copies[node] = self._copy(trace, node, tuple(copies[each] for each in node.inputs))
        return [Tensor(copies[node]) for node in self._results]

    def _copy(self, trace: Trace, node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.operation != "input":
            return trace.graph.add(node.operation, inputs, node.attributes, node.shape, node.dtype)
        constant = self._trace.sources[node.attributes["index"]]
        assert isinstance(constant, np.ndarray)
        return trace.node_of(constant)

    def _gradient(
        self, wanted: tuple[int, ...], given: tuple[int, ...]
    ) -> tuple[list[int], TracedFunction]:
        """The wanted inputs that have a gradient, and the function for those gradients.

        It takes all inputs, and then the gradients of the `given` outputs.
        """
        key = wanted, given, is_kept = wanted, given, keeps_history()
        with _lock:
            if key not in self._gradients:
                ends = [self._outputs[place] for place in given]
                starts = [placeholder_for(self._trace, each) for each in ends]
                targets = {self._inputs[place] for place in wanted}
                history = leading_to(targets, history_of(ends, lambda _: True))
                with (
                    switched("trace", self._trace),
                    switched("recording", is_kept),
                    switched("history", is_kept),
                ):
                    found = propagate(list(zip(ends, starts, strict=True)), history, targets)
                places = [place for place in wanted if self._inputs[place] in found]
                terms = [found[self._inputs[place]] for place in places]
                function = TracedFunction(self._trace, [*self._inputs, *starts], terms)
                self._gradients[key] = places, function
            return self._gradients[key]


def placeholder_for(trace: Trace, like: Tensor) -> Tensor:
    """A new input of the trace, which needs a gradient if it can have one."""
    placeholder = Tensor(trace.add_input(like.shape, like.dtype))
    placeholder.requires_grad = like.dtype.kind == "f"
    return placeholder
