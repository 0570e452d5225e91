"""The record that defines an operation for every backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from netling.core.dtypes import DType, Shape

GradientRule = Callable[..., Any]  # takes and returns tensors

PRIMITIVES: dict[str, "Primitive"] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that is not written in terms of others.

    `describe(*inputs, **attributes)` gives the shape and type of the result, or raises.
    `evaluate(*arrays, **attributes)` computes it with NumPy.
    `gradients[i](gradient, result, *inputs, **attributes)` passes a gradient on to input `i`,
    in tensor operations. It is None for an input that has no gradient.
    """

    name: str
    describe: Callable[..., tuple[Shape, DType]]
    evaluate: Callable[..., Any]
    gradients: tuple[GradientRule | None, ...] = ()
    kind: str = "other"  # "elementwise", "view", "reduction" or "other"

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self
