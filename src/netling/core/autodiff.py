"""Backpropagation, or reverse-mode automatic differentiation: the chain rule, backwards.

Each tensor remembers its inputs and a gradient rule for each, in `origin`. The rules are written in
tensor operations, so the same walk computes gradients when code runs eagerly and records them when
it is traced.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, cast
from weakref import WeakMethod

import numpy as np

from netling.core.creation import as_tensor, ones_like, zeros
from netling.core.dtypes import FLOAT32
from netling.core.graph import PRIMITIVES, GradientRule
from netling.core.mode import keeps_history, mode, switched
from netling.core.shapes import broadcast_to, reshape
from netling.core.tensor import Operand, Origin, Tensor, apply, remember
from netling.core.untracked import DeadEnd
from netling.errors import InputError
from netling.provenance import is_built_in

# Tensors in reverse topological order, each before its inputs, and with those inputs.
History = dict[Tensor, Sequence[Tensor]]
JointRule = Callable[[dict[int, Tensor], Set[Tensor]], Iterable[tuple[Tensor, Tensor]]]
Result = TypeVar("Result")

CONSTANT = Origin((), (), {})  # of a tensor that once needed a gradient, and now has no history
_NO_VALUE = zeros(()).data

_NO_VARIABLE = (
    "requires_grad was set on a plain tensor, which keeps no gradient. Make it with "
    "nl.tensor(x, requires_grad=True) instead."
)
_NOT_THROUGH_SETTINGS = (
    "The loss depends on the gradient of a tensor that a function under @nl.with_gradient uses "
    "besides its first argument, and that has no second derivative. Use it outside the function."
)


class VariableValue(Tensor):
    """A variable's value at one moment. Its gradient is added to the variable's `.grad`."""

    __slots__ = ("accumulate_gradient",)
    # Weak, as the variable leads back here, and a cycle would keep whole graphs in memory.
    accumulate_gradient: WeakMethod[Callable[[Tensor, "BackwardPass", Tensor], None]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.data,)


class MultiOutput(Tensor):
    """Stands for an operation with several results, such as `scan`. It has no value of its own.

    The results all lead back to it, so the walk has the gradient of every one when it gets here.
    `rule` takes those by their positions, and the tensors that need a gradient. It returns pairs of
    an input and its gradient.
    """

    __slots__ = ("rule",)

    def __init__(self, inputs: Sequence[Tensor], rule: JointRule) -> None:
        super().__init__(_NO_VALUE, copy=False)
        self.rule = rule
        self.requires_grad = mode.recording and any(each.requires_grad for each in inputs)
        self.origin = Origin((), inputs, {})

    def result(self, position: int, value: Tensor) -> Tensor:
        """The value as the result at a position."""
        result = Tensor(value.data, copy=False)
        remember(result, (), [self], {"position": position})
        return result


class BackwardPass:
    """One call of `backward`. It can be replayed while recording, for a second derivative."""

    def __init__(self, result: Tensor, start: Tensor) -> None:
        self._seeds = [(result, start)]
        self._trace = mode.trace
        self._replayed: dict[Tensor, Tensor] = {}
        self.is_released = False
        self.unchanged = 0  # how many of the variables that it reached still have the same value
        self.on_release: list[Callable[[], None]] = []

    def gradients(self) -> dict[Tensor, Tensor]:
        """The gradient of each variable's value that the result depends on."""
        history = history_of([result for result, _ in self._seeds], attrgetter("requires_grad"))
        history = {tensor: inputs for tensor, inputs in history.items() if tensor.requires_grad}
        values = {tensor for tensor in history if isinstance(tensor, VariableValue)}
        return propagate(self._seeds, history, values)

    def deliver(self) -> None:
        """Add those to each `.grad`. All come first, so a rule that raises changes nothing."""
        for value, total in self.gradients().items():
            if accumulate := cast(VariableValue, value).accumulate_gradient():
                accumulate(total, self, value)

    def replay(self) -> dict[Tensor, Tensor]:
        """The same gradients, each with a history."""
        if not self._replayed:
            with switched("recording", True), switched("trace", self._trace):
                self._replayed = self.gradients()
        return self._replayed

    def release(self) -> None:
        """Let go of the graph."""
        self._seeds, self._replayed, self._trace = [], {}, None
        self.is_released = True
        while self.on_release:
            self.on_release.pop()()


def _without_history(function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
    """Call it as under `no_grad`, but so that nothing is remembered even in a trace."""
    before = mode.recording, mode.history
    mode.recording = mode.history = False
    try:
        return function(*arguments, **named)
    finally:
        mode.recording, mode.history = before


def backward(result: Tensor, gradient: Operand | None = None) -> None:
    """Add to each variable's `.grad` the gradient of `result`, whose own is `gradient` or 1."""
    result = result.read()
    if not result.requires_grad:
        raise InputError(
            "backward() found nothing to differentiate: this tensor does not depend on a "
            "trainable variable. Was it computed under no_grad(), or are all layers frozen? For "
            "the gradient of an input, make it with nl.tensor(x, requires_grad=True)."
        )
    if gradient is None and result.size != 1:
        raise InputError(
            f"backward() needs a single number, but the tensor has shape {result.shape}. "
            "Call .mean() or .sum() on it first."
        )
    start = ones_like(result) if gradient is None else as_tensor(gradient, result.dtype)
    backward_pass = BackwardPass(result, broadcast_to(start, result.shape).astype(result.dtype))
    _without_history(backward_pass.deliver)


def history_of(results: Sequence[Tensor], is_followed: Callable[[Tensor], bool]) -> History:
    """The results and what they were computed from, back to the tensors that are not followed."""
    history: History = {}
    finished: list[Tensor] = []
    stack = [(result, False) for result in results]
    while stack:
        tensor, is_finished = stack.pop()
        if is_finished:
            finished.append(tensor)
        elif tensor not in history:
            history[tensor] = _inputs_of(tensor) if is_followed(tensor) else ()
            stack.append((tensor, True))
            for each in history[tensor]:
                stack.append((each, False))
    return {tensor: history[tensor] for tensor in reversed(finished)}


def _inputs_of(tensor: Tensor) -> Sequence[Tensor]:
    """The result of a `no_grad` block that has ended is a constant, and so has none."""
    origin = tensor.origin
    if origin is None or (origin.blocks and origin.blocks[-1] not in mode.blocks):
        return ()
    return origin.inputs


def leading_to(targets: Set[Tensor], history: History) -> History:
    """The part of a history that depends on the targets, or may, as a dead end does."""
    found = set(targets)
    for tensor, inputs in reversed(history.items()):
        if isinstance(tensor, DeadEnd) or not found.isdisjoint(inputs):
            found.add(tensor)
    return {tensor: inputs for tensor, inputs in history.items() if tensor in found}


def propagate(
    seeds: Sequence[tuple[Tensor, Tensor]], history: History, targets: Set[Tensor]
) -> dict[Tensor, Tensor]:
    """Pass gradients back from `(tensor, gradient)` pairs, and return those of the targets."""
    gradients: dict[Tensor, Tensor] = {}
    received: dict[Tensor, dict[int, Tensor]] = defaultdict(dict)  # by each `MultiOutput`

    def add(source: Tensor, term: Tensor) -> None:
        if source in history:
            _add_to(gradients, source, _unbroadcast(term, source))

    for tensor, seed in seeds:
        add(tensor, seed)
    for tensor, inputs in history.items():
        if isinstance(tensor, MultiOutput) and tensor in received:
            for source, term in tensor.rule(received.pop(tensor), history.keys()):
                add(source, term)
        if tensor not in gradients:
            continue
        gradient = gradients[tensor] if tensor in targets else gradients.pop(tensor)
        if history.keys().isdisjoint(inputs):
            if tensor not in targets and tensor.origin is not CONSTANT:
                raise InputError(tensor.advice if isinstance(tensor, DeadEnd) else _NO_VARIABLE)
            continue
        origin = cast(Origin, tensor.origin)
        for position, source in enumerate(inputs):
            if isinstance(source, MultiOutput):
                _add_to(received[source], origin.attributes["position"], gradient)
            elif source in history and (rule := origin.rules[position]):
                add(source, rule(gradient, tensor, *inputs, **origin.attributes))
    return gradients


def _add_to(sums: dict[Any, Tensor], key: Any, term: Tensor) -> None:
    sums[key] = sums[key] + term if key in sums else term


def _unbroadcast(gradient: Tensor, source: Tensor) -> Tensor:
    """Undo broadcasting: an element that was used many times gets the sum of its gradients."""
    shape, dtype = source.data.shape, source.data.dtype
    if gradient.data.shape != shape:
        padded = (1,) * (gradient.ndim - len(shape)) + shape
        repeated = tuple(axis for axis, n in enumerate(gradient.shape) if n != padded[axis])
        total = apply(PRIMITIVES["sum"], gradient, axes=repeated) if repeated else gradient
        gradient = reshape(total, shape)
    return gradient if gradient.data.dtype == dtype else gradient.astype(dtype)


def with_gradient(rule: GradientRule) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Give a function of one tensor a custom gradient, which may be faster or more stable.

    `rule(gradient, result, x, *settings)` returns the gradient of `x`.
    """

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        is_own = is_built_in(function)

        @wraps(function)
        def differentiable(x: Operand, *settings: Any, **named: Any) -> Tensor:
            x = as_tensor(x)
            x = x.read() if x.data.dtype.kind == "f" else x.astype(FLOAT32)
            given = (*settings, *named.values())
            # netling's own activations use no other tensors, so their steps need no history.
            if is_own and not (given and any(isinstance(each, Tensor) for each in given)):
                computed = _without_history(function, x.detach(), *settings, **named).read()
            else:
                computed = function(x.detach(), *settings, **named).read()
            result = computed.detach()
            if keeps_history():
                if given:
                    settings = tuple(map(_as_of_now, settings))
                    named = {name: _as_of_now(each) for name, each in named.items()}
                rules = (lambda g, y, x, _: rule(g, y, x, *settings, **named), _to_other_tensors)
                remember(result, rules, [x, computed], {})
            return result

        return differentiable

    return decorate


def _to_other_tensors(gradient: Tensor, *_: Tensor) -> Tensor:
    """A function with a custom gradient may use trainable variables besides its first argument."""
    return DeadEnd(gradient.data, _NOT_THROUGH_SETTINGS) if keeps_history() else gradient


def _as_of_now(setting: Any) -> Any:
    """A rule runs later, when an array or a variable may hold other numbers."""
    if isinstance(setting, np.ndarray | list):
        return setting.copy()
    return setting.read() if isinstance(setting, Tensor) else setting
