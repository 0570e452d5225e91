"""Layers that bring values to a mean of 0 and a variance of 1."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from netling.core.autodiff import with_gradient
from netling.core.creation import zeros
from netling.core.dtypes import FLOAT32, FLOAT64, INT32, Array, DType, Shape, as_array
from netling.core.graph import PRIMITIVES, Node
from netling.core.maths import maximum, minimum, sqrt, square, where
from netling.core.mode import is_training, mode, no_grad, switched
from netling.core.pytree import Tree, map_leaves
from netling.core.shapes import as_axes, broadcast_to
from netling.core.tensor import Operand, Tensor, apply
from netling.core.variable import Variable
from netling.errors import InputError, number, whole_number
from netling.nn import initializers, masking
from netling.nn.layer import Layer
from netling.nn.moving_averages import Averaging, AveragingWeight, track
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource
from netling.nn.repeated import compiled_when_repeated

_FLOAT64_NOISE = 1e-15  # relative differences that are only rounding errors
_SCALE_AND_SHIFT = {"gamma": PyTorchSource("weight"), "beta": PyTorchSource("bias")}
_AVERAGES = {
    "moving_mean": PyTorchSource("running_mean"),
    "moving_variance": PyTorchSource("running_var"),
}


_Mean = Callable[[Tensor], Tensor]  # over the axes that a layer standardizes, which it keeps


def _moments(x: Tensor, mean_of: _Mean) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` without it, and the variance."""
    mean = mean_of(x)
    centred = x - mean
    return mean, centred, mean_of(square(centred))


def _centred_and_scale(x: Tensor, mean_of: _Mean, epsilon: float) -> tuple[Tensor, Tensor]:
    _, centred, variance = _moments(x, mean_of)
    return centred, 1 / sqrt(variance + epsilon)


def _z_scores(x: Tensor, mean_of: _Mean, epsilon: float) -> Tensor:
    centred, scale = _centred_and_scale(x, mean_of, epsilon)
    return centred * scale


def _z_scores_gradient(g: Tensor, y: Tensor, x: Tensor, mean_of: _Mean, epsilon: float) -> Tensor:
    """Quicker than the chain rule, as its two sums also serve `gamma`'s and `beta`'s gradients."""
    centred, scale = _centred_and_scale(x, mean_of, epsilon)
    slope = mean_of(g * centred) * scale * scale
    return g * scale - mean_of(g) * scale - centred * (slope * scale)


_unmasked_z_scores = with_gradient(_z_scores_gradient)(_z_scores)


def _standardized(x: Tensor, mean_of: _Mean, epsilon: float) -> Tensor:
    # A gradient's rule never sees a mask, so it would count the padding in.
    return (_z_scores if x.companions else _unmasked_z_scores)(x, mean_of, epsilon)


class _ScaledAndShifted(Layer):
    """Standardizes, then multiplies by `gamma` if `scale` and adds `beta` if `center`.

    Both are learnt, and have the lengths that the input has along `axis`.
    """

    pytorch_layout = PyTorchLayout(_SCALE_AND_SHIFT, ("gamma", 0))
    weight_options: ClassVar = {"gamma": "gamma", "beta": "beta"}

    def __init__(
        self,
        epsilon: float = 1e-5,
        axis: int | Sequence[int] = -1,
        center: bool = True,
        scale: bool = True,
        beta_initializer: str | initializers.Initializer = "zeros",
        gamma_initializer: str | initializers.Initializer = "ones",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.epsilon = number("epsilon", epsilon)
        self.axis, self.center, self.scale = axis, center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)

    def build(self, input_shape: Shape) -> None:
        shape = tuple(input_shape[axis] for axis in sorted(as_axes(self.axis, len(input_shape))))
        self.features = shape
        self.gamma = self.add_weight(shape, self.gamma_initializer) if self.scale else None
        self.beta = self.add_weight(shape, self.beta_initializer) if self.center else None

    def forward(self, x: Tensor) -> Tensor:
        axes = sorted(as_axes(self.axis, x.ndim))
        if axes == [x.ndim - 1]:
            self.check_features(x, self.features[0])
            return self._normalized(x)
        if tuple(x.shape[axis] for axis in axes) != self.features:
            raise InputError(
                f"{type(self).__name__} was built for the lengths {self.features} along axis "
                f"{self.axis}, but got shape {x.shape}."
            )
        order = [axis for axis in range(x.ndim) if axis not in axes] + axes
        return self._normalized(x.transpose(order)).transpose(np.argsort(order).tolist())

    def _normalized(self, x: Tensor) -> Tensor:
        """The result for an input that has the features on its last axes."""
        raise NotImplementedError


def _affine(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta


class LayerNormalization(_ScaledAndShifted):
    """Standardizes each row by itself along `axis`, then scales and shifts it by learnt amounts."""

    _only_computes = True

    @compiled_when_repeated
    def _normalized(self, x: Tensor) -> Tensor:
        axes = range(-len(self.features), 0)
        x = _standardized(x, lambda each: each.mean(axes, keepdims=True), self.epsilon)
        return _affine(x, self.gamma, self.beta)


class GroupNormalization(_ScaledAndShifted):
    """Standardizes each of `groups` groups of an example's channels, over all positions.

    It does not depend on the batch. With `groups=-1`, each channel is a group of its own, which is
    instance normalization.
    """

    _only_computes = True

    def __init__(self, groups: int = 32, epsilon: float = 1e-5, **options: Any) -> None:
        super().__init__(epsilon, **options)
        self.groups = -1 if groups == -1 else whole_number("groups", groups)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if len(input_shape) < 2 or len(self.features) != 1 or self.features[0] % self.groups:
            raise InputError(
                f"GroupNormalization cannot divide axis {self.axis} of shape {input_shape} into "
                f"{self.groups} equal groups. Choose a divisor of the number of channels."
            )

    @compiled_when_repeated
    def _normalized(self, x: Tensor) -> Tensor:
        channels = x.shape[-1]
        groups = channels if self.groups == -1 else self.groups

        def mean_of(each: Tensor) -> Tensor:
            means = each.mean(range(1, x.ndim - 1), keepdims=True)  # of each channel
            grouped = means.reshape(len(x), groups, channels // groups)
            return broadcast_to(grouped.mean(-1, keepdims=True), grouped.shape).reshape(means.shape)

        return _affine(_standardized(x, mean_of, self.epsilon), self.gamma, self.beta)


class BatchNormalization(_ScaledAndShifted):
    """Standardizes each column over the batch, then scales and shifts it by learnt amounts.

    Outside training, when frozen, and for a batch of one row, it uses the moving averages of
    training's means and variances, of which each step keeps the share `momentum`. A call
    counts for those once a step learns from it, or at once if it says `training=True`.
    """

    _only_computes = True
    pytorch_layout = PyTorchLayout(_SCALE_AND_SHIFT | _AVERAGES, ("moving_mean", 0))
    unbiased = True  # whether the moving variance has Bessel's correction, which Keras's lacks
    fewest_rows = 2  # of a batch whose own statistics are used

    def __init__(
        self,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        moving_mean_initializer: str | initializers.Initializer = "zeros",
        moving_variance_initializer: str | initializers.Initializer = "ones",
        **options: Any,
    ) -> None:
        super().__init__(epsilon, **options)
        self.momentum = number("momentum", momentum, below=1)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.gamma, self.beta = (
            None if weight is None else AveragingWeight(weight)
            for weight in (self.gamma, self.beta)
        )
        self.moving_mean, self.moving_variance = (
            self.add_weight(self.features, initializer, trainable=False)
            for initializer in (self.moving_mean_initializer, self.moving_variance_initializer)
        )

    @compiled_when_repeated
    def _normalized(self, x: Tensor) -> Tensor:
        count = x.size // self.moving_mean.size
        if count < self.fewest_rows or not self.trainable or not is_training():
            gamma = 1 if self.gamma is None else self.gamma
            scale = gamma / sqrt(self.moving_variance + self.epsilon)
            return _affine(x - self.moving_mean, scale, self.beta)
        x, *statistics = self._standardized_over_batch(x)
        weights = [weight for weight in (self.gamma, self.beta) if weight is not None]
        averages = self.moving_mean, self.moving_variance
        values = track(Averaging(weights, averages, self.momentum, bool(mode.training)), statistics)
        return _affine(x, values[0] if self.scale else None, values[-1] if self.center else None)

    def _standardized_over_batch(self, x: Tensor) -> tuple[Tensor, ...]:
        """`x` standardized, and the mean and variance that the moving averages are to follow."""
        axes = tuple(range(x.ndim - len(self.features)))
        real = masking.count_real(x, axes)

        def mean_of(each: Tensor) -> Tensor:
            return each.sum(axes, keepdims=True) / real

        result = _standardized(x, mean_of, self.epsilon)
        with no_grad():
            mean, _, variance = _moments(x, mean_of)
            if self.unbiased:
                variance = variance * (real / maximum(real - 1, 1))
            return result, *(each.reshape(self.features).detach() for each in (mean, variance))


def unit_length(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """`x` divided by its Euclidean length along the axes. Zeros stay zeros."""
    return x / sqrt(maximum(square(x).sum(axis, keepdims=True), 1e-14))


class UnitNormalization(Layer):
    """Scales each example to a Euclidean length of 1 along `axis`."""

    _only_computes = True

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return unit_length(x, self.axis)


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
