"""Backpropagation, or reverse-mode automatic differentiation: the chain rule, backwards.

Each tensor remembers its inputs and a gradient rule for each, in `origin`. The rules are written in
tensor operations, so the same walk computes gradients when code runs eagerly and records them when
it is traced.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, cast
from weakref import WeakMethod

import numpy as np

from netling.core.creation import as_tensor, ones_like, zeros, zeros_like
from netling.core.dtypes import FLOAT32
from netling.core.graph import PRIMITIVES, GradientRule
from netling.core.mode import mode, no_grad, switched
from netling.core.shapes import broadcast_to, reshape
from netling.core.tensor import Operand, Origin, Tensor, apply
from netling.core.untracked import DeadEnd
from netling.errors import InputError

_ZERO = zeros(())
_NOT_THROUGH_SCAN = (
    "The loss depends on a .grad that came through a recurrent layer or nl.scan, which have no "
    "second derivative in compiled code. Remove @nl.jit, or pass run_eagerly=True to compile(). If "
    "the gradient is meant as a constant, write .grad.detach()."
)
_NOT_THROUGH_SETTINGS = (
    "The loss depends on the .grad of a variable that a function under @nl.with_gradient uses "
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
    """Stands for an operation with several results, such as `scan`. It has no value of its own."""

    __slots__ = ()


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
        return propagate(self._seeds, lambda tensor: isinstance(tensor, VariableValue))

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
    with no_grad():
        received = backward_pass.gradients()
        for value, total in received.items():  # only now, so a rule that raises changes nothing
            if accumulate := cast(VariableValue, value).accumulate_gradient():
                accumulate(total, backward_pass, value)


def propagate(
    seeds: Sequence[tuple[Tensor, Tensor]], is_leaf: Callable[[Tensor], bool]
) -> dict[Tensor, Tensor]:
    """Pass gradients back from `(tensor, gradient)` pairs. Returns the gradients of the leaves."""
    gradients: dict[Tensor, Tensor] = {}

    def add(source: Tensor, term: Tensor) -> None:
        gradients[source] = gradients[source] + term if source in gradients else term

    for tensor, seed in seeds:
        if tensor.requires_grad:
            add(tensor, seed)
    for tensor in backward_order(list(gradients), is_leaf):
        if tensor not in gradients or is_leaf(tensor):
            continue
        if isinstance(tensor, DeadEnd):
            raise InputError(tensor.advice)
        if tensor.origin is None:
            raise InputError(
                "requires_grad was set on a plain tensor, which keeps no gradient. Make it "
                "with nl.tensor(x, requires_grad=True) instead."
            )
        gradient, (rules, inputs, attributes) = gradients.pop(tensor), tensor.origin
        for position, source in enumerate(inputs):
            if source.requires_grad and (rule := rules[position]):
                add(source, _unbroadcast(rule(gradient, tensor, *inputs, **attributes), source))
    return gradients


def backward_order(results: Sequence[Tensor], is_leaf: Callable[[Tensor], bool]) -> list[Tensor]:
    """All that the results depend on, in reverse topological order: results before inputs."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(result, False) for result in results]
    while stack:
        tensor, finished = stack.pop()
        if finished:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            if not is_leaf(tensor) and tensor.origin is not None:
                stack += [(each, False) for each in tensor.origin.inputs if each.requires_grad]
    return order[::-1]


def connect_outputs(
    results: Sequence[Tensor],
    inputs: Sequence[Tensor],
    rule: Callable[[list[Tensor | None]], list[Tensor | None]],
) -> None:
    """Give the results of one operation a joint rule, from their gradients to the inputs'.

    The results all lead back to one `MultiOutput`, which leads back to the inputs. So the walk has
    collected the gradient of every result by the time that `rule` is called.
    """
    wanted = [position for position, each in enumerate(inputs) if each.requires_grad]
    if not wanted or not mode.recording:
        return
    received: dict[int, Tensor] = {}
    input_gradients: list[Tensor | None] = []

    def collect(position: int, gradient: Tensor, *_: Tensor) -> Tensor:
        received[position] = gradient
        return zeros(())

    def distribute(position: int, *_: Tensor) -> Tensor:
        if position == wanted[0]:
            with no_grad():
                input_gradients[:] = rule([received.pop(n, None) for n in range(len(results))])
        gradient = input_gradients[position]
        if gradient is None:
            return zeros_like(inputs[position])
        return DeadEnd(gradient.data, _NOT_THROUGH_SCAN) if mode.recording else gradient

    multi_output = MultiOutput(zeros(()).data)
    multi_output.requires_grad = True
    multi_output.origin = Origin([partial(distribute, n) for n in range(len(inputs))], inputs, {})
    for position, result in enumerate(results):
        if result.dtype.kind == "f":
            result.requires_grad = True
            result.origin = Origin([partial(collect, position)], [multi_output], {})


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
        @wraps(function)
        def differentiable(x: Operand, *settings: Any, **named: Any) -> Tensor:
            x = as_tensor(x)
            x = x.read() if x.dtype.kind == "f" else x.astype(FLOAT32)
            computed = function(x.detach(), *settings, **named).read()
            result = computed.detach()
            if (x.requires_grad or computed.requires_grad) and mode.recording:
                settings = tuple(map(_as_of_now, settings))
                named = {name: _as_of_now(each) for name, each in named.items()}
                rules = (
                    lambda g, y, x, _: rule(g, y, x, *settings, **named),
                    # The function may use trainable variables besides `x`.
                    lambda g, *_: DeadEnd(g.data, _NOT_THROUGH_SETTINGS) if mode.recording else g,
                )
                result.requires_grad = True
                result.origin = Origin(
                    rules, [x, computed if computed.requires_grad else _ZERO], {}
                )
            return result

        return differentiable

    return decorate


def _as_of_now(setting: Any) -> Any:
    """A rule runs later, when an array or a variable may hold other numbers."""
    if isinstance(setting, np.ndarray | list):
        return setting.copy()
    return setting.read() if isinstance(setting, Tensor) else setting
