"""Computing on all of a loop's counters at once.

An optimizer counts the steps of each weight, and works out the same corrections from each count.
One by one, those few numbers take more kernels than a small network's matmuls do.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from netling.core.dtypes import INT32
from netling.core.graph import Graph, Node
from netling.core.primitive import PRIMITIVES

_ONE = {"bits": np.ones((), INT32).tobytes()}


def counters_in(body: Graph) -> list[Node]:
    """The inputs that each iteration of a loop raises by one."""
    return [
        before
        for before, after in body.updates.items()
        if (after.operation, after.shape, after.dtype) == ("add", (), INT32)
        and after.inputs[0] is before
        and after.inputs[1].attributes == _ONE
    ]


class CounterVector:
    """Each counter has a lane in a vector. A formula of a counter is computed for all lanes."""

    def __init__(self, counters: list[Node], counts: Any) -> None:
        self._lanes = {node: lane for lane, node in enumerate(counters)}
        self._formulas: dict[Node, Hashable] = dict.fromkeys(counters, "count")
        self._vectors: dict[Hashable, Any] = {"count": counts}

    def covers(self, node: Node) -> bool:
        """Whether the node is one number that follows from exactly one counter."""
        lanes = {self._lanes[each] for each in node.inputs if each in self._lanes}
        primitive = PRIMITIVES[node.operation]
        return len(lanes) == 1 and not node.shape and primitive.kind == "elementwise"

    def compute(self, node: Node, evaluate: Callable[..., Any], operands: list[Any]) -> Any:
        parts = [self._formulas.get(each, each) for each in node.inputs]
        formula = self._formulas[node] = (node.operation, node.dtype, *parts)
        if formula not in self._vectors:
            vectors = map(self._vectors.get, parts, operands)
            self._vectors[formula] = evaluate(*vectors, **node.attributes)
        lane = self._lanes[node] = next(self._lanes[x] for x in node.inputs if x in self._lanes)
        # Without the barrier, XLA takes the lane first and computes on single numbers again.
        return jax.lax.optimization_barrier(self._vectors[formula])[lane]
