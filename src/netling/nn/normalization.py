"""Layers that bring values to a mean of 0 and a variance of 1."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array, Shape
from netling.core.maths import maximum, sqrt, square, where
from netling.core.mode import is_training, no_grad
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, number
from netling.nn import masking
from netling.nn.layer import Layer
from netling.nn.pytorch_layout import PyTorchLayout, Source

_SCALE_AND_SHIFT = {"gamma": Source("weight"), "beta": Source("bias")}
_AVERAGES = {"moving_mean": Source("running_mean"), "moving_variance": Source("running_var")}


def _standardized(
    x: Tensor, mean_of: Callable[[Tensor], Tensor], epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` standardized, and the mean and variance that it had."""
    mean = mean_of(x)
    centred = x - mean
    variance = mean_of(square(centred))
    return centred * (1 / sqrt(variance + epsilon)), mean, variance


class LayerNormalization(Layer):
    """Standardizes each row by itself, then scales and shifts it by learnt amounts."""

    pytorch_layout = PyTorchLayout(_SCALE_AND_SHIFT, ("gamma", 0))

    def __init__(self, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(**options)
        self.epsilon = number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones")
        self.beta = self.add_weight(input_shape[-1:], "zeros")

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, len(self.gamma))
        x, *_ = _standardized(x, lambda each: each.mean(-1, keepdims=True), self.epsilon)
        return x * self.gamma + self.beta


class BatchNormalization(Layer):
    """Standardizes each column over the batch, then scales and shifts it by learnt amounts.

    Outside training, when frozen, and for a batch of one row, it uses the moving averages of
    training's means and variances, of which each step keeps the share `momentum`.
    """

    pytorch_layout = PyTorchLayout(_SCALE_AND_SHIFT | _AVERAGES, ("moving_mean", 0))

    def __init__(self, momentum: float = 0.9, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(**options)
        self.momentum = number("momentum", momentum, below=1)
        self.epsilon = number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones")
        self.beta = self.add_weight(input_shape[-1:], "zeros")
        self.moving_mean = self.add_weight(input_shape[-1:], "zeros", trainable=False)
        self.moving_variance = self.add_weight(input_shape[-1:], "ones", trainable=False)

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, len(self.gamma))
        count = x.size // len(self.gamma)
        if count < 2 or not self.trainable or not is_training():
            scale = self.gamma / sqrt(self.moving_variance + self.epsilon)
            return (x - self.moving_mean) * scale + self.beta
        mask, axes = x.mask, range(x.ndim - 1)
        real = count if mask is None else maximum(mask.astype(FLOAT32).mean() * count, 1)
        x, mean, variance = _standardized(
            x, lambda each: masking.filled(each, mask).sum(axes, keepdims=True) / real, self.epsilon
        )
        with no_grad():
            unbiased = variance.flatten() * (real / maximum(real - 1, 1))
            self.moving_mean += (1 - self.momentum) * (mean.flatten() - self.moving_mean)
            self.moving_variance += (1 - self.momentum) * (unbiased - self.moving_variance)
        return x * self.gamma + self.beta


class _Reached(Exception):
    """Carries a layer's input out of a forward pass, whose rest is not needed."""


class Normalization(Layer):
    """Standardizes each column by a mean and variance that are stored in the model.

    They come from `adapt`, or else from the training rows of the first `fit`. A column that was
    constant there always gives 0, since nothing was learnt about it.
    """

    _listening = False

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False)
        self.variance = self.add_weight(input_shape[-1:], "ones", trainable=False)

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, len(self.mean))
        if self._listening:
            raise _Reached(x)
        return (x - self.mean) * where(self.variance > 0, 1 / sqrt(self.variance), 0)

    @property
    def is_adapted(self) -> bool:
        return self.built and bool(self.mean.numpy().any() or (self.variance.numpy() != 1).any())

    def adapt(self, x: Operand) -> None:
        """Store the mean and variance of each column of `x`."""
        data = as_tensor(x)
        self.adapt_within(self, [data.reshape(-1, 1) if data.ndim < 2 else data])

    def adapt_within(self, model: Callable[[Tensor], object], batches: Iterable[Tensor]) -> None:
        """Adapt to what reaches this layer when `model` runs on the batches."""
        count, origin = 0, None
        total = squares = np.zeros(())
        for batch in batches:
            rows = self._input_for(model, batch)
            if rows is None:
                return
            if len(rows):
                origin = rows[0].copy() if origin is None else origin  # keeps the sums small
                rows -= origin
                count += len(rows)
                total, squares = total + rows.sum(0), squares + np.einsum("ij,ij->j", rows, rows)
        variance = squares / max(count, 1) - (total / max(count, 1)) ** 2
        if origin is None or not (variance < np.finfo(np.float32).max).all():
            raise InputError(
                "Normalization needs at least one row, with no NaN, infinity or value beyond 1e19."
            )
        self.mean.assign(origin + total / count)
        self.variance.assign(variance)

    def _input_for(self, model: Callable[[Tensor], object], batch: Tensor) -> Array | None:
        self._listening = True
        try:
            with no_grad():
                model(batch)
        except _Reached as reached:
            x: Tensor = reached.args[0]
            values = np.asarray(x.data).astype(FLOAT64)
            return (values if x.mask is None else values[x.mask.numpy()]).reshape(-1, x.shape[-1])
        finally:
            del self._listening
        return None
