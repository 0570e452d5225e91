"""The basic layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from netling.core import random
from netling.core.creation import as_shape, as_tensor
from netling.core.dtypes import Shape
from netling.core.indexing import as_indices, gather
from netling.core.maths import where
from netling.core.mode import is_training
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, number, whole_number
from netling.nn import activations, initializers, masking
from netling.nn.input import Input as Input
from netling.nn.layer import Layer
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource
from netling.nn.repeated import compiled_when_repeated

_FEW_PRODUCTS = 2**17  # beyond, NumPy's matmul starts threads that stay busy and hinder ours


class Dense(Layer):
    """`activation(x @ kernel + bias)`: every input is connected to each of `units` outputs."""

    _only_computes = True
    pytorch_layout = PyTorchLayout(
        {"kernel": PyTorchSource("weight", convert=np.transpose)}, ("kernel", 0)
    )
    weight_options: ClassVar = {"kernel": "kernel", "bias": "bias"}

    def __init__(
        self,
        units: int,
        activation: str | activations.Activation | None = None,
        use_bias: bool = True,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        bias_initializer: str | initializers.Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = whole_number("Dense's units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Shape) -> None:
        if not input_shape or not input_shape[-1]:
            raise InputError(f"Dense needs rows of numbers, but got shape {input_shape}.")
        self.kernel = self.add_weight((input_shape[-1], self.units), self.kernel_initializer)
        self.bias = self.add_weight((self.units,), self.bias_initializer) if self.use_bias else None

    def forward(self, x: Tensor) -> Tensor:
        self.check_features(x, len(self.kernel))
        return self._large_output(x) if x.size * self.units > _FEW_PRODUCTS else self._output(x)

    def _output(self, x: Tensor) -> Tensor:
        x = x @ self.kernel
        return self.activation(x if self.bias is None else x + self.bias)

    _large_output = compiled_when_repeated(_output)


class Activation(Layer):
    """An activation function as a layer of its own."""

    _only_computes = True

    def __init__(self, activation: str | activations.Activation, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x)


class Dropout(Layer):
    """In training, zeroes a random share `rate` of its inputs and scales the rest up to match.

    `noise_shape` has a 1 for each axis along which one choice holds, and None for the others.
    """

    _only_computes = True

    def __init__(
        self, rate: float, noise_shape: Sequence[int | None] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.rate = number(f"{type(self).__name__}'s rate", rate, below=1)
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.disturbed(x) if self.rate and is_training() else x

    def disturbed(self, x: Tensor) -> Tensor:
        is_dropped = random.bernoulli(self.shape_of_noise(x), self.rate)
        return x * where(is_dropped, 0.0, 1 / (1 - self.rate))

    def shape_of_noise(self, x: Tensor) -> Shape:
        if self.noise_shape is None:
            return x.shape
        pairs = list(zip(self.noise_shape[::-1], x.shape[::-1], strict=False))[::-1]
        if len(self.noise_shape) > x.ndim or any(own not in (None, 1, n) for own, n in pairs):
            raise InputError(
                f"noise_shape {self.noise_shape} does not fit shape {x.shape}. Write 1 for an axis "
                "along which one choice holds, and None for each other."
            )
        return tuple(own or length for own, length in pairs)


class Flatten(Layer):
    """Lays each example out as one row."""

    _only_computes = True

    def forward(self, x: Tensor) -> Tensor:
        return masking.reshaped(x, (len(x), math.prod(x.shape[1:])))


class Reshape(Layer):
    """Gives each example another shape. One length may be -1, for whatever remains."""

    _only_computes = True

    def __init__(self, target_shape: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.target_shape = as_shape(target_shape)

    def forward(self, x: Tensor) -> Tensor:
        return masking.reshaped(x, (len(x), *self.target_shape))


class Residual(Layer):
    """`activation(body(x) + shortcut(x))`. Each is a layer or a list of layers.

    Gradients pass the body by, which lets deep networks learn. Without a `shortcut`, `x` itself is
    added.
    """

    _only_computes = True

    def __init__(
        self,
        body: Layer | Sequence[Layer],
        shortcut: Layer | Sequence[Layer] | None = None,
        activation: str | activations.Activation | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.body = _as_layers(body)
        self.shortcut = [] if shortcut is None else _as_layers(shortcut)
        self.activation = activations.get(activation)

    def forward(self, x: Tensor) -> Tensor:
        change = in_turn(self.body, x)
        skipped = in_turn(self.shortcut, x)
        if change.shape != skipped.shape:
            raise InputError(
                f"Residual adds two paths, but its body gives shape {change.shape[1:]} and its "
                f"shortcut {skipped.shape[1:]}. Use padding='same' in the body, or pass as "
                "`shortcut` a layer that gives the body's shape, such as a convolution of size 1."
            )
        return self.activation(change + skipped)


def as_layer(layer: Layer | activations.Activation) -> Layer:
    """A function such as `nl.relu` is a layer too."""
    if isinstance(layer, type) or not callable(layer):
        raise InputError(
            f"Expected a layer, such as nl.Dense(8) or nl.Flatten(), but got {layer!r:.60}."
        )
    return layer if isinstance(layer, Layer) else Activation(layer)


def _as_layers(path: Layer | Sequence[Layer]) -> list[Layer]:
    return [as_layer(layer) for layer in (path if isinstance(path, Sequence) else [path])]


def in_turn(layers: Sequence[Layer], x: Tensor) -> Tensor:
    """Pass `x` through each of the layers."""
    for layer in layers:
        x = layer(x)
    return x


class Chain(Layer):
    """Layers that are applied one after the other. `Sequential` is the model of this form."""

    input: Input | None
    layers: list[Layer]
    _forward_reads = "input", "layers"

    @compiled_when_repeated
    def forward(self, x: Tensor) -> Tensor:
        return in_turn(self.layers if self.input is None else [self.input, *self.layers], x)


class Rescaling(Layer):
    """`x * scale + offset` with fixed numbers, such as `1 / 255` for pixels."""

    def __init__(self, scale: Operand, offset: Operand = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.scale = as_tensor(scale).numpy().astype(float)
        self.offset = as_tensor(offset).numpy().astype(float)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


class Embedding(Layer):
    """Gives each of `input_dim` tokens, numbered from 0, a learnt vector of length `output_dim`.

    With `mask_zero`, token 0 is padding, which the layers that follow leave out.
    """

    _only_computes = True
    pytorch_layout = PyTorchLayout({"embeddings": PyTorchSource("weight")}, ("embeddings", 0))
    weight_options: ClassVar = {"embeddings": "embeddings"}

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: str | initializers.Initializer = "random_uniform",
        mask_zero: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.input_dim = whole_number("Embedding's input_dim", input_dim)
        self.output_dim = whole_number("Embedding's output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.mask_zero = mask_zero

    def build(self, input_shape: Shape) -> None:
        shape = self.input_dim, self.output_dim
        self.embeddings = self.add_weight(shape, self.embeddings_initializer)

    def forward(self, x: Tensor) -> Tensor:
        message = (
            f"Token {{}} is out of range for an Embedding of {self.input_dim} tokens. Number them "
            f"from 0 to {self.input_dim - 1}, or raise input_dim."
        )
        tokens = as_indices(as_tensor(x), self.input_dim, "An Embedding's tokens", message)
        vectors = gather(self.embeddings, tokens)
        if self.mask_zero and tokens.ndim == 2:
            return masking.with_mask(vectors, tokens != 0)
        return vectors


class Masking(Layer):
    """Marks as padding each step whose values all equal `mask_value`, and sets them to zero."""

    _only_computes = True

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.mask_value = number("mask_value", mask_value, -math.inf)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise InputError(f"Masking needs shape (rows, steps, values), but got {x.shape}.")
        mask = (x != self.mask_value).any(-1)
        return masking.with_mask(masking.filled(x, mask), mask)
