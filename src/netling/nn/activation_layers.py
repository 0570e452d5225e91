"""Activations that have settings or weights, as layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

from netling.core.creation import as_shape
from netling.core.dtypes import Shape
from netling.core.maths import clip, where
from netling.core.shapes import as_axes
from netling.core.tensor import Tensor
from netling.errors import InputError, number
from netling.nn import activations, initializers
from netling.nn.layer import Layer


class ReLU(Layer):
    """`x` from `threshold` up to `max_value`, and `negative_slope * (x - threshold)` below."""

    _only_computes = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else number("max_value", max_value)
        self.negative_slope = number("negative_slope", negative_slope)
        self.threshold = number("threshold", threshold)

    def forward(self, x: Tensor) -> Tensor:
        if not self.negative_slope and not self.threshold:
            return clip(activations.relu(x), None, self.max_value)
        below = self.negative_slope * (x - self.threshold)
        return where(x > self.threshold, clip(x, None, self.max_value), below)


class LeakyReLU(Layer):
    """`x` above zero, and `negative_slope * x` below."""

    _only_computes = True

    def __init__(self, negative_slope: float = 0.01, **options: Any) -> None:
        super().__init__(**options)
        self.negative_slope = number("negative_slope", negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        return activations.leaky_relu(x, self.negative_slope)


class PReLU(Layer):
    """A leaky ReLU that learns a slope for each element of a row, but one along `shared_axes`."""

    _only_computes = True
    weight_options: ClassVar = {"alpha": "alpha"}

    def __init__(
        self,
        alpha_initializer: str | initializers.Initializer = "zeros",
        shared_axes: int | Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.alpha_initializer = initializers.get(alpha_initializer)
        self.shared_axes = None if shared_axes is None else as_shape(shared_axes)

    def _shape_of_slopes(self, shape: Shape) -> Shape:
        shared = as_axes(self.shared_axes or (), len(shape))
        return tuple(1 if axis in shared else length for axis, length in enumerate(shape))[1:]

    def build(self, input_shape: Shape) -> None:
        self.alpha = self.add_weight(self._shape_of_slopes(input_shape), self.alpha_initializer)

    def forward(self, x: Tensor) -> Tensor:
        if self._shape_of_slopes(x.shape) != self.alpha.shape:
            raise InputError(
                f"PReLU has slopes of shape {self.alpha.shape}, but got rows of shape "
                f"{x.shape[1:]}. Name the axes whose lengths vary in shared_axes."
            )
        return where(x > 0, x, self.alpha * x)


class ELU(Layer):
    """`x` above zero, and `alpha * (exp(x) - 1)` below."""

    _only_computes = True

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = number("ELU's alpha", alpha)

    def forward(self, x: Tensor) -> Tensor:
        return activations.elu(x, alpha=self.alpha)


class Softmax(Layer):
    """Probabilities that sum to 1 along `axis`."""

    _only_computes = True

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        (axis,) = as_axes(self.axis, x.ndim)
        return activations.softmax(x, axis)
