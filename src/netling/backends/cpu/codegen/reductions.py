"""Sums, maxima and minima. One thread computes each output, so thread counts change no bit."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from netling.backends.cpu.codegen.body import Position, evaluate
from netling.backends.cpu.codegen.builder import Index, KernelBuilder
from netling.backends.cpu.codegen.maths import ELEMENTWISE, cast
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Reduction
from netling.core.reductions import LONG_SUM

_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}
_LIMITS = {"int32": (-(2**31), 2**31 - 1), "uint32": (0, 2**32 - 1)}
_CHAINS = 4  # independent totals, so that an addition does not wait for the one before
_SHORT_PROLOGUE = 6  # instructions; longer ones hide that wait by themselves


class Reducer:
    """Writes the reduction for one vector of outputs."""

    def __init__(self, anchor: Reduction, position: Position) -> None:
        self.anchor, self.position = anchor, position
        self.builder: KernelBuilder = position.builder
        self.combine = ELEMENTWISE[_COMBINE[anchor.operation]]
        self.dtype = anchor.body[-1].dtype
        terms = math.prod(anchor.shape) // (self.builder.target.lanes if anchor.along_rows else 1)
        if anchor.operation == "sum" and self.dtype == "float32" and terms >= LONG_SUM:
            self.dtype = "float64"
        low, high = _LIMITS.get(self.dtype, (-math.inf, math.inf))
        self.neutral = {"sum": 0, "max": low, "min": high}[anchor.operation]

    def result(self) -> Vector:
        total = self.along_rows() if self.anchor.along_rows else self.across_rows()
        return total.converted("fptrunc", "float32") if self.dtype == "float64" else total

    def term(self, indices: Sequence[Index], lanes: int, count: int, axis: int) -> Vector:
        value = evaluate(self.anchor.body, Position(self.builder, indices, lanes, count, axis))[-1]
        return value if value.dtype == self.dtype else cast(value, self.dtype)

    def start(self, lanes: int) -> Vector:
        return Vector.full(self.builder.code, self.dtype, lanes, self.neutral)

    def total(self, count: int, lanes: int, term: Callable[[Index], Vector]) -> Vector:
        """Combine `term(0)` to `term(count - 1)`."""
        builder = self.builder
        chains = 1
        if len(self.anchor.body) <= _SHORT_PROLOGUE and count >= 16:
            chains = _CHAINS if count >= 64 or not count % _CHAINS else 1
        totals = [self.start(lanes)] * chains
        for iteration in builder.range(0, count // chains, totals):
            first = builder.times(iteration, chains)
            for chain in range(chains):
                totals[chain] = self.combine(totals[chain], term(builder.add(first, chain)))
        while len(totals) > 1:
            totals = [*totals[2:], self.combine(*totals[:2])]
        for number in builder.range(count - count % chains, count, totals):
            totals[0] = self.combine(totals[0], term(number))
        return totals[0]

    def across_rows(self) -> Vector:
        """Each lane accumulates its own output."""
        position, shape = self.position, self.anchor.shape

        def term(number: Index) -> Vector:
            indices = [*position.indices, *self.builder.unravel(number, shape)]
            return self.term(indices, position.lanes, position.count, len(position.indices) - 1)

        return self.total(math.prod(shape), position.lanes, term)

    def along_rows(self) -> Vector:
        """Each output takes whole vectors, whose lanes are combined at the end."""
        builder = self.builder
        lanes = self.position.lanes
        *row, column = self.position.indices
        results = [self.start(lanes)]
        for lane in builder.range(0, self.position.count, results):
            total = self.one_output([*row, builder.add(column, lane)])
            if lanes > 1:
                is_here = builder.splat(lane, lanes).equals(
                    Vector.lane_numbers(builder.code, lanes)
                )
                total = total.shuffled([0] * lanes).where(is_here, results[0])
            results[0] = total
        return results[0]

    def one_output(self, output: Sequence[Index]) -> Vector:
        builder = self.builder
        *outer, length = self.anchor.shape
        lanes = builder.target.lanes_for(length)
        whole, short = divmod(length, lanes)

        def term(row: list[Index], number: Index, count: int = lanes) -> Vector:
            return self.term([*output, *row, builder.times(number, lanes)], lanes, count, -1)

        totals = [self.start(lanes)]
        for number in builder.range(0, math.prod(outer), totals):
            row = builder.unravel(number, outer)
            total = self.total(whole, lanes, partial(term, row))
            if short:
                end = term(row, whole, short)
                inside = Vector.lane_numbers(builder.code, lanes) < short
                total = self.combine(total, end.where(inside, self.neutral))
            totals[0] = self.combine(totals[0], total)
        return totals[0].across(self.combine)
