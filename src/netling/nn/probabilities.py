"""Telling probabilities from logits by how they were computed, since both may lie in [0, 1].

The result of a sigmoid or softmax has a `Bound`, which follows each operation by one rule here.
Anything without a rule drops it, as does meeting an unbounded value, such as a layer's weights.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netling.core.autodiff import VariableValue
from netling.core.dtypes import BOOL, FLOAT32
from netling.core.graph import Graph, Node, Primitive
from netling.core.mode import is_training, mode
from netling.core.tensor import Companion, Tensor

_SLACK = 1.01  # room for the epsilon that keeps a logarithm finite


class Kind(IntEnum):
    SEPARATE = 0  # probabilities, as from a sigmoid, whose sum may exceed 1
    SHARES = 1  # parts of one whole, as from a softmax, whose sums are probabilities too
    WEIGHTED = 2  # probabilities times unknown weights, on their way into a weighted mean
    DIFFERENCE = 3  # of probabilities, as in `a + gate * (b - a)`
    LOGARITHM = 4  # of probabilities
    NUMBER = 5  # one constant, which is `largest`


class Bound(NamedTuple):
    kind: Kind
    largest: float = 1.0
    is_constant: bool = False  # a softmax over one element, or its logarithm


Bounds = Sequence[Bound | None]


def are_probabilities(outputs: Tensor) -> bool:
    """Whether the outputs come from a sigmoid or softmax, and are still probabilities."""
    return _is_probability(bound_of(outputs))


def bound_of(x: Tensor) -> Bound | None:
    if (bound := _attached(x)) is None and isinstance(x.data, Node):
        return _read_graph(x.data.graph, {}).get(x.data)
    return bound


def set_bound(x: Tensor, bound: Bound | None) -> None:
    # With one more axis than `x`, it is never taken for a companion that has a value for each.
    record = None if bound is None else Tensor(np.array(bound, FLOAT32, ndmin=x.ndim + 1))
    PROBABILITIES.attach(x, record if _is_probability(bound) else None)
    _OTHERS.attach(x, None if _is_probability(bound) else record)


def _attached(x: Tensor) -> Bound | None:
    for companion in PROBABILITIES, _OTHERS:
        if (record := companion.of(x)) is not None:
            if isinstance(record.data, Node):  # only probabilities enter a compiled function
                return Bound(Kind.SHARES)
            kind, largest, is_constant = record.numpy().ravel().tolist()
            return Bound(Kind(int(kind)), largest, bool(is_constant))
    return None


def _is_probability(bound: Bound | None) -> bool:
    return bound is not None and bound.kind <= Kind.SHARES and bound.largest <= _SLACK


def _number(x: Tensor) -> Bound | None:
    """The bound of a constant that is the same everywhere."""
    data = x.data
    if isinstance(data, Node):
        data = data.inputs[0] if data.operation == "broadcast" else data
        return Bound(Kind.NUMBER, float(data.value)) if data.operation == "constant" else None
    values = np.asarray(data)
    if _is_learnt(x) or not values.size or any(values.strides):
        return None
    return Bound(Kind.NUMBER, float(values.flat[0]))


def _numbers(nodes: Sequence[Node]) -> Bounds:
    return [_number(Tensor(node)) for node in nodes]


def _is_learnt(x: Tensor) -> bool:
    return x.requires_grad or isinstance(x, VariableValue)


def _is_mask(x: Tensor) -> bool:
    """Whether a factor only keeps or drops each value, as dropout's does."""
    if isinstance(node := x.data, Node):
        while node.operation in ("reshape", "broadcast", "transpose", "cast"):
            node = node.inputs[0]
        if node.operation != "where":
            return node.dtype == BOOL
        return Bound(Kind.NUMBER, 0) in (choices := _numbers(node.inputs[1:])) and all(choices)
    if _is_learnt(x) or not x.size:
        return False
    values = x.numpy()
    kept = max(values.max(), 1) if is_training() else 1  # dropout scales up what it keeps
    return bool(((values == 0) | (values == kept)).all())


def _weighted(bound: Bound, x: Tensor, factor: Tensor) -> Bound | None:
    """Probabilities times a tensor that has no bound, which may be a mask or a mean's weights."""
    if _is_mask(factor):
        return bound
    is_repeated = factor.shape != x.shape and factor.size <= x.size
    is_fixed = not isinstance(factor.data, Node) and not _is_learnt(factor)
    is_fixed &= is_repeated or mode.trace is not None  # else it may be any value in eager code
    if is_fixed and ((factor.numpy() >= 0) & (factor.numpy() <= 1)).all():
        return Bound(Kind.SHARES, bound.largest)
    is_same_for_all_classes = is_repeated and factor.shape[-1:] in ((), (1,))
    return Bound(Kind.WEIGHTED) if is_same_for_all_classes else None


def _are_weights(x: Tensor, axis: int) -> bool:
    """Whether a matmul with this fixed matrix takes means, with weights along the axis."""
    if isinstance(x.data, Node) or _is_learnt(x) or (x.ndim > 2 and mode.trace is None):
        return False
    return bool((x.numpy() >= 0).all() and (x.numpy().sum(axis) <= _SLACK).all())


def _product(inputs: Sequence[Tensor], bounds: Bounds) -> Bound | None:
    place = int(bounds[0] is None or (bounds[1] is not None and bounds[1].kind < bounds[0].kind))
    first, second = bounds[place], bounds[1 - place]  # ordered by kind, with None last
    if first is None or first.kind == Kind.NUMBER:
        return None
    if second is None:
        is_bounded = first.kind <= Kind.SHARES
        return _weighted(first, inputs[place], inputs[1 - place]) if is_bounded else None
    if second.kind == Kind.NUMBER:
        if first.kind == Kind.DIFFERENCE:
            return Bound(Kind.WEIGHTED) if 0 <= second.largest <= 1 else None
        return Bound(first.kind, first.largest * second.largest) if second.largest >= 0 else None
    if second.kind <= Kind.SHARES:  # one of them is the other's weight in a mixture
        return Bound(Kind.SHARES, first.largest * second.largest)
    return Bound(Kind.WEIGHTED) if _is_probability(first) and second.kind < Kind.LOGARITHM else None


def _quotient(inputs: Sequence[Tensor], bounds: Bounds) -> Bound | None:
    above, below = bounds
    if below and below.kind == Kind.NUMBER:
        inverse = 1 / below.largest if below.largest else math.inf
        return _product(inputs, [above, Bound(Kind.NUMBER, inverse)])
    is_odds = below is not None and below.kind == Kind.SEPARATE and below.largest <= _SLACK
    if above is None or above.kind > Kind.WEIGHTED or is_odds:  # as in `p / (1 - p)`
        return None
    is_by_count = below is None and above.kind == Kind.SHARES  # as in a mean over real steps
    return above if is_by_count else Bound(Kind.SHARES)  # renormalized


def _joined(bounds: Bounds, combine: Callable[[list[float]], float]) -> Bound | None:
    """The bound of a choice among values, or of their sum. Constants are left to the caller."""
    found = [each for each in bounds if each and each.kind != Kind.NUMBER]
    kinds = {each.kind for each in found}
    if not all(bounds) or not kinds or (len(kinds) > 1 and max(kinds) > Kind.WEIGHTED):
        return None
    largest = [each.largest for each in found]
    return Bound(max(kinds), combine(largest) if kinds == {Kind.SEPARATE} else max(largest))


def _total(bound: Bound | None) -> Bound | None:
    """A sum of weighted probabilities is taken to be their weighted mean."""
    return Bound(Kind.SHARES) if bound and bound.kind == Kind.WEIGHTED else bound


def _after(operation: str, size: int, inputs: Sequence[Tensor], known: Bounds) -> Bound | None:
    """The bound of an operation's result, which has `size` elements, from those of its inputs."""
    bounds = [bound or _number(x) for x, bound in zip(inputs, known, strict=True)]
    numbers = [each.largest for each in bounds if each and each.kind == Kind.NUMBER]
    first = known[0]
    match operation:
        case "reshape" | "transpose" | "broadcast" | "slice" | "gather" | "cast" | "max" | "min":
            return first
        case "where" | "maximum" | "minimum" | "concatenate":
            bound = _joined(bounds[1:] if operation == "where" else bounds, max)
            if operation == "where" and bound and bound.kind == Kind.SEPARATE and 0 in numbers:
                return bound._replace(kind=Kind.SHARES)  # a sum of these picks one, such as a step
            is_clipped = operation in ("where", "minimum") and any(0.5 < n <= 1 for n in numbers)
            return bound._replace(largest=1) if bound and is_clipped else bound
        case "sum":
            return _total(_joined([first], lambda each: each[0] * inputs[0].size / max(size, 1)))
        case "add" if not numbers:
            return _total(_joined(bounds, sum))
        case "add" if (bound := _joined(bounds, max)) and numbers[0] >= 1 - _SLACK:
            return bound._replace(largest=bound.largest + numbers[0])
        case "subtract" if first and numbers and abs(numbers[0]) < _SLACK - 1:
            return first
        case "subtract" if _is_probability(known[1]) and numbers == [1]:
            return Bound(Kind.SEPARATE)
        case "subtract" if _is_probability(known[1]) and (_is_probability(first) or numbers == [0]):
            return Bound(Kind.DIFFERENCE)
        case "multiply":
            return _product(inputs, bounds)
        case "matmul":
            sides = zip(inputs, known, (-1, -2), strict=True)
            is_mean = all(_is_probability(bound) or _are_weights(x, at) for x, bound, at in sides)
            return Bound(Kind.SHARES) if is_mean else None
        case "divide":
            return _quotient(inputs, bounds)
        case "sqrt" | "power" if _is_probability(first) and min(numbers, default=1) > 0:
            return first
        case "log" if first and first.kind <= Kind.SHARES:
            return Bound(Kind.LOGARITHM)
        case "exp" if first and first.kind == Kind.LOGARITHM:
            return Bound(Kind.SHARES)
    return None


def _follow(
    companion: str, primitive: Primitive, result: Tensor, *inputs: Tensor, **_: Any
) -> Tensor | None:
    if result.dtype.kind == "f":
        set_bound(result, _after(primitive.name, result.size, inputs, list(map(_attached, inputs))))
    return (PROBABILITIES if companion == "probabilities" else _OTHERS).of(result)


def _companion(name: str, crosses_jit: bool) -> Companion:
    kinds = "elementwise", "view", "reduction", "other"
    rules = dict.fromkeys(kinds, partial(_follow, name))
    return Companion(name, rules, crosses_jit=crosses_jit, survives_detach=True)


PROBABILITIES = _companion("probabilities", crosses_jit=True)
_OTHERS = _companion("bound", crosses_jit=False)


def _read_graph(graph: Graph, given: Mapping[Node, Bound]) -> dict[Node, Bound]:
    """The bounds of traced values. A graph also shows loops, and formulas that are written out."""
    bounds = dict(given)
    steps: dict[Node, Tensor | None] = {}
    for node in graph.nodes:
        inputs, known = list(map(Tensor, node.inputs)), list(map(bounds.get, node.inputs))
        steps[node], bound = _formula(node.operation, inputs, list(map(steps.get, node.inputs)))
        if node.operation == "result":
            bound = _loop_result(node, bounds)
        elif not bound and node.dtype.kind == "f" and any(known):
            bound = _after(node.operation, node.size, inputs, known)
        if bound:
            bounds[node] = bound
    return bounds


# The steps of a formula. They are tensors, so that eager results can carry them as companions.
_EXPONENTIAL, _PLUS_ONE, _SUM = (Tensor(np.zeros(0, FLOAT32)) for _ in range(3))


def _formula(
    operation: str, inputs: Sequence[Tensor], steps: Sequence[Tensor | None]
) -> tuple[Tensor | None, Bound | None]:
    """Follow `x / x.sum()`, as in a softmax, and `1 / (1 + exp(x))`, as in a sigmoid.

    From the steps that its inputs are, it gives the step that a result is, or at last its bound.
    """
    one = Bound(Kind.NUMBER, 1)
    match operation:
        case "exp":
            return _EXPONENTIAL, None
        case "sum":
            return _SUM, None
        case "reshape" if steps[0] is _SUM:
            return _SUM, None
        case "where" if steps[1] is not None and _number(inputs[2]) == one:  # a mask's safe divisor
            return steps[1], None
        case "add" if any(step is _EXPONENTIAL for step in steps) and one in map(_number, inputs):
            return _PLUS_ONE, None
        case "divide" if steps[1] is _SUM and _is_sum_of(inputs[1], inputs[0]):
            return None, Bound(Kind.SHARES)
        case "divide" if steps[1] is _PLUS_ONE:
            is_sigmoid = steps[0] is _EXPONENTIAL or _number(inputs[0]) == one
            return None, Bound(Kind.SEPARATE) if is_sigmoid else None
    return None, None


def _is_sum_of(total: Tensor, x: Tensor) -> bool:
    """A graph shows what was summed, and in eager code the values do."""
    if isinstance(node := total.data, Node):
        while node.operation != "sum":
            node = node.inputs[1 if node.operation == "where" else 0]
        return node.inputs[0] is x.data
    lengths = (1,) * (x.ndim - total.ndim) + total.shape
    if len(lengths) != x.ndim or any(n not in (1, x.shape[at]) for at, n in enumerate(lengths)):
        return False
    axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    with np.errstate(all="ignore"):
        sums, totals = np.asarray(x.data).sum(axes, keepdims=True), np.asarray(total.data)
        is_close = (sums == totals) | (abs(sums - totals) < 1e-4 * abs(totals))
        return bool((is_close | (sums == 0)).all())


def _follow_formula(
    primitive: Primitive, result: Tensor, *inputs: Tensor, **_: Any
) -> Tensor | None:
    if isinstance(result.data, Node):
        return None
    step, bound = _formula(primitive.name, inputs, [_STEP.of(x) for x in inputs])
    if bound:
        set_bound(result, bound)
    return step


def _mark_sum(primitive: Primitive, result: Tensor, x: Tensor, **_: Any) -> None:
    if not isinstance(result.data, Node):
        _STEP.attach(result, _SUM)


_STEP = Companion(
    "step of a formula",
    dict.fromkeys(["exp", "sum", "reshape", "where", "add", "divide"], _follow_formula),
    starts_at="exp",
)
Companion("second start of a formula", {"sum": _mark_sum}, starts_at="sum")


def _loop_result(result: Node, outside: Mapping[Node, Bound]) -> Bound | None:
    """State that starts as probabilities or zeros is taken to stay so, until a step disagrees."""
    loop = result.inputs[0]
    body: Graph = loop.attributes["body"]
    given = {}
    for inner, outer in zip(body.inputs, loop.inputs, strict=True):
        if outer in outside:
            given[inner] = outside[outer]
        elif inner in body.updates and _number(Tensor(outer)) == Bound(Kind.NUMBER, 0):
            given[inner] = Bound(Kind.SEPARATE)
    while True:
        inside = _read_graph(body, given)
        lost = [x for x in given if not _is_probability(inside.get(body.updates.get(x, x)))]
        if not lost:
            return inside.get([*body.inputs, *body.outputs][result.attributes["index"]])
        given = {node: bound for node, bound in given.items() if node not in lost}
