"""Layers that shrink images or sequences by summing up each window in one value."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from netling.core.convolution import Padding
from netling.core.creation import full, of_one_type, ones
from netling.core.dtypes import FLOAT32
from netling.core.maths import where
from netling.core.shapes import concatenate, take_ranges
from netling.core.tensor import Tensor
from netling.errors import InputError
from netling.nn import masking
from netling.nn.windows import Sizes, Spatial, Windowed

_FEW_TAPS = 9  # up to so many, one pass over all of a window beats one along each axis


def _padded(x: Tensor, padding: Padding, filler: float) -> Tensor:
    for axis, counts in enumerate(padding, 1):
        if any(counts):
            shapes = ((*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in counts)
            before, after = (full(shape, filler, x.dtype) for shape in shapes)
            x = concatenate([before, x, after], axis)
    return x


def _larger(first: Tensor, second: Tensor) -> Tensor:
    """On a tie the first wins, and gets the whole gradient. NaN wins too."""
    return where((second > first) | (second != second), second, first)


class _Pooling(Windowed):
    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: str | Sizes = "valid",
        **options: Any,
    ) -> None:
        self.pool_size = self.sizes("pool_size", pool_size)
        super().__init__(pool_size if strides is None else strides, padding, **options)
        if isinstance(self.padding, tuple) and any(map(operator.ge, self.padding, self.pool_size)):
            raise InputError(
                f"{type(self).__name__}'s padding must be less than its pool_size, "
                f"{pool_size}, but is {padding}: some windows would hold nothing else."
            )

    def _pooled(
        self, x: Tensor, combine: Callable[[Tensor, Tensor], Tensor], filler: float
    ) -> Tensor:
        padding = self.padding_for(x.shape, self.pool_size, (1,) * self.rank)
        x = _padded(of_one_type([x], FLOAT32)[0], padding, filler)
        at_once = math.prod(self.pool_size) <= _FEW_TAPS
        for axes in [range(self.rank)] if at_once else [[n] for n in reversed(range(self.rank))]:
            choices = [[range(length)] for length in x.shape]
            for axis in axes:
                size, stop = self.pool_size[axis], x.shape[axis + 1] - self.pool_size[axis] + 1
                choices[axis + 1] = [range(n, stop + n, self.strides[axis]) for n in range(size)]
            x = reduce(combine, [take_ranges(x, ranges) for ranges in itertools.product(*choices)])
        return x


class MaxPool2D(_Pooling):
    """The largest value in each window. Windows do not overlap, unless `strides` says so."""

    def forward(self, x: Tensor) -> Tensor:
        return self._pooled(x, _larger, -math.inf)


class AveragePooling2D(_Pooling):
    """The mean of each window. Padding does not count."""

    def forward(self, x: Tensor) -> Tensor:
        totals = self._pooled(x, operator.add, 0)
        if self.padding == "valid":
            return totals / math.prod(self.pool_size)
        return totals / self._pooled(ones((1, *x.shape[1:-1], 1)), operator.add, 0)


class GlobalAveragePooling2D(Spatial):
    """The mean of each channel over the whole image."""

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        return masking.reweighted(x, x.mask).mean(range(1, self.rank + 1))


class GlobalMaxPool2D(Spatial):
    """The largest value of each channel in the whole image."""

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        largest = masking.filled(x, x.mask, -math.inf).max(range(1, self.rank + 1))
        return largest if x.mask is None else masking.filled(largest, x.mask.any(1))


class MaxPool1D(MaxPool2D):
    """`MaxPool2D` for sequences."""

    rank = 1


class AveragePooling1D(AveragePooling2D):
    """`AveragePooling2D` for sequences."""

    rank = 1


class GlobalAveragePooling1D(GlobalAveragePooling2D):
    """The mean of each channel over all real steps."""

    rank = 1


class GlobalMaxPool1D(GlobalMaxPool2D):
    """The largest value of each channel in any real step."""

    rank = 1


# Keras knows each by two names.
MaxPooling1D, MaxPooling2D = MaxPool1D, MaxPool2D
GlobalMaxPooling1D, GlobalMaxPooling2D = GlobalMaxPool1D, GlobalMaxPool2D
AvgPool1D, AvgPool2D = AveragePooling1D, AveragePooling2D
