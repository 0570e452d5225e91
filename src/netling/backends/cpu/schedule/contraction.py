"""One form for matmuls and convolutions, a tensor contraction, so that one kernel serves both."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from netling.backends.cpu.kernels import LoopBounds
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import L2_CACHE
from netling.core.dtypes import Shape
from netling.core.graph import Node


class IndexedView(NamedTuple):
    """For each axis of `view`, its index is an offset plus multiples of the contraction's indices.

    An index outside the view stands for a zero, which is how a convolution is padded.
    """

    view: View
    factors: Sequence[dict[int, int]]
    offsets: Sequence[int]

    def own_axis(self, axis: int) -> int | None:
        """The view's axis along which one of the contraction's moves."""
        return next((own for own, each in enumerate(self.factors) if axis in each), None)

    def stride(self, axis: int) -> int:
        own = self.own_axis(axis)
        return 0 if own is None else self.factors[own][axis] * self.view.strides[own]

    def overhang(self, own: int, lengths: Sequence[int]) -> tuple[int, int]:
        """How far indices reach beyond the start and the end of one of the view's axes."""
        last = sum(factor * (lengths[axis] - 1) for axis, factor in self.factors[own].items())
        return -self.offsets[own], max(self.offsets[own] + last + 1 - self.view.shape[own], 0)

    def spread(self, axes: Sequence[int], lengths: Sequence[int]) -> View:
        """A view with one axis for each of the given axes of the contraction."""
        start = self.view.offset + sum(map(int.__mul__, self.offsets, self.view.strides))
        shape = tuple(lengths[axis] for axis in axes)
        return View(self.view.buffer, shape, tuple(map(self.stride, axes)), start)


class Contraction(NamedTuple):
    """Axes are numbers into `lengths`. Products are summed over `depth`; the rest are results."""

    lengths: Sequence[int]
    depth: Sequence[int]
    left: IndexedView
    right: IndexedView
    groups: Sequence[int] = ()  # the axis of a grouped convolution along which both operands move

    @classmethod
    def of(cls, node: Node, shape: Shape, left: View, right: View) -> Contraction:
        """The result has `shape`, and its axes come first."""
        count, last = len(shape), len(shape) - 1
        zeros = [0] * count
        batch = [{axis: 1} for axis in range(count - 2)]
        if node.operation == "matmul":
            return cls(
                (*shape, left.shape[-1]),
                [count],
                IndexedView(left, [*batch, {last - 1: 1}, {count: 1}], zeros),
                IndexedView(right, [*batch, {count: 1}, {last: 1}], zeros),
            )
        rank = len(node.attributes["strides"])
        *taps, channel = depth = range(count, count + rank + 1)
        groups = [{axis: 1} for axis in range(rank + 1, last)]
        steps = zip(node.attributes["strides"], node.attributes["dilations"], strict=True)
        windows = [{n + 1: stride, taps[n]: gap} for n, (stride, gap) in enumerate(steps)]
        starts = [0, *(-before for before, _ in node.attributes["padding"]), *zeros[rank + 1 :]]
        kernel = [*({axis: 1} for axis in taps), *groups, {channel: 1}, {last: 1}]
        return cls(
            (*shape, *right.shape[:rank], right.shape[-2]),
            depth,
            IndexedView(left, [{0: 1}, *windows, *groups, {channel: 1}], starts),
            IndexedView(right, kernel, zeros),
            range(rank + 1, last),
        )

    @property
    def results(self) -> list[int]:
        return [axis for axis in range(len(self.lengths)) if axis not in self.depth]

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.lengths[axis] for axis in axes)

    @property
    def segments(self) -> int:
        """Into how many parts the sum is best cut, so that each part's data fits a cache."""
        data = self.left.view.size + self.right.view.size
        return max(min(-(-2 * data // L2_CACHE), data // (2 * self.size(self.results))), 1)

    def swapped(self) -> Contraction:
        return self._replace(left=self.right, right=self.left)

    def axes_of_left(self) -> list[int]:
        """The result's axes along which only the left operand moves."""
        return [axis for axis in self.results if self.right.own_axis(axis) is None]

    def in_segments(self, axis: int, count: int) -> Contraction:
        """With about `count` partial sums along a depth axis, on a new last axis of the result."""
        length = -(-self.lengths[axis] // count)
        new = len(self.lengths)
        lengths = [*self.lengths, -(-self.lengths[axis] // length)]
        lengths[axis] = length

        def split(operand: IndexedView) -> IndexedView:
            factors = [f | {new: f[axis] * length} if axis in f else f for f in operand.factors]
            return operand._replace(factors=factors)

        return self._replace(lengths=lengths, left=split(self.left), right=split(self.right))

    def _overhanging(self) -> list[tuple[dict[int, int], int, int]]:
        return [
            (factors, operand.offsets[own], operand.view.shape[own])
            for operand in (self.left, self.right)
            for own, factors in enumerate(operand.factors)
            if any(operand.overhang(own, self.lengths))
        ]

    def share_inside(self, tiled: Sequence[int]) -> float:
        """The share of terms that remain when padding is skipped, but along the `tiled` axes."""
        share = 1.0
        for factors, offset, length in self._overhanging():
            if not factors.keys() & tiled:
                steps = (np.arange(self.lengths[axis]) * factor for axis, factor in factors.items())
                indices = offset + reduce(np.add.outer, steps)
                share *= float(np.mean((indices >= 0) & (indices < length)))
        return share

    def in_loops(
        self, batch: Sequence[int], innermost: int | None
    ) -> tuple[Contraction, tuple[LoopBounds, ...]]:
        """With the depth's axes as nested loops, and the limits that keep those inside the arrays.

        Neighbours that lie one after the other in both operands share a loop.
        """
        overhanging = self._overhanging()
        limited = {axis for factors, _, _ in overhanging for axis in factors}
        long = [n for n in self.depth if self.lengths[n] > 1 or n in limited or n == innermost]
        long.sort(key=lambda n: (n == innermost, self.lengths[n] > 1, -abs(self.right.stride(n))))
        lengths, loops = list(self.lengths), list[int]()
        for axis in long or self.depth[-1:]:
            if loops and limited.isdisjoint((loops[-1], axis)) and self._follow(loops[-1], axis):
                lengths[axis] *= lengths[loops.pop()]
            loops.append(axis)
        bounds = []
        for factors, offset, length in overhanging:
            outer = tuple(factors.get(axis, 0) for axis in batch)
            for number, axis in enumerate(loops):
                if axis in factors:
                    bounds.append(LoopBounds(number, factors[axis], outer, offset, length))
        return self._replace(lengths=lengths, depth=loops), tuple(bounds)

    def _follow(self, outer: int, inner: int) -> bool:
        operands = self.left, self.right
        return all(x.stride(outer) == x.stride(inner) * self.lengths[inner] for x in operands)
