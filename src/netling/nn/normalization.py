"""Layers that bring values to a mean of 0 and a variance of 1."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from netling.core.creation import zeros
from netling.core.dtypes import FLOAT32, FLOAT64, INT32, Array, DType, Shape, as_array
from netling.core.graph import PRIMITIVES, Node
from netling.core.maths import maximum, minimum, sqrt, square, where
from netling.core.mode import is_training, mode, no_grad, switched
from netling.core.pytree import Tree, map_leaves
from netling.core.tensor import Operand, Tensor, apply
from netling.core.variable import Variable
from netling.errors import InputError, number
from netling.nn import masking
from netling.nn.layer import Layer
from netling.nn.moving_averages import AveragingWeight, track
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource

_FLOAT64_NOISE = 1e-15  # relative differences that are only rounding errors
_SCALE_AND_SHIFT = {"gamma": PyTorchSource("weight"), "beta": PyTorchSource("bias")}
_AVERAGES = {
    "moving_mean": PyTorchSource("running_mean"),
    "moving_variance": PyTorchSource("running_var"),
}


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
    training's means and variances, of which each step keeps the share `momentum`. A call
    counts for those once a step learns from it, or at once if it says `training=True`.
    """

    pytorch_layout = PyTorchLayout(_SCALE_AND_SHIFT | _AVERAGES, ("moving_mean", 0))

    def __init__(self, momentum: float = 0.9, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(**options)
        self.momentum = number("momentum", momentum, below=1)
        self.epsilon = number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self.gamma = AveragingWeight(self.add_weight(input_shape[-1:], "ones"))
        self.beta = AveragingWeight(self.add_weight(input_shape[-1:], "zeros"))
        self.moving_mean = self.add_weight(input_shape[-1:], "zeros", trainable=False)
        self.moving_variance = self.add_weight(input_shape[-1:], "ones", trainable=False)

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, len(self.gamma))
        count = x.size // len(self.gamma)
        if count < 2 or not self.trainable or not is_training():
            scale = self.gamma / sqrt(self.moving_variance + self.epsilon)
            return (x - self.moving_mean) * scale + self.beta
        axes = tuple(range(x.ndim - 1))
        real = masking.count_real(x, axes)
        x, mean, variance = _standardized(
            x, lambda each: each.sum(axes, keepdims=True) / real, self.epsilon
        )
        with no_grad():
            unbiased = (variance * (real / maximum(real - 1, 1))).flatten()
            statistics = mean.flatten().detach(), unbiased
        averages = self.moving_mean, self.moving_variance
        gamma, beta = track((self.gamma, self.beta), averages, statistics, self.momentum)
        return x * gamma + beta


class _Reached(Exception):
    """Carries a layer's input out of a forward pass, whose rest is not needed."""


class Normalization(Layer):
    """Standardizes each column by a mean and variance that are stored in the model.

    They come from `adapt`, or else from the training rows of the first `fit`. A column that was
    constant there always gives 0, since nothing was learnt about it.

    float32 cannot tell apart values that are far from zero and close to each other, as timestamps
    are. If it is adapted to such values in float64 or as integers, the layer gets a third weight,
    `mean_remainder`, and subtracts the mean from its inputs as they were before rounding.
    """

    mean_remainder: Variable | None = None  # what rounding `mean` to float32 lost

    def build(self, input_shape: Shape) -> None:
        columns = input_shape[-1:] if len(input_shape) > 1 else (1,)
        self.mean = self.add_weight(columns, "zeros", trainable=False)
        self.variance = self.add_weight(columns, "ones", trainable=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 1 or len(self.mean) != 1:  # one column needs no axis of its own
            self.check_features(x, len(self.mean))
        if mode.adapting is self:
            raise _Reached(x)
        return self._centred(x) * where(self.variance > 0, 1 / sqrt(self.variance), 0)

    def _centred(self, x: Tensor) -> Tensor:
        rounded = x.astype(FLOAT32)
        if self.mean_remainder is None:
            return rounded - self.mean
        if isinstance(rounded.data, Node):
            lost = _lost_in_rounding(rounded.data)
        else:
            lost = (x.astype(FLOAT64) - rounded).astype(FLOAT32).detach()
        return (rounded - self.mean) + (lost - self.mean_remainder)

    def _set_mean_remainder(self, value: Operand | None) -> None:
        self.mean_remainder = None if value is None else Variable(value, trainable=False)
        self._keeps_float64 = value is not None

    @property
    def is_adapted(self) -> bool:
        return self.built and bool(self.mean.numpy().any() or (self.variance.numpy() != 1).any())

    def adapt(self, x: Operand) -> None:
        """Store the mean and variance of each column of `x`."""
        data = x if isinstance(x, Tensor) else Tensor(as_array(x, FLOAT64))
        adapt_within(self, self, lambda: [data.reshape(-1, 1) if data.ndim < 2 else data])


def adapt_within(model: Layer, layer: Normalization, batches: Callable[[], Iterable[Tree]]) -> None:
    """Adapt the layer to what reaches it when the model runs on the batches of tensors."""
    types: set[DType] = set()

    def rounded(x: Tensor) -> Tensor:
        types.add(x.dtype)
        return x.astype(FLOAT32) if x.dtype == FLOAT64 else x

    inputs = _inputs_of(layer, model, (map_leaves(rounded, batch) for batch in batches()))
    statistics = _statistics(x.astype(FLOAT32) for x in inputs)
    if statistics is None:  # the model does not call the layer
        return
    mean, variance = statistics
    remainder = None
    if types != {FLOAT32} and _is_too_fine(mean, variance).any():  # again, without rounding
        exact_mean, exact_variance = _statistics(_inputs_of(layer, model, batches())) or statistics
        is_constant = exact_variance <= (_FLOAT64_NOISE * exact_mean) ** 2
        if (_is_too_fine(exact_mean, exact_variance) & ~is_constant).any():
            mean, variance = exact_mean, np.where(is_constant, 0, exact_variance)
            remainder = mean - mean.astype(FLOAT32)
    layer.mean.assign(mean)
    layer.variance.assign(variance)
    layer._set_mean_remainder(remainder)


def _is_too_fine(mean: Array, variance: Array) -> Array:
    """For each column, whether float32 has fewer than some 200 values in a standard deviation."""
    return np.asarray(variance < (mean / 2**16) ** 2)


def _inputs_of(layer: Normalization, model: Layer, batches: Iterable[Tree]) -> Iterator[Tensor]:
    """The real rows that reach the layer from each batch, for as long as the model calls it."""
    for batch in batches:
        try:
            with no_grad(), switched("adapting", layer):
                model(batch)
            return
        except _Reached as reached:
            x: Tensor = reached.args[0]
        mask = masking.mask_of(x)
        yield x.reshape(-1, len(layer.mean)) if mask is None else x[mask]


def _statistics(batches: Iterable[Tensor]) -> tuple[Array, Array] | None:
    """The mean and variance of each column, or None if there are no batches."""
    count, origin, is_empty = 0, None, True
    total = squares = np.zeros(())
    for batch in batches:
        is_empty = False
        rows = np.asarray(batch.data).astype(FLOAT64).reshape(-1, batch.shape[-1])
        if len(rows):
            origin = rows[0].copy() if origin is None else origin  # keeps the sums small
            rows -= origin
            count += len(rows)
            total = total + rows.sum(0)
            squares = squares + np.einsum("ij,ij->j", rows, rows)
    if is_empty:
        return None
    variance = squares / max(count, 1) - (total / max(count, 1)) ** 2
    if origin is None or not (variance < np.finfo(np.float32).max).all():
        raise InputError(
            "Normalization needs at least one row, with no NaN, infinity or value beyond 1e19."
        )
    return origin + total / count, variance


def _lost_in_rounding(node: Node) -> Tensor:
    """What a traced float32 value lacks of the sum or the integer from which it was rounded."""
    primitive, inputs = PRIMITIVES.get(node.operation), [Tensor(each) for each in node.inputs]
    if node.operation == "add":  # as `fit` and `predict` pass float64: a large and a small part
        return (inputs[0] - Tensor(node)) + inputs[1]
    if node.operation == "cast" and inputs[0].dtype == INT32:
        near = minimum(Tensor(node), 2.0**31 - 128)  # the largest float32 that int32 can hold
        return (near - Tensor(node)) + (inputs[0] - near.astype(INT32))
    if primitive and (primitive.kind == "view" or node.operation == "concatenate"):
        return apply(primitive, *map(_lost_in_rounding, node.inputs), **node.attributes)
    return zeros(node.shape)
