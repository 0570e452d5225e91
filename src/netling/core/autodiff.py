"""Backpropagation, or reverse-mode automatic differentiation: the chain rule, backwards.

Each tensor remembers its inputs and a gradient rule for each, in `origin`. The rules are written in
tensor operations, so the same walk computes gradients when code runs eagerly and records them when
it is traced.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, cast

from netling.core.creation import as_tensor, of_one_type, ones_like, zeros, zeros_like
from netling.core.dtypes import FLOAT32
from netling.core.graph import GradientRule
from netling.core.mode import mode, no_grad
from netling.core.shapes import broadcast_to
from netling.core.tensor import Operand, Origin, Tensor
from netling.errors import InputError


class VariableValue(Tensor):
    """A variable's value at one moment. Its gradient is added to the variable's `.grad`."""

    __slots__ = ("accumulate_gradient",)
    accumulate_gradient: Callable[[Tensor], None]


class MultiOutput(Tensor):
    """Stands for an operation with several results, such as `scan`. It has no value of its own."""

    __slots__ = ()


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
    with no_grad():
        start = ones_like(result) if gradient is None else as_tensor(gradient, result.dtype)
        start = broadcast_to(start, result.shape).astype(result.dtype).detach()
        received = propagate([(result, start)], lambda tensor: isinstance(tensor, VariableValue))
        for value, total in received.items():  # only now, so a rule that raises changes nothing
            cast(VariableValue, value).accumulate_gradient(total)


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
            if tensor.origin is not None and not is_leaf(tensor):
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
            input_gradients[:] = rule([received.pop(n, None) for n in range(len(results))])
        gradient = input_gradients[position]
        return zeros_like(inputs[position]) if gradient is None else gradient

    multi_output = MultiOutput(zeros(()).data)
    multi_output.requires_grad = True
    multi_output.origin = Origin([partial(distribute, n) for n in range(len(inputs))], inputs, {})
    for position, result in enumerate(results):
        if result.dtype.kind == "f":
            result.requires_grad = True
            result.origin = Origin([partial(collect, position)], [multi_output], {})


def _unbroadcast(gradient: Tensor, source: Tensor) -> Tensor:
    """Undo broadcasting: an element that was used many times gets the sum of its gradients."""
    if gradient.shape != source.shape:
        padded = (1,) * (gradient.ndim - source.ndim) + source.shape
        repeated = [axis for axis, length in enumerate(padded) if length == 1]
        gradient = gradient.sum(repeated, keepdims=True).reshape(source.shape)
    return gradient if gradient.dtype == source.dtype else gradient.astype(source.dtype)


def with_gradient(rule: GradientRule) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Give a function of one tensor a custom gradient, which may be faster or more stable.

    `rule(gradient, result, x, *settings)` returns the gradient of `x`.
    """

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @wraps(function)
        def differentiable(x: Operand, *settings: Any, **named: Any) -> Tensor:
            x = of_one_type([x], FLOAT32)[0].read()
            result = function(x.detach(), *settings, **named).detach()
            if x.requires_grad and mode.recording:
                result.requires_grad = True
                result.origin = Origin([lambda *known: rule(*known, *settings, **named)], [x], {})
            return result

        return differentiable

    return decorate
