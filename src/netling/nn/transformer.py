"""The transformer block, and the layers that tell it where each step is."""

from typing import Any, ClassVar

import numpy as np

from netling.core.creation import arange, as_tensor
from netling.core.dtypes import FLOAT32, Shape
from netling.core.indexing import check_range, gather
from netling.core.maths import maximum
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, number, whole_number
from netling.nn import activations, initializers, masking
from netling.nn.attention import MultiHeadAttention
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Dropout
from netling.nn.mask import extent
from netling.nn.normalization import LayerNormalization
from netling.nn.pytorch_layout import PyTorchLayout
from netling.nn.repeated import compiled_when_repeated


def _check_axes(layer: Layer, shape: Shape) -> None:
    if len(shape) != 3 or not all(shape[1:]):
        raise InputError(
            f"{type(layer).__name__} needs shape (rows, steps, values), but each row has shape "
            f"{shape[1:]}. For tokens, put an Embedding before it."
        )


class TransformerBlock(Layer):
    """Self-attention, then a two-layer network on each step. Each is added to its own input.

    The network has `hidden_dim` units, by default four times the input's width. With `causal`, no
    step sees a later one. `norm_first` normalizes what goes into each part, as GPT does, and
    otherwise each sum is normalized. `epsilon` is that of `LayerNormalization`.
    """

    _only_computes = True
    pytorch_layout = PyTorchLayout(
        parts={
            "attention": "self_attn.",
            "attention_norm": "norm1.",
            "hidden_dense": "linear1.",
            "output_dense": "linear2.",
            "dense_norm": "norm2.",
        }
    )

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int | None = None,
        dropout: float = 0.0,
        activation: str | activations.Activation | None = "gelu",
        causal: bool = False,
        norm_first: bool = True,
        epsilon: float = 1e-5,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_heads = whole_number("num_heads", num_heads)
        self.hidden_dim = None if hidden_dim is None else whole_number("hidden_dim", hidden_dim)
        self.dropout, self.activation = Dropout(dropout).rate, activations.get(activation)
        self.causal, self.norm_first = causal, norm_first
        self.epsilon = number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        _check_axes(self, input_shape)
        width = input_shape[-1]
        if width % self.num_heads:
            raise InputError(
                f"TransformerBlock divides its input's width, {width}, among {self.num_heads} "
                "heads. Choose a width that is a multiple of num_heads."
            )
        key_dim = width // self.num_heads
        self.attention = MultiHeadAttention(self.num_heads, key_dim, dropout=self.dropout)
        self.attention_norm = LayerNormalization(epsilon=self.epsilon)
        self.hidden_dense = Dense(self.hidden_dim or 4 * width, self.activation)
        self.output_dense = Dense(width)
        self.dense_norm = LayerNormalization(epsilon=self.epsilon)

    @compiled_when_repeated
    def forward(self, x: Tensor, attention_mask: Operand | None = None) -> Tensor:
        def attend(x: Tensor) -> Any:
            return self.attention(x, attention_mask=attention_mask, use_causal_mask=self.causal)

        def feed_forward(x: Tensor) -> Any:
            return self.output_dense(self.hidden_dense(x))

        dropout = Dropout(self.dropout)
        for part, norm in (attend, self.attention_norm), (feed_forward, self.dense_norm):
            x = x + dropout(part(norm(x))) if self.norm_first else norm(x + dropout(part(x)))
        return x


def _positions(mask: Tensor) -> Tensor:
    """Each step's distance from its row's first real step, and 0 at padding."""
    start, _ = extent(mask, 1)
    return masking.filled(maximum(arange(mask.shape[1]) - start, 0), mask)


class PositionEmbedding(Layer):
    """Adds a learnt vector for each position, in sequences of up to `max_length` steps."""

    _only_computes = True
    weight_options: ClassVar = {"embeddings": "embeddings"}

    def __init__(
        self,
        max_length: int,
        embeddings_initializer: str | initializers.Initializer = "random_uniform",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_length = whole_number("max_length", max_length)
        self.embeddings_initializer = initializers.get(embeddings_initializer)

    def build(self, input_shape: Shape) -> None:
        _check_axes(self, input_shape)
        shape = self.max_length, input_shape[-1]
        self.embeddings = self.add_weight(shape, self.embeddings_initializer)

    def forward(self, x: Tensor) -> Tensor:
        _check_axes(self, x.shape)
        self.check_features(x, self.embeddings.shape[1])
        message = (
            f"A sequence is longer than PositionEmbedding's max_length, {self.max_length}. Cut it, "
            "raise max_length, or use nl.PositionEncoding."
        )
        x, mask = masking.split(x)
        if mask is not None:
            positions = _positions(mask)
            check_range(positions, self.max_length, message)
            return masking.with_mask(x + gather(self.embeddings, positions), mask)
        if x.shape[1] > self.max_length:
            raise InputError(message)
        return x + self.embeddings[: x.shape[1]]


class PositionEncoding(Layer):
    """Adds sines and cosines of each position, in turn and of many wavelengths. None is learnt."""

    _only_computes = True

    def forward(self, x: Tensor) -> Tensor:
        _check_axes(self, x.shape)
        steps, columns = np.ogrid[: x.shape[1], : x.shape[2]]
        angles = steps / 10_000 ** (columns // 2 * 2 / x.shape[2])
        waves = as_tensor(np.where(columns % 2, np.cos(angles), np.sin(angles)).astype(FLOAT32))
        x, mask = masking.split(x)
        if mask is None:
            return x + waves
        return masking.with_mask(x + gather(waves, _positions(mask)), mask)
