"""Sums, maxima and minima. One thread computes each output, so thread counts change no bit."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from netling.backends.cpu.codegen.body import (
    Position,
    each_block,
    evaluate,
    needs_exact_tail,
    run_body,
)
from netling.backends.cpu.codegen.builder import Index, KernelBuilder
from netling.backends.cpu.codegen.maths import ELEMENTWISE, cast
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Kernel, Reduction, loads

_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}
_LIMITS = {"int32": (-(2**31), 2**31 - 1), "uint32": (0, 2**32 - 1)}


def write_reduction(builder: KernelBuilder, kernel: Kernel, anchor: Reduction) -> None:
    shape = kernel.shape
    exact_tail = anchor.along_rows or needs_exact_tail(kernel.accesses)
    exact_tail |= needs_exact_tail(loads(anchor.body), len(shape) - 1)
    for positions in each_block(builder, shape, exact_tail, anchor.vectors):
        for position, total in zip(positions, Reducer(anchor, positions).results(), strict=True):
            run_body(kernel, position, total)


class Reducer:
    """Writes the reduction for neighbouring vectors of outputs. Along rows, it takes only one."""

    def __init__(self, anchor: Reduction, positions: Sequence[Position]) -> None:
        self.anchor, self.positions = anchor, positions
        self.builder: KernelBuilder = positions[0].builder
        self.combine = ELEMENTWISE[_COMBINE[anchor.operation]]
        self.dtype = anchor.dtype
        low, high = _LIMITS.get(self.dtype, (-math.inf, math.inf))
        self.neutral = {"sum": 0, "max": low, "min": high}[anchor.operation]

    def results(self) -> list[Vector]:
        totals = [self.along_rows()] if self.anchor.along_rows else self.across_rows()
        if self.dtype == "float64":
            return [each.converted("fptrunc", "float32") for each in totals]
        return totals

    def term(self, position: Position) -> Vector:
        value = evaluate(self.anchor.body, position)[-1]
        return value if value.dtype == self.dtype else cast(value, self.dtype)

    def start(self, lanes: int) -> Vector:
        return Vector.full(self.builder.code, self.dtype, lanes, self.neutral)

    def totals(
        self, count: Index, lanes: int, terms: Callable[[Index], list[Position]]
    ) -> list[Vector]:
        """For each vector of outputs, combine its place in `terms(0)` to `terms(count - 1)`."""
        builder, width = self.builder, len(self.positions)

        def with_terms(totals: list[Vector], places: list[Position]) -> list[Vector]:
            return list(map(self.combine, totals, map(self.term, places)))

        chains = max(self.anchor.chains // width, 1)
        iterations, rest = builder.divmod(count, chains)
        totals = [self.start(lanes)] * (chains * width)
        for iteration in builder.range(0, iterations, totals, maybe_never=True):
            first = builder.times(iteration, chains)
            places = [each for n in range(chains) for each in terms(builder.add(first, n))]
            totals[:] = with_terms(totals, places)
        while len(totals) > width:
            totals = [*totals[2 * width :], *map(self.combine, totals, totals[width : 2 * width])]
        if rest:
            done = builder.subtract(count, rest)
            for number in builder.range(done, count, totals, maybe_never=True):
                totals[:] = with_terms(totals, terms(number))
        return totals

    def across_rows(self) -> list[Vector]:
        """Each lane accumulates its own output."""
        first, shape = self.positions[0], self.anchor.shape

        def terms(number: Index) -> list[Position]:
            indices = [*first.indices, *self.builder.unravel(number, shape)]
            row = Position(self.builder, indices, first.lanes, first.count, len(first.indices) - 1)
            return [row.shifted(*x.shift, *[0] * len(shape), count=x.count) for x in self.positions]

        return self.totals(self.builder.product(shape), first.lanes, terms)

    def along_rows(self) -> Vector:
        """Each output takes whole vectors, whose lanes are combined at the end."""
        builder = self.builder
        (position,) = self.positions
        lanes = position.lanes
        *row, column = position.indices
        results = [self.start(lanes)]
        for lane in builder.range(0, position.count, results):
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
        lanes = builder.lanes_for(length)
        whole, short = builder.divmod(length, lanes)

        def place(row: list[Index], number: Index, count: Index = lanes) -> list[Position]:
            return [Position(builder, [*output, *row, builder.times(number, lanes)], lanes, count)]

        totals = [self.start(lanes)]
        for number in builder.range(0, builder.product(outer), totals):
            row = builder.unravel(number, outer)
            (total,) = self.totals(whole, lanes, partial(place, row))
            if short:
                end = self.term(*place(row, whole, short))
                inside = builder.first_lanes(short, lanes)
                total = self.combine(total, end.where(inside, self.neutral))
            totals[0] = self.combine(totals[0], total)
        return totals[0].across(self.combine)
