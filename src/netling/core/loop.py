"""The one loop that stays a loop in compiled code. Variables carry its state.

In a graph, a `loop` node has a `body`, which is a graph too:

- The node's first input is the count, and the body's first input is the iteration. Their other
  inputs correspond one to one.
- Of the inputs listed in `sequences`, each iteration gets one row, from the last if `reverse`.
- The body's outputs are stacked into arrays of `length` rows.
- A `result` node picks an updated input by its index, or an output by the indices after those.
"""

from collections.abc import Callable

from netling.core.creation import as_tensor
from netling.core.dtypes import INT32
from netling.core.graph import Node
from netling.core.mode import mode, switched
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.errors import TracingError


def loop(count: Tensor | int, body: Callable[[Tensor], object], rare: bool = False) -> None:
    """Call `body(index)` `count` times. The count may be a value known only at run time.

    A Python `for` is unrolled by tracing; this body is traced once, however long the loop is.
    Gradients do not flow from one iteration to the next; for that, there is `scan`.
    `rare` says that the body runs so seldom that compiling it quickly is what counts.
    """
    if mode.trace is None:
        for index in range(int(count)):
            body(as_tensor(index))
        return
    inner = Trace(parent=mode.trace)
    with switched("trace", inner):
        body(Tensor(inner.add_input((), INT32)))
        inner.finish()
    add_loop(inner, count, rare)


def add_loop(
    inner: Trace,
    count: Tensor | int,
    rare: bool = False,
    sequences: tuple[int, ...] = (),
    reverse: bool = False,
    length: int = 0,
) -> Node:
    """Add a finished body to the trace around it, where the variables that it assigned change."""
    outer, graph = inner.parent, inner.graph
    assert outer is not None
    for variable, left in inner.gradients_left().items():
        if left is not inner.gradients_found.get(variable, left):
            raise TracingError(
                "A compiled training step left gradients behind, which the next step would "
                "have added to. Call optimizer.step() on everything that backward() reached, "
                "freeze what should not learn, or clear the rest with zero_grad()."
            )
    inputs = [outer.node_of(as_tensor(count).astype(INT32).data)]
    for source in inner.sources[1:]:
        data = outer.read(source).data if isinstance(source, Variable) else source
        assert isinstance(data, Node)
        inputs.append(outer.node_of(data))
    attributes = {"body": graph, "rare": rare, "sequences": sequences}
    attributes |= {"reverse": reverse, "length": length}
    node = outer.graph.add("loop", tuple(inputs), attributes, (), INT32)
    for variable, carried in inner.inputs.items():
        if carried in graph.updates:
            outer.assign(variable, last_value(node, carried))
    return node


def last_value(loop: Node, carried: Node) -> Tensor:
    """What an input that the body updates holds after the last iteration."""
    node = loop.graph.add("result", (loop,), carried.attributes, carried.shape, carried.dtype)
    return Tensor(node)
