"""Backpropagation: one walk from a result back to the variables that it came from.

The rules are written in tensor operations, so the same walk computes gradients when code runs
eagerly and records them when it is traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, cast

from netling.core.creation import as_tensor, of_one_type, ones_like, zeros, zeros_like
from netling.core.dtypes import FLOAT32
from netling.core.mode import mode, no_grad
from netling.core.primitive import GradientRule
from netling.core.shapes import broadcast_to
from netling.core.tensor import Operand, Origin, Tensor
from netling.errors import InputError

Settings = ParamSpec("Settings")


class Reading(Tensor):
    """A variable's value at one moment. The gradient that reaches it goes to `deliver`."""

    __slots__ = ("deliver",)
    deliver: Callable[[Tensor], None]


class Junction(Tensor):
    """Stands between results that were computed together and their inputs. It has no value."""

    __slots__ = ()


def backward(result: Tensor, seed: Operand | None = None) -> None:
    """Apply the chain rule from `result`, whose own gradient is `seed` or 1."""
    if not result.requires_grad:
        raise InputError(
            "backward() found nothing to differentiate: this tensor does not depend on a "
            "trainable variable. Was it computed under no_grad(), or are all layers frozen? For "
            "the gradient of an input, make it with nl.tensor(x, requires_grad=True)."
        )
    if seed is None and result.size != 1:
        raise InputError(
            f"backward() needs a single number, but the tensor has shape {result.shape}. "
            "Call .mean() or .sum() on it first."
        )
    with no_grad():
        start = ones_like(result) if seed is None else as_tensor(seed, result.dtype)
        start = broadcast_to(start, result.shape).astype(result.dtype).detach()
        arrived = propagate([(result, start)], lambda tensor: isinstance(tensor, Reading))
        for reading, gradient in arrived.items():  # only now, so a rule that raises changes nothing
            cast(Reading, reading).deliver(gradient)


def propagate(
    seeds: Sequence[tuple[Tensor, Tensor]], is_end: Callable[[Tensor], bool]
) -> dict[Tensor, Tensor]:
    """Pass gradients back from the tensors that have them. Returns those that reach an end."""
    gradients: dict[Tensor, Tensor] = {}

    def add(source: Tensor, share: Tensor) -> None:
        gradients[source] = gradients[source] + share if source in gradients else share

    for tensor, seed in seeds:
        if tensor.requires_grad:
            add(tensor, seed)
    for tensor in results_first(list(gradients), is_end):
        if tensor not in gradients or is_end(tensor):
            continue
        if tensor.origin is None:
            raise InputError(
                "requires_grad was set on a plain tensor, which keeps no gradient. Make it "
                "with nl.tensor(x, requires_grad=True) instead."
            )
        gradient, (rules, inputs, attributes) = gradients.pop(tensor), tensor.origin
        for position, source in enumerate(inputs):
            if source.requires_grad and (rule := rules[position]):
                add(source, _fit(rule(gradient, tensor, *inputs, **attributes), source))
    return gradients


def results_first(results: Sequence[Tensor], is_end: Callable[[Tensor], bool]) -> list[Tensor]:
    """Every tensor that the results depend on, each after all that were computed from it."""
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
            if tensor.origin is not None and not is_end(tensor):
                stack += [(each, False) for each in tensor.origin.inputs if each.requires_grad]
    return order[::-1]


def connect(
    results: Sequence[Tensor],
    inputs: Sequence[Tensor],
    rule: Callable[[list[Tensor | None]], list[Tensor | None]],
) -> None:
    """Give results that were computed together one rule, from their gradients to the inputs'."""
    wanted = [place for place, each in enumerate(inputs) if each.requires_grad]
    if not wanted or not mode.recording:
        return
    arrived: dict[int, Tensor] = {}
    shares: list[Tensor | None] = []

    def collect(place: int, gradient: Tensor, *_: Tensor) -> Tensor:
        arrived[place] = gradient
        return zeros(())

    def hand_out(place: int, *_: Tensor) -> Tensor:
        if place == wanted[0]:
            shares[:] = rule([arrived.pop(number, None) for number in range(len(results))])
        share = shares[place]
        return zeros_like(inputs[place]) if share is None else share

    junction = Junction(zeros(()).data)
    junction.requires_grad = True
    junction.origin = Origin([partial(hand_out, n) for n in range(len(inputs))], inputs, {})
    for place, result in enumerate(results):
        if result.dtype.kind == "f":
            result.requires_grad = True
            result.origin = Origin([partial(collect, place)], [junction], {})


def _fit(gradient: Tensor, source: Tensor) -> Tensor:
    """Undo broadcasting: an element that was used many times gets the sum of its gradients."""
    if gradient.shape != source.shape:
        padded = (1,) * (gradient.ndim - source.ndim) + source.shape
        repeated = [axis for axis, length in enumerate(padded) if length == 1]
        gradient = gradient.sum(repeated, keepdims=True).reshape(source.shape)
    return gradient if gradient.dtype == source.dtype else gradient.astype(source.dtype)


def with_gradient(
    rule: GradientRule,
) -> Callable[
    [Callable[Concatenate[Tensor, Settings], Tensor]],
    Callable[Concatenate[Operand, Settings], Tensor],
]:
    """Give a function of one tensor a gradient that is simpler or steadier than the derived one.

    `rule(gradient, result, x, *settings)` returns the gradient of `x`.
    """

    def decorate(function: Callable[..., Tensor]) -> Any:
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
