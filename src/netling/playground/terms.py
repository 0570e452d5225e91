"""Input features as a layer, so that a saved model takes plain points."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netling.core.maths import sin
from netling.core.shapes import stack
from netling.core.tensor import Tensor
from netling.errors import choose
from netling.nn.layer import Layer
from netling.serialization.configuration import serializable


class Term(NamedTuple):
    label: str
    compute: Callable[[Tensor, Tensor], Tensor]


TERMS = {
    "x1": Term("x₁", lambda x1, x2: x1),
    "x2": Term("x₂", lambda x1, x2: x2),
    "x1_squared": Term("x₁²", lambda x1, x2: x1 * x1),
    "x2_squared": Term("x₂²", lambda x1, x2: x2 * x2),
    "product": Term("x₁x₂", lambda x1, x2: x1 * x2),
    "sin_x1": Term("sin πx₁", lambda x1, x2: sin(math.pi * x1)),
    "sin_x2": Term("sin πx₂", lambda x1, x2: sin(math.pi * x2)),
}


@serializable
class Terms(Layer):
    """From points (x1, x2) to one column for each of the named `TERMS`."""

    def __init__(self, names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self.names = tuple(names)
        self._terms = [choose("term", name, TERMS) for name in names]

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, 2)
        return stack([term.compute(x[:, 0], x[:, 1]) for term in self._terms], 1)
