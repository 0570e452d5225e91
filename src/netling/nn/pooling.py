"""Pooling: layers that shrink images or sequences by reducing each window to one value."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

from netling.core.creation import arange, of_one_type, ones
from netling.core.dtypes import FLOAT32
from netling.core.maths import maximum, where
from netling.core.shapes import expand_dims, take_ranges
from netling.core.tensor import Tensor
from netling.errors import InputError
from netling.nn import masking
from netling.nn.repeated import compiled_when_repeated
from netling.nn.windows import Sizes, Spatial, Windowed, padded

_FEW_TAPS = 9  # up to so many, one pass over all of a window beats one along each axis


def _taps(length: int, size: int, stride: int) -> list[tuple[range, range]]:
    """The input positions that each tap (one position within the window) meets, as two slices.

    The first takes every `stride`th position, and the second a range of those. Taps can share the
    first, so the gradients of overlapping windows are added up in the smaller array.
    """
    count, taps = (length - size) // stride + 1, []
    for tap in range(size):
        shift, first = divmod(tap, stride)
        phase = range(first, (count - 1) * stride + size, stride)
        taps.append((phase, range(shift, shift + count)))
    return taps


class _Pooling(Windowed):
    """A subclass defines its reduction twice: of two arrays, and along an axis of one."""

    _combine: Callable[[Tensor, Tensor], Tensor]
    _reduce_axis: Callable[[Tensor, int], Tensor]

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

    @compiled_when_repeated
    def _pooled(self, x: Tensor, fill_value: float) -> Tensor:
        padding = self.padding_for(x.shape, self.pool_size, (1,) * self.rank)
        return self._reduced(padded(of_one_type([x], FLOAT32)[0], padding, fill_value))

    def _pooled_steps(self, x: Tensor, mask: Tensor, fill_value: float) -> tuple[Tensor, Tensor]:
        """The windows' results over real steps only, and which windows the rows alone have."""
        padding = self.padding_for(x.shape, self.pool_size, (1,) * self.rank)
        x = masking.filled(of_one_type([x], FLOAT32)[0], mask, fill_value)
        x, padding, mask = self.lined_up(x, mask, self.pool_size[0], padding, fill_value)
        return self._reduced(padded(x, padding, fill_value)), mask

    def _of_ones(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The result for ones at the real steps, and the mask of the windows that meet any."""
        result, mask = self._pooled_steps(ones((1, *x.shape[1:-1], 1)), mask, 0)
        return result, mask & (result > 0).any(range(2, x.ndim))

    def _reduced(self, x: Tensor) -> Tensor:
        if math.prod(self.pool_size) <= _FEW_TAPS:
            return self._tap_by_tap(x, range(self.rank))
        for axis in reversed(range(self.rank)):
            is_long = self.strides[axis] == self.pool_size[axis] > _FEW_TAPS
            x = self._window_by_window(x, axis) if is_long else self._tap_by_tap(x, [axis])
        return x

    def _tap_by_tap(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        choices = [[(range(length), range(length))] for length in x.shape]
        for axis in axes:
            choices[axis + 1] = _taps(x.shape[axis + 1], self.pool_size[axis], self.strides[axis])
        phase_of = cache(partial(take_ranges, x))
        taps = (zip(*each, strict=True) for each in itertools.product(*choices))
        return reduce(self._combine, [take_ranges(phase_of(phase), part) for phase, part in taps])

    def _window_by_window(self, x: Tensor, axis: int) -> Tensor:
        """Windows that lie side by side become an axis, so the code does not grow with them."""
        before, (length, *after) = x.shape[: axis + 1], x.shape[axis + 1 :]
        size = self.pool_size[axis]
        x = take_ranges(x, tuple(map(range, (*before, length - length % size, *after))))
        return self._reduce_axis(x.reshape(*before, length // size, size, *after), axis + 2)


class MaxPool2D(_Pooling):
    """The largest value in each window. Windows do not overlap, unless `strides` says so.

    On a tie the first wins, and gets the whole gradient. NaN wins too.
    """

    def forward(self, x: Tensor) -> Tensor:
        x, mask = self.split_mask(x)
        if mask is None:
            return self._pooled(x, -math.inf)
        (largest, _), (_, mask) = self._pooled_steps(x, mask, -math.inf), self._of_ones(x, mask)
        return masking.with_mask(masking.filled(largest, mask), mask)

    @staticmethod
    def _combine(first: Tensor, second: Tensor) -> Tensor:
        return where((second > first) | (second != second), second, first)

    @staticmethod
    def _reduce_axis(x: Tensor, axis: int) -> Tensor:
        places = arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        return where(places == expand_dims(x.argmax(axis), axis), x, 0).sum(axis)


class AveragePooling2D(_Pooling):
    """The mean of each window. Padding does not count."""

    _combine, _reduce_axis = staticmethod(operator.add), staticmethod(Tensor.sum)

    def forward(self, x: Tensor) -> Tensor:
        x, mask = self.split_mask(x)
        if mask is not None:
            (totals, _), (counts, mask) = self._pooled_steps(x, mask, 0), self._of_ones(x, mask)
            return masking.with_mask(masking.filled(totals / maximum(counts, 1), mask), mask)
        totals = self._pooled(x, 0)
        if self.padding == "valid":
            return totals / math.prod(self.pool_size)
        return totals / self._pooled(ones((1, *x.shape[1:-1], 1)), 0)


class _GlobalPooling(Spatial):
    """With `keepdims`, the pooled axes stay, with length 1."""

    _only_computes = True

    def __init__(self, keepdims: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.keepdims = keepdims


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean of each channel over the whole image."""

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        return x.mean(range(1, self.rank + 1), self.keepdims)


class GlobalMaxPool2D(_GlobalPooling):
    """The largest value of each channel in the whole image."""

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        return x.max(range(1, self.rank + 1), self.keepdims)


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
