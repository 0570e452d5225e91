"""The layers of tabular networks. They read the matrix of a `TablePreprocessor`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from netling.core.creation import tensor, zeros
from netling.core.dtypes import FLOAT32, INT32, Array, Shape
from netling.core.indexing import gather
from netling.core.maths import clip, log
from netling.core.random import numpy_generator
from netling.core.shapes import broadcast_to, concatenate, transpose
from netling.core.tensor import Tensor
from netling.nn.activations import softmax
from netling.nn.initializers import Initializer
from netling.nn.layer import Layer
from netling.serialization.configuration import serializable

BINS = 32  # for each numeric column
EMBEDDING_SIZE = 4  # of each
_MOST_ONE_HOT = 17  # a category with more codes gets an embedding
_CATEGORY_EMBEDDING_SIZE = 8

# Learning-rate multipliers. Adam moves every weight by about as much, so one that is stored small
# and multiplied by a large factor when it is used learns fast.
_NUMBERS_MULTIPLIER = 0.025
_CATEGORIES_MULTIPLIER = 0.1
_SCALES_MULTIPLIER = 10.0
_BIASES_MULTIPLIER = 0.1
_SHORTCUT_MULTIPLIER = 0.3


def _normal(deviation: float) -> Initializer:
    return lambda shape: deviation * numpy_generator().standard_normal(shape, FLOAT32)


def _for_each(members: int, x: Tensor) -> Tensor:
    return broadcast_to(x, (members, *x.shape))


def _pick(columns: Tensor, positions: Sequence[int]) -> Tensor:
    return gather(columns, tensor(positions, INT32))


def _category_width(cardinalities: Sequence[int]) -> int:
    """How many inputs `CategoryEncoding` makes of columns with these numbers of codes."""
    return sum(
        count - 1 if count <= _MOST_ONE_HOT else _CATEGORY_EMBEDDING_SIZE for count in cardinalities
    )


@serializable
class CategoryEncoding(Layer):
    """Encodes the categories in a row's last columns: one-hot, or by an embedding if large.

    Code 0, for missing or unseen, has no one-hot input. The numbers before the codes pass through.
    """

    def __init__(self, cardinalities: Sequence[int], members: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.cardinalities, self.members = tuple(cardinalities), members

    def build(self, input_shape: Shape) -> None:
        codes = sum(count for count in self.cardinalities if count > _MOST_ONE_HOT)
        shape = codes, self.members * _CATEGORY_EMBEDDING_SIZE
        self.vectors = self.add_weight(shape, _normal(0.5)) if codes else None

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(x.T)[0].T

    def expand(self, columns: Tensor) -> Tensor:
        """From (columns, rows) to (members, inputs, rows)."""
        numbers, rows = len(columns) - len(self.cardinalities), columns.shape[1]
        counts = dict(enumerate(self.cardinalities, numbers))
        few = {column: count for column, count in counts.items() if count <= _MOST_ONE_HOT}
        many = {column: count for column, count in counts.items() if count > _MOST_ONE_HOT}
        parts = [_for_each(self.members, columns[:numbers])]
        if pairs := [(column, code) for column, count in few.items() for code in range(1, count)]:
            sources, codes = zip(*pairs, strict=True)
            one_hot = _pick(columns, sources) == tensor(codes, FLOAT32)[:, None]
            parts.append(_for_each(self.members, one_hot.astype(FLOAT32)))
        if self.vectors is not None:
            starts = tensor(np.cumsum([0, *many.values()])[:-1, None], INT32)
            found = gather(self.vectors, _pick(columns, list(many)).astype(INT32) + starts)
            found = transpose(
                found.reshape(len(many), rows, self.members, _CATEGORY_EMBEDDING_SIZE), (2, 0, 3, 1)
            )
            parts.append(_CATEGORIES_MULTIPLIER * found.reshape(self.members, -1, rows))
        return concatenate(parts, 1)


class PiecewiseLinearEmbedding(Layer):
    """Embeds each of the numeric columns at `positions` by learnt piecewise-linear functions.

    A column's range is cut into bins, and a ramp rises from -1 to 1 across each bin. Each function
    is a weighted sum of the ramps. This gives the sharp thresholds that trees are good at.
    """

    def __init__(self, positions: Sequence[int], members: int, **options: Any) -> None:
        super().__init__(**options)
        self.positions, self.members = tuple(positions), members
        stack = members, len(positions)
        self.centres = self.add_weight((*stack, BINS, 1), "zeros", trainable=False)
        self.slopes = self.add_weight((*stack, BINS, 1), "zeros", trainable=False)
        self.mixture = self.add_weight((*stack, EMBEDDING_SIZE, BINS), _normal(2.0))

    def adapt(self, matrix: Array) -> None:
        """Put the bins where the values are, and for each member in slightly other places."""
        centres, slopes = np.zeros((2, *self.centres.shape))
        for index, position in enumerate(self.positions):
            values, counts = np.unique(matrix[:, position], return_counts=True)
            # With the root, one very common value such as 0 does not use up the bins.
            cumulative = np.sqrt(counts).cumsum()
            for member in range(self.members):
                shares = (np.arange(BINS + 1) - (member + 0.5) / self.members) / (BINS - 1)
                ranks = np.searchsorted(cumulative, shares.clip(0, 1) * cumulative[-1])
                edges = np.unique(values[ranks])
                used = member, index, slice(len(edges) - 1), 0
                centres[used] = (edges[:-1] + edges[1:]) / 2
                slopes[used] = 2 / np.maximum(np.diff(edges), 1e-12)
        self.centres.assign(centres)
        self.slopes.assign(slopes)

    def forward(self, columns: Tensor) -> Tensor:
        """From (columns, rows) to (members, features, rows)."""
        values = _pick(columns, self.positions)[:, None, :]
        ramps = clip((values - self.centres) * self.slopes, -1, 1)
        features = _NUMBERS_MULTIPLIER * (self.mixture @ ramps)
        return features.reshape(self.members, -1, columns.shape[1])


class StackedDense(Layer):
    """A dense layer for each member, from (members, rows, inputs) to (members, rows, units)."""

    def __init__(self, units: int, deviation: float, **options: Any) -> None:
        super().__init__(**options)
        self.units, self.deviation = units, deviation

    def build(self, input_shape: Shape) -> None:
        members, _, inputs = input_shape
        self.kernel = self.add_weight((members, inputs, self.units), _normal(self.deviation))
        self.bias = self.add_weight((members, 1, self.units), _normal(2 * self.deviation))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.kernel * (1 / math.sqrt(x.shape[-1])) + _BIASES_MULTIPLIER * self.bias


@serializable
class TabularEnsemble(Layer):
    """Several independent networks, computed as one stack, and the average of their outputs.

    The columns at the positions `embedded` get a `PiecewiseLinearEmbedding`. If it `classifies`,
    its outputs are the logarithms of the average probabilities, which serve as logits.
    """

    def __init__(
        self,
        members: int,
        hidden: Sequence[int],
        outputs: int,
        classifies: bool,
        embedded: Sequence[int],
        cardinalities: Sequence[int],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.members, self.hidden, self.outputs = members, tuple(hidden), outputs
        self.classifies, self.embedded = classifies, tuple(embedded)
        self.cardinalities = tuple(cardinalities)

    def build(self, input_shape: Shape) -> None:
        self.categories = CategoryEncoding(self.cardinalities, self.members)
        self.categories(zeros(input_shape))
        self.embedding = (
            PiecewiseLinearEmbedding(self.embedded, self.members) if self.embedded else None
        )
        shape = self.members, self._inputs(input_shape[1]), 1
        self.scales = self.add_weight(shape, lambda _: 1 / _SCALES_MULTIPLIER)
        self.layers = [StackedDense(units, math.sqrt(2)) for units in self.hidden]
        self.head = StackedDense(self.outputs, 0.0)
        self.shortcut = StackedDense(self.outputs, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.member_outputs(x)
        return log(softmax(outputs).mean(0) + 1e-30) if self.classifies else outputs.mean(0)

    def member_outputs(self, x: Tensor) -> Tensor:
        """Each member's outputs, of shape (members, rows, outputs)."""
        inputs = self.categories.expand(x.T)
        if self.embedding is not None:
            inputs = concatenate([inputs, self.embedding(x.T)], 1)
        # The scales learn fast, and so they soon mute the inputs that do not matter.
        x = inputs = transpose(inputs * (_SCALES_MULTIPLIER * self.scales), (0, 2, 1))
        for layer in self.layers:
            x = layer(x)
            x = x * clip(0.25 * x + 0.5, 0, 1)  # nearly SiLU, without its costly exponential
        outputs: Tensor = self.head(x) + _SHORTCUT_MULTIPLIER * self.shortcut(inputs)
        return outputs

    def multiply_adds(self, columns: int) -> int:
        """About how many multiply-adds a row of so many columns costs, over all members."""
        sizes = self._inputs(columns), *self.hidden, self.outputs
        products = sum(inputs * units for inputs, units in pairwise(sizes))
        return self.members * (products + 8 * BINS * len(self.embedded) + 10 * sum(self.hidden))

    def _inputs(self, columns: int) -> int:
        numbers = columns - len(self.cardinalities)
        return numbers + _category_width(self.cardinalities) + EMBEDDING_SIZE * len(self.embedded)
