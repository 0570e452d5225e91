"""Buffers, and the strided views through which kernels see them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import INT32, DType, Shape


@dataclass(eq=False)
class Buffer:
    """Memory for one array: the caller's, or else a stretch of the program's arena."""

    dtype: DType
    size: int
    external: bool = False
    content: bytes | None = None  # for a constant
    within: Buffer | None = None  # for a row pointer, which moves through that buffer
    shared_by: int = 0  # the stride along which threads split it, if not its outermost

    @property
    def whole(self) -> Buffer:
        return self.within or self


class View(NamedTuple):
    """An array within a buffer. Offset and strides count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> View:
        """A contiguous array in row-major order."""
        return cls(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def long_axes(self) -> list[tuple[int, int]]:
        """The length and stride of each axis that is longer than 1."""
        return [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != 1]

    def same_elements(self, other: View) -> bool:
        """Whether both visit the same addresses in the same order."""
        if self.buffer is not other.buffer or self.size != other.size:
            return False
        return self == other or self.broadcast(self.shape) == other.reshaped(self.shape)

    def contiguous_axis(self) -> int | None:
        for axis, length in enumerate(self.shape):
            if length > 1 and self.strides[axis] == 1:
                return axis
        return None

    def memory_order(self) -> list[int]:
        """The axes from the outermost to the innermost."""
        strides = [
            abs(stride) if n > 1 and stride else math.inf
            for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        return sorted(range(len(strides)), key=lambda axis: -strides[axis])

    def rank_of(self, stride: int) -> float:
        """The axis with the highest rank is the one to cut the array along."""
        return math.inf if abs(stride) == self.buffer.shared_by != 0 else abs(stride)

    def rows(self, start: int, stop: int, axis: int = 0) -> View:
        ranges = list(map(range, self.shape))
        ranges[axis] = range(start, stop)
        return self.sliced(ranges)

    def row(self, index: int) -> View:
        return self.rows(index, index + 1).split(self.shape[1:])

    def transposed(self, axes: Sequence[int]) -> View:
        buffer, shape, strides, offset = self
        shape, strides = tuple([shape[n] for n in axes]), tuple([strides[n] for n in axes])
        return View(buffer, shape, strides, offset)

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape and 1 not in shape:
            return self
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def unrepeated(self) -> View:
        """The view with each broadcast axis cut down to length 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(length if stride else 1 for length, stride in pairs))

    def sliced(self, ranges: Sequence[range]) -> View:
        pairs = list(zip(ranges, self.strides, strict=True))
        strides = tuple(taken.step * stride for taken, stride in pairs)
        offset = self.offset + sum(taken.start * stride for taken, stride in pairs)
        return View(self.buffer, tuple(map(len, ranges)), strides, offset)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        if not self.size:
            return View.of(self.buffer, shape)
        if shape == self.shape:
            return self.broadcast(shape)
        axes = self.long_axes()
        strides = []
        remaining, stride = 1, 0
        for length in reversed(shape):
            while remaining % length:
                next_length, next_stride = axes.pop()
                if remaining == 1:
                    stride = next_stride
                elif next_stride != stride * remaining:
                    return None
                remaining *= next_length
            strides.append(stride if length > 1 else 0)
            remaining //= length
            stride *= length
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset)

    def split(self, shape: Shape) -> View:
        """`reshaped` where it cannot fail: axes are only split, or added or dropped at length 1."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def new_array(shape: Shape, dtype: DType, external: bool = False) -> View:
    return View.of(Buffer(dtype, math.prod(shape), external), shape)


def constant(content: bytes, dtype: DType) -> View:
    return View.of(Buffer(dtype, 1, content=content), ())


def arange(length: int) -> View:
    return View.of(
        Buffer(INT32, length, content=np.arange(length, dtype=INT32).tobytes()), (length,)
    )


def merged_shape(views: Sequence[View], start: int, stop: int) -> Shape:
    """The views' lengths from axis `start` to `stop`, with neighbours merged where all allow."""
    shape: list[int] = []
    previous = None
    for axis in range(start, stop):
        length = views[0].shape[axis]
        if length == 1:
            continue
        if previous is not None and all(
            view.strides[previous] == view.strides[axis] * length for view in views
        ):
            shape[-1] *= length
        else:
            shape.append(length)
        previous = axis
    return tuple(shape) or (1,)
