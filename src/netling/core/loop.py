"""Loops that stay loops in compiled code.

Variables carry the state of `loop`. `scan` runs over the rows of arrays, and gradients flow through
it: backpropagation through time. Its step is traced once, and its gradient is a second loop, in the
other direction, for which the first saves the values that the gradient rules turn out to need. That
loop is a scan like the first, so it has a gradient too.

In a graph, a `loop` node has a `body`, which is a graph too:

- The node's first input is the count, and the body's first input is the iteration. Their other
  inputs correspond one to one.
- Of the inputs listed in `sequences`, each iteration gets one row, from the last if `reverse`.
- The body's outputs are stacked into arrays of `length` rows.
- A `result` node picks an updated input by its index, or an output by the indices after those.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from netling.core.autodiff import MultiOutput, history_of, leading_to, propagate
from netling.core.creation import as_tensor, zeros, zeros_like
from netling.core.dtypes import INT32, Array
from netling.core.graph import PRIMITIVES, Node, Primitive
from netling.core.maths import minimum
from netling.core.mode import keeps_history, mode, switched
from netling.core.shapes import broadcast_to, reshape, stack, take_ranges, transpose
from netling.core.tensor import Operand, Tensor, apply
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.errors import InputError, TracingError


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


def stacked_loop(
    count: Tensor, length: int, body: Callable[[Tensor], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of `body(index)` in `length` rows, of which only the first `count` are computed.

    The other rows hold anything. It is for code that is traced for the CPU, and has no gradient.
    """
    inner = Trace(parent=mode.trace)
    with switched("trace", inner):
        outputs = inner.finish(body(Tensor(inner.add_input((), INT32)))).outputs
    node = add_loop(inner, minimum(count, length), length=length)
    return [
        Tensor(node.graph.add("result", (node,), {"index": index}, (length, *x.shape), x.dtype))
        for index, x in enumerate(outputs, len(node.inputs))
    ]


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


Tensors = tuple[Tensor, ...]
StepFunction = Callable[[Tensors, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]]


def scan(
    step: StepFunction,
    state: Sequence[Operand],
    sequences: Sequence[Operand],
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """Run `state, outputs = step(state, rows)` once for each row of the sequences.

    All four are tuples of tensors. Returns the last state, and each output with a row for each
    iteration. With `reverse`, it goes from the last row to the first.
    """
    first, whole = (tuple(as_tensor(x).read() for x in each) for each in (state, sequences))
    lengths = {each.shape[:1] for each in whole}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [each.shape for each in whole]
        raise InputError(f"scan needs sequences of one length above 0, but got shapes {shapes}.")
    if mode.trace is not None:
        return _traced_scan(mode.trace, step, first, whole, bool(reverse))
    iterations, order = [], -1 if reverse else 1
    for rows in list(zip(*whole, strict=True))[::order]:
        first, outputs = _checked(step, first, rows)
        iterations.append(outputs)
    return first, tuple(map(stack, zip(*iterations[::order], strict=True)))


def _checked(step: StepFunction, state: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
    result = step(state, rows)
    parts = result if isinstance(result, tuple | list) else ()
    if len(parts) != 2 or not all(isinstance(part, tuple | list) for part in parts):
        raise InputError(f"scan's step must return two tuples of tensors, but gave {result!r:.80}.")
    following, outputs = (tuple(as_tensor(x).read() for x in part) for part in parts)
    if [(x.dtype, x.shape) for x in state] != [(x.dtype, x.shape) for x in following]:
        before, after = ([f"{x.dtype}{list(x.shape)}" for x in each] for each in (state, following))
        raise InputError(f"A step must keep the state's shapes, {before}, but it gave {after}.")
    return following, outputs


class _ScanBody(Trace):
    """The trace of a scan's step. Loop-invariant work is recorded in the trace around it."""

    parent: Trace

    def __init__(self, parent: Trace, length: int, reverse: bool) -> None:
        super().__init__(parent)
        self.length, self.reverse = length, reverse
        self.add_input((), INT32)
        self.rows: dict[Node, Tensor] = {}  # each input that takes a row, and of what
        self.loop: Node | None = None

    def owns(self, data: Array | Node) -> bool:
        return isinstance(data, Node) and data.graph is self.graph

    def record(
        self, primitive: Primitive, inputs: Sequence[Array | Node], attributes: dict[str, Any]
    ) -> Node:
        if any(map(self.owns, inputs)):
            return super().record(primitive, inputs, attributes)
        return self.parent.record(primitive, inputs, attributes)

    def read(self, variable: Variable) -> Tensor:
        is_weight = variable.learns and variable not in self.values
        return self.parent.read(variable) if is_weight else super().read(variable)

    def assign(self, variable: Variable, value: Tensor) -> None:
        if variable.learns and variable not in self.values:
            raise TracingError("A step of scan cannot change a trainable variable. Use its state.")
        super().assign(variable, value)

    def carried(self, first: Tensor) -> Node:
        """A new input for state that starts as `first` and is carried between iterations."""
        node = self.parent.node_of(first.data)
        return self.add_input(node.shape, node.dtype, node)

    def row_of(self, sequence: Tensor) -> Node:
        node = self.parent.node_of(sequence.data)
        row = self.add_input(node.shape[1:], node.dtype, node)
        self.rows[row] = Tensor(node)
        return row

    def close(self, carried: Sequence[Node], following: Sequence[Tensor]) -> list[Tensor]:
        """Add the loop to the trace around it, and return the last state."""
        self.finish()
        self.graph.updates |= zip(carried, [self.node_of(x.data) for x in following], strict=True)
        places = tuple(row.attributes["index"] for row in self.rows)
        self.loop = add_loop(self, self.length, False, places, self.reverse, self.length)
        return [last_value(self.loop, node) for node in carried]

    def is_invariant(self, node: Node) -> bool:
        """Whether a node is an input that is the same in all iterations."""
        varies = node in self.rows or node in self.graph.updates or node is self.graph.inputs[0]
        return node.operation == "input" and not varies

    def outside(self, node: Node) -> Node:
        """The node of the surrounding graph that feeds one of this body's inputs."""
        assert self.loop is not None
        return self.loop.inputs[node.attributes["index"]]  # type: ignore[no-any-return]

    def stacked(self, node: Node) -> Tensor:
        """A node's values, with a row for each iteration. Call it at any time after `close`."""
        assert self.loop is not None
        shape, outputs = (self.length, *node.shape), self.graph.outputs
        if node in self.rows:
            return self.rows[node]
        if node.operation in _VIEWS:
            return _VIEWS[node.operation](self.stacked(node.inputs[0]), shape, **node.attributes)
        if self.is_invariant(node):
            return broadcast_to(Tensor(self.outside(node)), shape)
        if node not in outputs:
            outputs.append(node)
        index = {"index": len(self.graph.inputs) + outputs.index(node)}
        return Tensor(self.parent.graph.add("result", (self.loop,), index, shape, node.dtype))

    def summed(self, node: Node) -> Callable[[], Tensor]:
        """A node's sum over all iterations. Call this before `close`, and its result after.

        The matmuls that add up to a weight's gradient leave the loop, and become one large matmul.
        So do the rows of an embedding's gradient, or each iteration would add the whole table.
        """
        inputs, operation, settings = node.inputs, node.operation, node.attributes
        if operation == "matmul" and len(node.shape) == 2:
            return lambda: _merged_matmul(*map(self.stacked, inputs))
        if operation == "scatter_add":
            return lambda: apply(PRIMITIVES[operation], *map(self.stacked, inputs), **settings)
        if operation == "sum":
            axes = [0, *(axis + 1 for axis in settings["axes"])]
            return lambda: self.stacked(inputs[0]).sum(axes).reshape(node.shape)
        if operation in _LINEAR and (operation != "add" or inputs[0].shape == inputs[1].shape):
            parts = [self.summed(each) for each in inputs]
            return lambda: apply(PRIMITIVES[operation], *(x() for x in parts), **settings)
        total = self.carried(zeros(node.shape))
        self.graph.updates[total] = self.node_of((Tensor(total) + Tensor(node)).data)
        return lambda: last_value(self.loop or node, total)


_LINEAR = {"add", "reshape", "transpose", "slice", "unslice"}
# Each view as it applies to a stack of its inputs.
_VIEWS: dict[str, Callable[..., Tensor]] = {
    "reshape": lambda x, whole, shape: reshape(x, whole),
    "transpose": lambda x, whole, axes: transpose(x, [0, *(axis + 1 for axis in axes)]),
    "slice": lambda x, whole, ranges: take_ranges(x, (range(len(x)), *ranges)),
    "broadcast": lambda x, whole, shape: broadcast_to(
        reshape(x, (len(x), *[1] * (len(whole) - x.ndim), *x.shape[1:])), whole
    ),
}


def _merged_matmul(left: Tensor, right: Tensor) -> Tensor:
    depth = len(right) * right.shape[1]
    left = transpose(left, (0, 2, 1)).reshape(depth, left.shape[1])
    return left.T @ right.reshape(depth, right.shape[2])


class _BackwardScanBody(_ScanBody):
    """The trace of a step's gradient. It can use the values of the matching forward iteration."""

    def __init__(self, parent: Trace, forward: _ScanBody) -> None:
        super().__init__(parent, forward.length, not forward.reverse)
        # For a second derivative, the forward body is itself the gradient of an earlier one.
        earlier = forward.earlier if isinstance(forward, _BackwardScanBody) else []
        self.earlier: list[_ScanBody] = [*earlier, forward]

    def owns(self, data: Array | Node) -> bool:
        return super().owns(data) or self.earlier[-1].owns(data)

    def _import_value(self, data: Array | Node) -> Node:
        if not isinstance(data, Node) or not self.owns(data):
            return super()._import_value(data)
        if data.operation in _VIEWS or data.operation == "constant":
            inputs = tuple(map(self.node_of, data.inputs))
            return self.graph.add(data.operation, inputs, data.attributes, data.shape, data.dtype)
        forward = next(body for body in self.earlier if body.graph is data.graph)
        if forward.is_invariant(data):
            return self.node_of(forward.outside(data))
        return self.row_of(forward.stacked(data))


def _traced_scan(
    outer: Trace, step: StepFunction, first: Tensors, whole: Tensors, reverse: bool
) -> tuple[Tensors, Tensors]:
    traced = _Scan(_ScanBody(outer, len(whole[0]), reverse))
    state, rows = tuple(map(traced.carried, first)), tuple(map(traced.row_of, whole))
    with switched("trace", traced.body):
        following, outputs = _checked(step, state, rows)
    results = traced.close(following, outputs)
    return results[: len(state)], results[len(state) :]


class _Scan:
    """A traced scan with its gradient rule."""

    def __init__(self, body: _ScanBody) -> None:
        self.body = body
        self.state: dict[Tensor, Tensor] = {}  # each placeholder, and its first value
        self.rows: dict[Tensor, Tensor] = {}  # each placeholder, and the sequence that fills it

    def carried(self, first: Tensor) -> Tensor:
        placeholder = _placeholder(self.body.carried(first), True)
        self.state[placeholder] = first
        return placeholder

    def row_of(self, sequence: Tensor) -> Tensor:
        placeholder = _placeholder(self.body.row_of(sequence), sequence.requires_grad)
        self.rows[placeholder] = sequence
        return placeholder

    def close(
        self, following: Sequence[Tensor], outputs: Sequence[Tensor], terms: Sequence[Tensor] = ()
    ) -> Tensors:
        """The last state, the outputs with a row for each iteration, and the terms' sums."""
        body = self.body
        with switched("trace", body):
            nodes = [body.node_of(each.data) for each in outputs]
            sums = [body.summed(body.node_of(each.data)) for each in terms]
            last = body.close([body.node_of(each.data) for each in self.state], following)
        values = [*last, *map(body.stacked, nodes), *(total() for total in sums)]
        self.ends = [*following, *outputs, *terms]
        self.summed = range(len(self.ends) - len(terms), len(self.ends))
        self.history = history_of([*self.ends, *self.state], self._varies)
        self.shared = [each for each in self.history if not self._varies(each)]
        inputs = [*self.state.values(), *self.rows.values(), *self.shared]
        self.operation = MultiOutput(inputs, self._gradients)
        return tuple(self.operation.result(*each) for each in enumerate(values))

    def _varies(self, tensor: Tensor) -> bool:
        """Whether a tensor belongs to one iteration. A weight is shared by all."""
        return self.body.owns(tensor.data) or isinstance(tensor, MultiOutput)

    def _states(self) -> dict[Tensor, Tensor]:
        """Each part of the state as a sequence. These are further results, after the usual ones."""
        stacks = (self.body.stacked(self.body.node_of(each.data)) for each in self.state)
        results = (self.operation.result(*each) for each in enumerate(stacks, len(self.ends)))
        return dict(zip(self.state, results, strict=True))

    def _gradients(
        self, received: dict[int, Tensor], needed: Set[Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        assert mode.trace is not None
        backward = _Scan(_BackwardScanBody(mode.trace, self.body))
        state = {n: each for n, each in enumerate(self.state) if each.dtype.kind == "f"}
        rows = [each for each, sequence in self.rows.items() if sequence in needed]
        shared = [each for each in self.shared if each in needed]
        seeds = [
            (self.ends[n], backward.carried(received.get(n, zeros_like(each))))
            for n, each in state.items()
        ]
        ends = [*self.ends, *self.state]
        for n in sorted(received.keys() - state.keys()):
            seeds.append(
                (ends[n], received[n] if n in self.summed else backward.row_of(received[n]))
            )
        if keeps_history():  # the gradient depends on the forward iteration's inputs as well
            backward.rows |= self.rows | self._states()
        targets = {*state.values(), *rows, *shared}
        with switched("trace", backward.body):
            found = propagate(seeds, leading_to(targets, self.history), targets)
        earlier = [found.get(each, zeros_like(each)) for each in state.values()]
        rows, shared = ([each for each in part if each in found] for part in (rows, shared))
        gradients = backward.close(earlier, [found[x] for x in rows], [found[x] for x in shared])
        inputs = [*(self.state[x] for x in state.values()), *(self.rows[x] for x in rows), *shared]
        return zip(inputs, gradients, strict=True)


def _placeholder(node: Node, differentiable: bool) -> Tensor:
    tensor = Tensor(node)
    tensor.requires_grad = differentiable and mode.recording and node.dtype.kind == "f"
    return tensor
