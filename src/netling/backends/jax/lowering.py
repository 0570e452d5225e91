"""A graph as a function of JAX arrays."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from netling.backends.analysis import exact_nodes
from netling.core.convolution import Padding
from netling.core.dtypes import INT32, UINT32, Shape
from netling.core.graph import PRIMITIVES, Graph, Node
from netling.core.shapes import Ranges, as_slices

_ONE = {"bits": np.ones((), INT32).tobytes()}


def _precision() -> Any:
    """Left to itself, JAX rounds the operands of a matmul to 10 bits on recent GPUs."""
    return jax.default_matmul_precision.value or "highest"


def _convolve(
    x: jax.Array, kernel: jax.Array, strides: Shape, dilations: Shape, padding: Padding
) -> jax.Array:
    axes, groups = "HWD"[: len(strides)], kernel.shape[len(strides) : -2]
    layouts, filters = (f"N{axes}C", f"{axes}IO", f"N{axes}C"), kernel.shape[-1]
    if groups:  # JAX has them in the axes of the channels and the filters
        x, kernel = (jax.lax.collapse(each, -2) for each in (x, kernel.swapaxes(-3, -2)))
    result = jax.lax.conv_general_dilated(
        x, kernel, strides, padding, None, dilations, layouts, math.prod(groups), 1, _precision()
    )
    return result.reshape(*result.shape[:-1], *groups, filters)


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    by_zero = a / b if a.dtype.kind == "f" else jnp.zeros_like(a)  # NumPy's answers
    return jnp.where(b == 0, by_zero, a // b)


def _unslice(x: jax.Array, ranges: Ranges, shape: Shape) -> jax.Array:
    return jnp.zeros(shape, x.dtype).at[as_slices(ranges)].set(x)


def _scatter_add(values: jax.Array, indices: jax.Array, length: int) -> jax.Array:
    result = jnp.zeros((length, *values.shape[indices.ndim :]), values.dtype)
    return result.at[indices.clip(0, length - 1)].add(values)


# Only where a primitive's own evaluation writes in place, leaves NumPy or would answer otherwise.
_EXCEPTIONS: dict[str, Callable[..., Any]] = {
    "convolve": _convolve,
    "cumsum": lambda x: x.cumsum(-1, x.dtype),
    "erf": jax.lax.erf,
    "floor_divide": _floor_divide,
    "matmul": lambda left, right: jnp.matmul(left, right, precision=_precision()),
    "put": lambda x, index, row: jax.lax.dynamic_update_index_in_dim(x, row, index.clip(0), 0),
    "scatter_add": _scatter_add,
    "sum": lambda x, axes: x.sum(axes, x.dtype, keepdims=True),  # JAX has no float64 by default
    "unslice": _unslice,
    "where": jnp.where,
}


def _evaluation(name: str) -> Callable[..., Any]:
    """For a NumPy function, JAX's of that name. Code that uses arrays' methods runs as it is."""
    evaluate = _EXCEPTIONS.get(name) or PRIMITIVES[name].evaluate
    is_numpys = getattr(np, evaluate.__name__, None) is evaluate
    return getattr(jnp, evaluate.__name__) if is_numpys else evaluate


def checks_in(graph: Graph) -> list[Node]:
    """All range checks, those inside loops too."""
    found = []
    for node in graph.checks:
        found += checks_in(node.attributes["body"]) if node.operation == "loop" else [node]
    return found


def _counters_in(body: Graph) -> list[Node]:
    """The inputs that each iteration of a loop raises by one."""
    return [
        before
        for before, after in body.updates.items()
        if (after.operation, after.shape, after.dtype) == ("add", (), INT32)
        and after.inputs[0] is before
        and after.inputs[1].attributes == _ONE
    ]


class CounterVector:
    """Each counter has a lane in a vector. A formula of a counter is computed for all lanes.

    An optimizer counts the steps of each weight, and works out the same corrections from each
    count. One by one, those few numbers take more kernels than a small network's matmuls do.
    """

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


class GraphResults(NamedTuple):
    """A device cannot raise, so the first check that fails is noted and the work goes on.

    `failure` is that check's place in `checks_in`, counted from 1, and the value that it found.
    It is two zeros if all passed, and None if there are no checks.
    """

    outputs: list[jax.Array]
    updates: list[jax.Array]
    failure: Any


def run(graph: Graph, inputs: Sequence[jax.Array]) -> GraphResults:
    """Compute the graph. If a check fails, every update is the value from before."""
    checks = checks_in(graph)
    failure = jnp.zeros(2, UINT32) if checks else None
    results = _run_nodes(graph, inputs, CounterVector([], None), checks, failure)
    if not checks:
        return results
    before = [inputs[node.attributes["index"]] for node in graph.updates]
    pairs = zip(before, results.updates, strict=True)
    return results._replace(updates=[jnp.where(results.failure[0], *pair) for pair in pairs])


def _run_nodes(
    graph: Graph, inputs: Sequence[Any], lanes: CounterVector, checks: list[Node], failure: Any
) -> GraphResults:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    nodes = graph.live_nodes()
    exact = exact_nodes(nodes)
    for node in nodes:
        operands = [values[each] for each in node.inputs]
        attributes = node.attributes
        match node.operation:
            case "input":
                pass
            case "constant":
                values[node] = jnp.asarray(node.value[()])
            case "loop":
                values[node], failure = _loop(node, operands, checks, failure)
            case "result":
                values[node] = operands[0][attributes["index"]]
            case "check":
                largest = values[node] = operands[0]
                is_first = (largest >= np.uint32(attributes["limit"])) & (failure[0] == 0)
                found = jnp.array([checks.index(node) + 1, largest], UINT32)
                failure = jnp.where(is_first, found, failure)
            case "divide" if node in exact:  # the barrier stops XLA from using a reciprocal
                divisor = jax.lax.optimization_barrier(jnp.broadcast_to(operands[1], node.shape))
                values[node] = operands[0] / divisor
            case name if lanes.covers(node):
                values[node] = lanes.compute(node, _evaluation(name), operands)
            case name:
                values[node] = _evaluation(name)(*operands, **attributes)
    updates = [values[each] for each in graph.updates.values()]
    return GraphResults([values[each] for each in graph.outputs], updates, failure)


def _loop(loop: Node, operands: list[Any], checks: list[Node], failure: Any) -> Any:
    """The loop's results by their index, and the failure."""
    body, length, reverse = (loop.attributes[name] for name in ("body", "length", "reverse"))
    indices = [node.attributes["index"] for node in body.updates]
    counters = _counters_in(body)
    counted = [node.attributes["index"] for node in counters]
    first_counts = jnp.array([operands[index] for index in counted], INT32)

    def iteration(state: Any, rows: dict[int, jax.Array]) -> Any:
        carried, failure = state
        counts = first_counts + rows[0]
        current = rows | carried | dict(zip(counted, counts, strict=True))
        inputs = [current.get(index, operand) for index, operand in enumerate(operands)]
        lanes = CounterVector(counters, counts)
        outputs, updates, failure = _run_nodes(body, inputs, lanes, checks, failure)
        updated = dict(zip(indices, updates, strict=True))
        return ({index: updated[index] for index in carried}, failure), outputs

    # On a GPU, XLA waits for the host in each iteration unless it knows the count.
    is_static = loop.inputs[0].operation == "constant"
    count = np.maximum(loop.inputs[0].value, 0) if is_static else jnp.maximum(operands[0], 0)
    start = {index: operands[index] for index in indices if index not in counted}
    if length:
        rows = {index: operands[index] for index in loop.attributes["sequences"]}
        rows[0] = np.arange(length, dtype=INT32)[:: -1 if reverse else 1]
        (last, failure), stacks = jax.lax.scan(iteration, (start, failure), rows, reverse=reverse)
        last |= enumerate(stacks, len(operands))
    else:
        last, failure = jax.lax.fori_loop(
            np.zeros((), INT32),
            count,
            lambda n, state: iteration(state, {0: n})[0],
            (start, failure),
        )
    return last | {index: operands[index] + count for index in counted}, failure
