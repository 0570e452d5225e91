"""From a table's numbers and categories to a network's inputs, and from its outputs back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array

if TYPE_CHECKING:
    from netling.backends.onnx import Value

CLIP = 3.0  # scaled numbers stay within this
_MOST_LEVELS = 4096
_FEW_LEVELS = 16


class Features(NamedTuple):
    """The inputs of a table. Either array may have no columns."""

    numbers: Array  # floats of shape (rows, n), NaN where missing
    categories: Array  # int32 codes of shape (rows, c), from 0, and -1 where missing or unseen


@dataclass
class Encoder:
    """What was learnt about the columns and targets of the training rows.

    An encoded row holds the scaled numbers, then a flag for each column in `gaps`, then for each
    category its position in `levels` counted from 1, or 0 for anything else.
    """

    medians: list[float]
    spreads: list[float]  # 0 for a constant column
    gaps: list[int]  # the numeric columns that had missing values
    levels: list[list[int]]
    classes: int | None
    target_means: list[float]
    target_spreads: list[float]

    @classmethod
    def fit(cls, features: Features, targets: Array, classes: int | None) -> Encoder:
        encoder = cls([], [], [], [], None if classes is None else int(classes), [], [])
        for index, column in enumerate(features.numbers.T):
            known = column[np.isfinite(column)].astype(FLOAT64)
            median, spread = _median_and_spread(known)
            encoder.medians.append(median)
            encoder.spreads.append(spread)
            if len(known) and np.isnan(column).any():
                encoder.gaps.append(index)
        encoder.levels = [_levels(column) for column in features.categories.T]
        if classes is None:
            for column in np.asarray(targets, FLOAT64).T:
                size = np.abs(column).max() or 1.0  # squares of huge or tiny numbers do not fit
                encoder.target_means.append(float((column / size).mean() * size))
                encoder.target_spreads.append(float((column / size).std() * size))
        return encoder

    @property
    def numbers(self) -> int:
        """How many encoded columns come before the categories. One of zeros stands in for none."""
        return max(len(self.medians) + len(self.gaps), 1)

    @property
    def cardinalities(self) -> list[int]:
        """How many different codes each encoded category can take."""
        return [len(levels) + 1 for levels in self.levels]

    @property
    def outputs(self) -> int:
        return self.classes or len(self.target_means)

    def encode(self, features: Features) -> Array:
        """A float32 matrix. It is filled column by column, so a large table is not copied."""
        numbers, categories = features
        matrix = np.zeros((len(numbers), self.numbers + len(self.levels)), FLOAT32)
        for index, (median, spread) in enumerate(zip(self.medians, self.spreads, strict=True)):
            if spread:
                matrix[:, index] = _scaled(numbers[:, index], median, spread)
        for place, index in enumerate(self.gaps, len(self.medians)):
            matrix[:, place] = np.isnan(numbers[:, index])
        for index, levels in enumerate(self.levels):
            codes = categories[:, index]
            position = np.searchsorted(levels, codes) + 1
            matrix[:, self.numbers + index] = np.where(np.isin(codes, levels), position, 0)
        return matrix

    def encode_in_onnx(self, numbers: list[Value], categories: list[Value]) -> Value:
        """`encode`, for the columns of an exported model."""
        nothing = [*numbers, *categories][0].zeros_like()
        columns = [
            _scaled(column, median, spread) if spread else nothing
            for column, median, spread in zip(numbers, self.medians, self.spreads, strict=True)
        ] or [nothing]
        columns += [numbers[index].apply("IsNaN") for index in self.gaps]
        for codes, levels in zip(categories, self.levels, strict=True):
            columns.append(codes.look_up({code: n for n, code in enumerate(levels, 1)}, 0))
        return nothing.builder.column_stack(columns, FLOAT32)

    def encode_targets(self, targets: Array) -> Array:
        """Labels as they are, and quantities with mean 0 and standard deviation 1."""
        if self.classes is not None:
            return targets
        spreads = [spread or 1.0 for spread in self.target_spreads]
        return np.asarray((np.asarray(targets, FLOAT64) - self.target_means) / spreads, FLOAT32)

    def decode(self, network_outputs: Array) -> Array:
        """Class probabilities from logits, or quantities in the user's units."""
        outputs = np.asarray(network_outputs, FLOAT64)
        if self.classes is None:
            return np.asarray(outputs * self.target_spreads + self.target_means)
        grown = np.exp(outputs - outputs.max(1, keepdims=True))
        return np.asarray(grown / grown.sum(1, keepdims=True))

    def decode_in_onnx(self, network_outputs: Value) -> Value:
        """`decode`, for an exported model."""
        outputs = network_outputs.astype(FLOAT64)
        if self.classes is not None:
            return outputs.apply("Softmax", axis=1)
        quantities: Value = outputs * self.target_spreads + self.target_means
        return quantities

    def takes(self, numbers: int, categories: int) -> bool:
        """Whether it is whole and made for so many inputs, which one from a file may not be."""
        return (
            len(self.medians) == len(self.spreads) == numbers
            and len(self.levels) == categories
            and all(0 <= index < numbers for index in self.gaps)
            and len(self.target_means) == len(self.target_spreads)
        )


def _median_and_spread(known: Array) -> tuple[float, float]:
    """Quartiles ignore outliers. Where they coincide, half the range stands in."""
    if not len(known):
        return 0.0, 0.0
    least, lower, median, upper, most = np.quantile(known, [0, 0.25, 0.5, 0.75, 1])
    return float(median), float(upper - lower or most / 2 - least / 2)


def _scaled(column: Array | Value, median: float, spread: float) -> Any:
    """Nearly linear around the median, and bending to `CLIP` far from it. Missing is 0."""
    with np.errstate(over="ignore"):
        scaled = (column.astype(FLOAT64) - median) / spread
    scaled = np.where(np.isnan(scaled), 0, np.clip(scaled, -1e6, 1e6))
    return scaled / np.sqrt(1 + (scaled / CLIP) ** 2)


def _levels(codes: Array) -> list[int]:
    """The codes that get an input of their own, in rising order."""
    if (codes == codes[0]).all():
        return []
    levels, counts = np.unique(codes[codes >= 0], return_counts=True)
    if len(levels) > _FEW_LEVELS:  # those seen once teach the network what an unseen one means
        levels, counts = levels[counts > 1], counts[counts > 1]
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return sorted(levels[commonest].tolist())
