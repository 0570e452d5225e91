"""The layers of the networks for tables. They read the matrix that an `Encoder` makes."""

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

RAMPS = 32  # for each numeric column
CURVES = 4  # mixed from them
_MOST_ONE_HOT = 17  # a category with more codes gets a learnt vector for each
_VECTOR = 8

# Adam moves every weight at about the same pace, so a weight that is stored small and multiplied
# by a large factor when it is used learns fast. These are those factors.
_PACE_OF_CURVES = 0.025
_PACE_OF_VECTORS = 0.1
_PACE_OF_SCALES = 10.0
_PACE_OF_BIASES = 0.1
_PACE_OF_SHORTCUT = 0.3


def _normal(deviation: float) -> Initializer:
    return lambda shape: deviation * numpy_generator().standard_normal(shape, FLOAT32)


def _for_each(members: int, x: Tensor) -> Tensor:
    return broadcast_to(x, (members, *x.shape))


def _pick(columns: Tensor, positions: Sequence[int]) -> Tensor:
    return gather(columns, tensor(positions, INT32))


def _category_width(cardinalities: Sequence[int]) -> int:
    """How many inputs `Categories` makes of columns with these numbers of codes."""
    return sum(count - 1 if count <= _MOST_ONE_HOT else _VECTOR for count in cardinalities)


@serializable
class Categories(Layer):
    """Spells out the codes in a row's last columns: one-hot, or as learnt vectors if many.

    Code 0, for missing or unseen, has no one-hot input. The numbers before the codes pass through.
    """

    def __init__(self, cardinalities: Sequence[int], members: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.cardinalities, self.members = tuple(cardinalities), members

    def build(self, input_shape: Shape) -> None:
        codes = sum(count for count in self.cardinalities if count > _MOST_ONE_HOT)
        shape = codes, self.members * _VECTOR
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
            found = transpose(found.reshape(len(many), rows, self.members, _VECTOR), (2, 0, 3, 1))
            parts.append(_PACE_OF_VECTORS * found.reshape(self.members, -1, rows))
        return concatenate(parts, 1)


class Curves(Layer):
    """Learnt piecewise-linear functions of each of the columns at `positions`.

    A ramp rises from -1 to 1 between two neighbouring values of a column, and a curve is a
    weighted sum of ramps. This gives a network the sharp thresholds that trees are good at.
    """

    def __init__(self, positions: Sequence[int], members: int, **options: Any) -> None:
        super().__init__(**options)
        self.positions, self.members = tuple(positions), members
        stack = members, len(positions)
        self.centres = self.add_weight((*stack, RAMPS, 1), "zeros", trainable=False)
        self.slopes = self.add_weight((*stack, RAMPS, 1), "zeros", trainable=False)
        self.mixture = self.add_weight((*stack, CURVES, RAMPS), _normal(2.0))

    def adapt(self, matrix: Array) -> None:
        """Put the ramps where the values are, and for each member in slightly other places."""
        centres, slopes = np.zeros((2, *self.centres.shape))
        for index, position in enumerate(self.positions):
            values, counts = np.unique(matrix[:, position], return_counts=True)
            # With the root, one very common value such as 0 does not use up the ramps.
            cumulative = np.sqrt(counts).cumsum()
            for member in range(self.members):
                shares = (np.arange(RAMPS + 1) - (member + 0.5) / self.members) / (RAMPS - 1)
                ranks = np.searchsorted(cumulative, shares.clip(0, 1) * cumulative[-1])
                edges = np.unique(values[ranks])
                used = member, index, slice(len(edges) - 1), 0
                centres[used] = (edges[:-1] + edges[1:]) / 2
                slopes[used] = 2 / np.maximum(np.diff(edges), 1e-12)
        self.centres.assign(centres)
        self.slopes.assign(slopes)

    def forward(self, columns: Tensor) -> Tensor:
        """From (columns, rows) to (members, curves, rows)."""
        values = _pick(columns, self.positions)[:, None, :]
        ramps = clip((values - self.centres) * self.slopes, -1, 1)
        curves = _PACE_OF_CURVES * (self.mixture @ ramps)
        return curves.reshape(self.members, -1, columns.shape[1])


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
        return x @ self.kernel * (1 / math.sqrt(x.shape[-1])) + _PACE_OF_BIASES * self.bias


@serializable
class Ensemble(Layer):
    """Several independent networks, computed as one stack, and the average of their answers.

    `curved` are the positions of the columns that get `Curves`. If it `classifies`, its outputs
    are the logarithms of the average probabilities, which serve as logits.
    """

    def __init__(
        self,
        members: int,
        hidden: Sequence[int],
        outputs: int,
        classifies: bool,
        curved: Sequence[int],
        cardinalities: Sequence[int],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.members, self.hidden, self.outputs = members, tuple(hidden), outputs
        self.classifies, self.curved = classifies, tuple(curved)
        self.cardinalities = tuple(cardinalities)

    def build(self, input_shape: Shape) -> None:
        self.categories = Categories(self.cardinalities, self.members)
        self.categories(zeros(input_shape))
        self.curves = Curves(self.curved, self.members) if self.curved else None
        shape = self.members, self._inputs(input_shape[1]), 1
        self.scales = self.add_weight(shape, lambda _: 1 / _PACE_OF_SCALES)
        self.layers = [StackedDense(units, math.sqrt(2)) for units in self.hidden]
        self.head = StackedDense(self.outputs, 0.0)
        self.shortcut = StackedDense(self.outputs, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        answers = self.answers(x)
        return log(softmax(answers).mean(0) + 1e-30) if self.classifies else answers.mean(0)

    def answers(self, x: Tensor) -> Tensor:
        """Each member's outputs, of shape (members, rows, outputs)."""
        inputs = self.categories.expand(x.T)
        if self.curves is not None:
            inputs = concatenate([inputs, self.curves(x.T)], 1)
        # The scales learn fast, and so they soon mute the inputs that do not matter.
        x = inputs = transpose(inputs * (_PACE_OF_SCALES * self.scales), (0, 2, 1))
        for layer in self.layers:
            x = layer(x)
            x = x * clip(0.25 * x + 0.5, 0, 1)  # nearly SiLU, without its costly exponential
        answers: Tensor = self.head(x) + _PACE_OF_SHORTCUT * self.shortcut(inputs)
        return answers

    def work(self, columns: int) -> int:
        """About how many multiply-adds a row of so many columns costs, over all members."""
        sizes = self._inputs(columns), *self.hidden, self.outputs
        products = sum(inputs * units for inputs, units in pairwise(sizes))
        return self.members * (products + 8 * RAMPS * len(self.curved) + 10 * sum(self.hidden))

    def _inputs(self, columns: int) -> int:
        numbers = columns - len(self.cardinalities)
        return numbers + _category_width(self.cardinalities) + CURVES * len(self.curved)
