"""The first layers of a model of sequences."""

import math
from typing import Any

from netling.core.creation import as_tensor
from netling.core.dtypes import Shape
from netling.core.indexing import as_indices, gather
from netling.core.tensor import Tensor
from netling.errors import InputError, number, whole_number
from netling.nn import initializers, masking
from netling.nn.layer import Layer
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource


class Embedding(Layer):
    """Gives each of `input_dim` tokens, numbered from 0, a learnt vector of length `output_dim`.

    With `mask_zero`, token 0 is padding, which the layers that follow leave out.
    """

    pytorch_layout = PyTorchLayout({"embeddings": PyTorchSource("weight")}, ("embeddings", 0))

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
            masking.set_mask(vectors, tokens != 0)
        return vectors


class Masking(Layer):
    """Marks as padding each step whose values all equal `mask_value`, and sets them to zero."""

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.mask_value = number("mask_value", mask_value, -math.inf)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise InputError(f"Masking needs shape (rows, steps, values), but got {x.shape}.")
        mask = (x != self.mask_value).any(-1)
        result = masking.filled(x, mask)
        masking.set_mask(result, mask)
        return result
