"""Attention: each query takes a weighted mean of the values, by how well it matches their keys.

Weights and call arguments are those of Keras.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from netling.core.creation import arange, as_tensor
from netling.core.dtypes import Array, Shape
from netling.core.maths import tanh, where
from netling.core.shapes import broadcast_to, concatenate
from netling.core.tensor import Operand, Tensor
from netling.core.variable import Variable
from netling.errors import InputError, one_of, whole_number
from netling.nn import initializers, masking
from netling.nn.activations import softmax
from netling.nn.layer import Layer
from netling.nn.layers import Dropout
from netling.nn.mask import bare
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource
from netling.nn.repeated import compiled_when_repeated

_ROLES = "query", "key", "value", "output"
_FAR_BELOW = -1e30  # not infinite, which would give NaN for a query that has no key
_EVERYTHING = slice(0, None), slice(None)  # of the queries and the keys
_FEWEST_FOR_BLOCKS, _MOST_BLOCKS = 64, 8
_BLOCK_STEP = 16  # a block is a multiple of it long, so that its keys fill whole vectors


def _attention_weights(
    scores: Tensor, allowed: Tensor | None, use_causal_mask: bool, first_query: int = 0
) -> Tensor:
    """The softmax over the allowed keys, of scores of shape (..., queries, keys).

    `first_query` is the step of the first query, among the keys.
    """
    has_keys = allowed is None  # whether every query is sure to have one
    if use_causal_mask:
        queries, keys = scores.shape[-2:]
        allowed = _both(
            allowed, arange(first_query, first_query + queries)[:, None] >= arange(keys)
        )
    if allowed is None:
        return softmax(scores)
    weights = softmax(where(allowed, scores, _FAR_BELOW))
    return weights if has_keys else where(allowed, weights, 0)


def _mask_of(x: Tensor, given: Operand | None) -> Tensor | None:
    """A `given` mask replaces the one that `x` carries."""
    if given is None:
        return masking.split(x)[1]
    mask = masking.given_mask(given)
    if mask.shape != x.shape[:2]:
        raise InputError(f"A padding mask needs shape {x.shape[:2]} here, but has {mask.shape}.")
    return mask


def _both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


def _zeroed(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with zeros at its padding, and no mask of its own. A weight of 0 would not undo NaN."""
    return masking.filled(bare(x), mask)


def _check_sequences(layer: Layer, query: Tensor, value: Tensor, key: Tensor) -> None:
    shapes = query.shape, value.shape, key.shape
    if any(len(shape) != 3 or shape[0] != len(query) or not all(shape[1:]) for shape in shapes):
        raise InputError(
            f"{type(layer).__name__} needs a query, a value and a key of shape (rows, steps, "
            f"values), but got {shapes}. For tokens, add an Embedding; for images, a Reshape."
        )
    if key.shape[1] != value.shape[1]:
        raise InputError(
            f"Each value needs one key, but there are {value.shape[1]} values and {key.shape[1]} "
            "keys in a row. The order of the arguments is query, value, key."
        )


class _Projection(Layer):
    """A dense layer that keeps the heads apart: into them, or for the output out of them."""

    _only_computes = True

    def __init__(self, role: str, units: Shape, attention: "MultiHeadAttention") -> None:
        super().__init__()
        self.role, self.units, self.use_bias = role, units, attention.use_bias
        self.axes = 2 if role == "output" else 1  # of its input
        self.kernel_initializer = attention.kernel_initializer
        self.bias_initializer = attention.bias_initializer

    @property
    def pytorch_layout(self) -> PyTorchLayout:  # type: ignore[override]
        """PyTorch stacks the three projections of the inputs in one tensor."""

        def source(name: str, weight: Tensor) -> PyTorchSource:
            def convert(array: Array) -> Array:
                if self.role != "output":
                    array = np.array_split(array, 3)[_ROLES.index(self.role)]
                return array.T.reshape(weight.shape) if array.size == weight.size else array

            return PyTorchSource(
                name if self.role == "output" else f"in_proj_{name}", convert=convert
            )

        names = {"kernel": "weight", "bias": "bias"}
        return PyTorchLayout({path: source(names[path], w) for path, w in self.parts(Variable)})

    def build(self, input_shape: Shape) -> None:
        inputs = input_shape[-self.axes :]
        matrix = math.prod(inputs), math.prod(self.units)  # whose fans are the true ones
        self.kernel = self.add_weight(
            (*inputs, *self.units),
            lambda shape: broadcast_to(self.kernel_initializer(matrix), matrix).reshape(shape),
        )
        self.bias = self.add_weight(self.units, self.bias_initializer) if self.use_bias else None

    def forward(self, x: Tensor, scale: float = 1.0) -> Tensor:
        self.check_features(x, self.kernel.shape[self.axes - 1])
        kernel = self.kernel.reshape(-1, math.prod(self.units))
        x = x.reshape(*x.shape[:2], len(kernel)) @ kernel
        if self.bias is not None:
            x = x + self.bias.flatten()
        x = x if scale == 1 else x * scale  # here it is part of the matmul's kernel
        return x.reshape(*x.shape[:2], *self.units)


class MultiHeadAttention(Layer):
    """`softmax(query @ key.T / sqrt(key_dim)) @ value` in each of `num_heads` learnt projections.

    The heads' results are joined and projected to `output_dim`, by default the query's width.
    """

    _only_computes = True
    weight_options: ClassVar = {
        weight: " ".join(f"{role}_dense.{weight}" for role in _ROLES)
        for weight in ("kernel", "bias")
    }
    pytorch_layout = PyTorchLayout(
        parts={"query_dense": "", "key_dense": "", "value_dense": "", "output_dense": "out_proj."}
    )

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_dim: int | None = None,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        bias_initializer: str | initializers.Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_heads = whole_number("num_heads", num_heads)
        self.key_dim = whole_number("key_dim", key_dim)
        self.value_dim = whole_number("value_dim", key_dim if value_dim is None else value_dim)
        self.output_dim = None if output_dim is None else whole_number("output_dim", output_dim)
        self.scores_dropout = Dropout(dropout)  # its output's size limits `predict`'s batches
        self.dropout, self.use_bias = dropout, use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Shape) -> None:
        self.query_dense = _Projection("query", (self.num_heads, self.key_dim), self)
        self.key_dense = _Projection("key", (self.num_heads, self.key_dim), self)
        self.value_dense = _Projection("value", (self.num_heads, self.value_dim), self)
        self.output_dense = _Projection("output", (self.output_dim or input_shape[-1],), self)

    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        """The query may be passed by its name too."""
        query = [settings.pop("query")] if "query" in settings else []
        return super().__call__(*query, *inputs, **settings)

    @compiled_when_repeated
    def forward(
        self,
        query: Tensor,
        value: Operand | None = None,
        key: Operand | None = None,
        query_mask: Operand | None = None,
        value_mask: Operand | None = None,
        key_mask: Operand | None = None,
        attention_mask: Operand | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """Without a `value`, the query attends to itself; without a `key`, the value is the key.

        `attention_mask` is true where a query may attend to a key. With `use_causal_mask`, none
        attends to a later step. The scores have shape (rows, heads, queries, keys).
        """
        value = query if value is None else as_tensor(value)
        key = value if key is None else as_tensor(key)
        _check_sequences(self, query, value, key)
        of_queries = _mask_of(query, query_mask)
        of_keys = _both(_mask_of(value, value_mask), _mask_of(key, key_mask))
        query = self.query_dense(_zeroed(query, of_queries), scale=1 / math.sqrt(self.key_dim))
        key = self.key_dense(_zeroed(key, of_keys)).transpose(0, 2, 3, 1)
        value = self.value_dense(_zeroed(value, of_keys)).transpose(0, 2, 1, 3)
        query = query.transpose(0, 2, 1, 3)

        shape = *query.shape[:3], key.shape[3]
        allowed = None if of_keys is None else of_keys[:, None, None]
        if of_queries is not None:
            allowed = _both(allowed, of_queries[:, None, :, None])
        if attention_mask is not None:
            allowed = _both(allowed, _for_all_heads(attention_mask, shape))
        may_skip = use_causal_mask and not return_attention_scores
        parts = []
        for queries, keys in _causal_blocks(shape[2]) if may_skip else [_EVERYTHING]:
            scores = query[:, :, queries] @ key[..., keys]
            part = None if allowed is None else _part_of(allowed, queries, keys)
            weights = _attention_weights(scores, part, use_causal_mask, queries.start)
            parts.append((self.scores_dropout(weights) @ value[:, :, keys]).transpose(0, 2, 1, 3))

        heads = concatenate(parts, 1) if len(parts) > 1 else parts[0]
        output = masking.with_mask(self.output_dense(heads), of_queries)
        return (output, weights) if return_attention_scores else output


def _causal_blocks(steps: int) -> list[tuple[slice, slice]]:
    """Ranges of queries, each with the keys that any of them may see. No other score is computed.

    More blocks skip more, up to half of all scores, but each has kernels of its own to compile.
    """
    if steps < _FEWEST_FOR_BLOCKS:
        return [_EVERYTHING]
    count = min(round(math.sqrt(steps) / 4), _MOST_BLOCKS)
    length = math.ceil(steps / count / _BLOCK_STEP) * _BLOCK_STEP
    starts = range(0, steps, length)
    return [(slice(start, start + length), slice(min(start + length, steps))) for start in starts]


def _part_of(mask: Tensor, queries: slice, keys: slice) -> Tensor:
    """An axis of length 1 stands for all queries or keys."""
    return mask[..., queries if mask.shape[-2] > 1 else slice(None), keys]


def _for_all_heads(given: Operand, shape: Shape) -> Tensor:
    """An attention mask that broadcasts to the scores' shape."""
    mask = masking.given_mask(given)
    result = mask[:, None] if mask.ndim == 3 else mask
    pairs = zip(result.shape[::-1], shape[::-1], strict=False)
    if not 2 <= mask.ndim <= 4 or any(own not in (1, wanted) for own, wanted in pairs):
        raise InputError(
            f"attention_mask needs shape (queries, keys), (rows, queries, keys) or (rows, heads, "
            f"queries, keys), which here is {shape}, but has {mask.shape}. A length may also be 1. "
            "Pass a mask of shape (rows, keys) as value_mask."
        )
    return result


class _SingleHead(Layer):
    """Attention without projections, on a list: `[query, value]` or `[query, value, key]`."""

    def __init__(self, use_scale: bool, dropout: float, **options: Any) -> None:
        super().__init__(**options)
        self.use_scale, self.dropout, self.scores_dropout = use_scale, dropout, Dropout(dropout)

    def scores(self, query: Tensor, key: Tensor) -> Tensor:
        """How well each query matches each key, with shape (rows, queries, keys)."""
        raise NotImplementedError

    def forward(
        self,
        inputs: Sequence[Tensor],
        mask: Sequence[Operand | None] | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        name = type(self).__name__
        if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
            raise InputError(f"{name} takes one list, [query, value] or [query, value, key].")
        query, value, key = map(as_tensor, [*inputs[:2], inputs[-1]])
        _check_sequences(self, query, value, key)
        if query.shape[-1] != key.shape[-1]:
            raise InputError(
                f"{name} compares queries with keys, but their widths are {query.shape[-1]} and "
                f"{key.shape[-1]}. Put a Dense before one of them, or use MultiHeadAttention."
            )
        given = [*(mask or ()), None, None, None]
        of_queries = _mask_of(query, given[0])
        of_keys = _both(_mask_of(value, given[1]), _mask_of(key, given[2]))

        scores = self.scores(_zeroed(query, of_queries), _zeroed(key, of_keys))
        allowed = None if of_keys is None else of_keys[:, None]
        weights = _attention_weights(scores, allowed, use_causal_mask)
        weights = self.scores_dropout(weights)
        output = masking.filled(weights @ _zeroed(value, of_keys), of_queries)
        output = masking.with_mask(output, of_queries)
        return (output, weights) if return_attention_scores else output


class Attention(_SingleHead):
    """Luong's attention: a score is `query . key`, or for "concat" `sum(tanh(query + key))`."""

    def __init__(
        self, use_scale: bool = False, score_mode: str = "dot", dropout: float = 0.0, **options: Any
    ) -> None:
        super().__init__(use_scale, dropout, **options)
        self.score_mode = one_of("score_mode", score_mode, ["dot", "concat"])

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight((), "ones") if self.use_scale else 1.0
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones")

    def scores(self, query: Tensor, key: Tensor) -> Tensor:
        if self.score_mode == "dot":
            return query @ key.transpose(0, 2, 1) * self.scale
        pairs = query[:, :, None] + key[:, None]
        return self.concat_score_weight * tanh(pairs * self.scale).sum(-1)


class AdditiveAttention(_SingleHead):
    """Bahdanau's attention: a score is `sum(scale * tanh(query + key))`."""

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **options: Any) -> None:
        super().__init__(use_scale, dropout, **options)

    def build(self, input_shape: Any) -> None:
        if not input_shape or not isinstance(input_shape[0], Sequence):
            raise InputError("AdditiveAttention takes one list, such as [query, value].")
        self.scale = self.add_weight(input_shape[0][-1:]) if self.use_scale else 1.0

    def scores(self, query: Tensor, key: Tensor) -> Tensor:
        return (tanh(query[:, :, None] + key[:, None]) * self.scale).sum(-1)
