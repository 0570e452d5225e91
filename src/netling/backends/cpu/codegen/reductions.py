"""Sums, maxima and minima. One thread computes each output, so thread counts change no bit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from netling.backends.cpu.codegen.body import Position, evaluate, run_body
from netling.backends.cpu.codegen.builder import Index, KernelBuilder
from netling.backends.cpu.codegen.maths import ELEMENTWISE, cast
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Kernel, Reduction
from netling.core.reductions import LONG_SUM

_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}
_LIMITS = {"int32": (-(2**31), 2**31 - 1), "uint32": (0, 2**32 - 1)}
_CHAINS = 4  # independent totals, so that an addition does not wait for the one before
_SHORT_PROLOGUE = 6  # instructions; longer ones hide that wait by themselves


def write_reduction(kernel: Kernel, anchor: Reduction, position: Position) -> None:
    reducer = _Reducer(anchor, position)
    total = reducer.along_rows() if anchor.along_rows else reducer.across_rows()
    if total.dtype == "float64":
        total = total.converted("fptrunc", "float32")
    run_body(kernel, position, total)


class _Reducer:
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

        def add(first: Index, totals: Sequence[Any]) -> list[Any]:
            return [
                self.combine(self.wrap(total), term(builder.add(first, chain))).value
                for chain, total in enumerate(totals)
            ]

        totals = builder.loop(
            0,
            count // chains,
            lambda iteration, *totals: add(builder.times(iteration, chains), totals),
            [self.start(lanes).value] * chains,
        )
        while len(totals) > 1:
            totals = [*totals[2:], self.combine(*map(self.wrap, totals[:2])).value]
        totals = builder.loop(count - count % chains, count, lambda n, *rest: add(n, rest), totals)
        return self.wrap(totals[0])

    def wrap(self, value: Any) -> Vector:
        return Vector(self.builder.code, value, self.dtype)

    def across_rows(self) -> Vector:
        """Each lane accumulates its own output."""
        position, shape = self.position, self.anchor.shape

        def term(number: Index) -> Vector:
            indices = [*position.indices, *self.builder.unravel(number, shape)]
            return self.term(indices, position.lanes, position.count, len(position.indices) - 1)

        return self.total(math.prod(shape), position.lanes, term)

    def along_rows(self) -> Vector:
        """Each output takes whole vectors, whose lanes are combined at the end."""
        builder, position, code = self.builder, self.position, self.builder.code

        def one_lane(lane: Index, result: Any) -> list[Any]:
            total = self.one_output(
                [*position.indices[:-1], builder.add(position.indices[-1], lane)]
            )
            if position.lanes == 1:
                return [total.value]
            here = builder.splat(lane, position.lanes)
            is_here = here.equals(Vector.lane_numbers(code, position.lanes))
            return [total.shuffled([0] * position.lanes).where(is_here, self.wrap(result)).value]

        return self.wrap(
            builder.loop(0, position.count, one_lane, [self.start(position.lanes).value])[0]
        )

    def one_output(self, output: Sequence[Index]) -> Vector:
        builder, (*outer, length) = self.builder, self.anchor.shape
        lanes = builder.target.lanes_for(length)
        whole, short = divmod(length, lanes)

        def row(number: Index) -> Vector:
            indices = [*output, *builder.unravel(number, outer)]
            total = self.total(
                whole,
                lanes,
                lambda n: self.term([*indices, builder.times(n, lanes)], lanes, lanes, -1),
            )
            if not short:
                return total
            end = self.term([*indices, whole * lanes], lanes, short, -1)
            inside = Vector.lane_numbers(builder.code, lanes) < short
            return self.combine(total, end.where(inside, self.neutral))

        (value,) = builder.loop(
            0,
            math.prod(outer),
            lambda number, total: [self.combine(self.wrap(total), row(number)).value],
            [self.start(lanes).value],
        )
        return self.wrap(value).across(self.combine)
