"""Matmul and convolution: a tile of results stays in registers while its terms are summed."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from netling.backends.cpu.codegen.body import Position, needs_exact_tail, run_body
from netling.backends.cpu.codegen.builder import BYTE, LONG, POINTER, Index, KernelBuilder, long
from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector, vector_type
from netling.backends.cpu.kernels import Access, Kernel, MatMul, loads
from netling.backends.cpu.target import L2_CACHE
from netling.core.dtypes import ALIGNMENT

_STEPS_AHEAD = 8
FLOAT = ELEMENTS["float32"]


class MatMulWriter:
    """Writes a `MatMul` kernel. Threads divide its tiles among them."""

    def __init__(self, builder: KernelBuilder, kernel: Kernel, anchor: MatMul) -> None:
        self.builder, self.code, self.kernel, self.anchor = builder, builder.code, kernel, anchor
        *self.batch, self.rows, self.columns = kernel.shape
        self.lanes = builder.target.lanes_for(self.columns)
        self.vector = vector_type("float32", self.lanes)
        self.tiles = -(-self.rows // anchor.rows)
        self.panels = -(-self.columns // (anchor.vectors * self.lanes))
        self.row_stride, *lefts = anchor.left.strides[len(self.batch) :]
        self.depth_strides = list(zip(lefts, anchor.right.strides[len(self.batch) :], strict=False))
        self.exact_tail = needs_exact_tail(kernel.accesses)

    def write(self) -> None:
        self.builder.parallel_for(math.prod(self.batch) * self.tiles * self.panels, self.unit)

    def unit(self, number: Index) -> None:
        builder, anchor = self.builder, self.anchor
        grid = [*self.batch, self.tiles]
        grid.insert(anchor.panel_place, self.panels)
        indices = builder.unravel(number, grid)
        panel = indices.pop(anchor.panel_place)
        *batch, tile = indices
        whole = [self.lanes] * anchor.vectors
        vectors, short = divmod(self.columns - (self.panels - 1) * sum(whole), self.lanes)
        if short and not self.exact_tail and not needs_exact_tail([anchor.right]):
            short = self.lanes
        last = [self.lanes] * vectors
        if short:
            last.append(short)
        if last == whole or self.panels == 1:
            self.tile(batch, tile, panel, last)
        else:
            builder.if_else(
                self.code.icmp_signed("<", panel, long(self.panels - 1)),
                lambda: self.tile(batch, tile, panel, whole),
                lambda: self.tile(batch, tile, self.panels - 1, last),
            )

    def tile(self, batch: Sequence[Index], tile: Index, panel: Index, counts: list[int]) -> None:
        """One tile, with `counts` elements in each of its vectors."""
        builder, anchor = self.builder, self.anchor
        row = new_row = builder.times(tile, anchor.rows)
        if self.rows % anchor.rows:  # the last tile overlaps its neighbour instead of being short
            row = builder.minimum(row, self.rows - anchor.rows)
        column = builder.times(panel, anchor.vectors * self.lanes)
        right = self.panel_start(batch, panel)
        if anchor.prefetch:
            self.prefetch([*batch, row, column], len(counts))
        if anchor.unrolled:
            totals = self.multiply([*batch, row], right, counts)
            corner = Position(builder, [*batch, row, column], self.lanes, self.lanes)
            for number, total in enumerate(totals):
                down, across = divmod(number, len(counts))
                shift = [0] * len(batch) + [down, across * self.lanes]
                run_body(self.kernel, corner.shifted(shift, counts[across]), self.wrap(total))
            return
        spill = self.scratch(anchor.rows * len(counts))
        self.multiply_into(spill, [*batch, row], right, counts)
        first = builder.subtract(new_row, row) if self.rows % anchor.rows else 0
        self.run_body_on_rows(spill, [*batch, row, column], first, anchor.rows, counts)

    def prefetch(self, corner: Sequence[Index], vectors: int) -> None:
        """Prefetch what the body will read for a tile, such as weights and Adam's moments."""
        builder = self.builder
        large = [each for each in loads(self.kernel.body) if all(each.strides[-2:])]

        def row(down: Index) -> None:
            for access in large:
                start = builder.address(
                    access, [*corner[:-2], builder.add(corner[-2], down), corner[-1]]
                )
                length = vectors * self.lanes * access.strides[-1] * np.dtype(access.dtype).itemsize
                for offset in range(0, min(length, 8 * ALIGNMENT) + 1, ALIGNMENT):
                    builder.prefetch(builder.moved(start, offset, BYTE), near=False)

        builder.loop(0, self.anchor.rows, row)

    def panel_start(self, batch: Sequence[Index], panel: Index) -> Any:
        start = self.start_of(self.anchor.right, batch)
        return self.builder.moved(start, self.builder.times(panel, self.anchor.panel_stride), FLOAT)

    def start_of(self, operand: Access, indices: Sequence[Index]) -> Any:
        return self.builder.address(
            operand, [*indices, *[0] * (len(operand.strides) - len(indices))]
        )

    def wrap(self, value: Any) -> Vector:
        return Vector(self.code, value, "float32")

    def scratch(self, vectors: int) -> Any:
        memory = self.builder.entry.alloca(self.vector, vectors)
        memory.type = POINTER
        return memory

    def zeros(self, counts: list[int]) -> list[Any]:
        return [Vector.full(self.code, "float32", self.lanes, 0).value] * (
            self.anchor.rows * len(counts)
        )

    def accumulate(
        self, left: Any, right: Any, counts: list[int], totals: Sequence[Any]
    ) -> list[Any]:
        """Add one column of the left operand times one row of the right to a tile."""
        builder, anchor, lanes = self.builder, self.anchor, self.lanes
        stride = anchor.right.strides[-1]
        vectors = [
            builder.load(
                anchor.right, builder.moved(right, n * lanes * stride, FLOAT), stride, lanes, count
            )
            for n, count in enumerate(counts)
        ]
        results: list[Any] = []
        for row in range(anchor.rows):
            pointer = builder.moved(left, row * self.row_stride, FLOAT)
            number = builder.load(anchor.left, pointer, 0, lanes, lanes)
            for vector in vectors:
                results.append(
                    number.call("fmuladd", vector, self.wrap(totals[len(results)])).value
                )
        return results

    def multiply(self, row: Sequence[Index], right: Any, counts: list[int]) -> list[Any]:
        """The tile that begins at `row`, for the panel that begins at `right`."""
        return self._multiply(counts, *self.loop_operands(row, right))

    def loop_operands(self, row: Sequence[Index], right: Any) -> list[Any]:
        """The start of both operands and the length of each loop, with zero padding skipped."""
        builder, anchor = self.builder, self.anchor
        starts: list[Index] = [0] * len(anchor.depth)
        stops: list[Index] = list(anchor.depth)

        def steps_to(distance: Index, step: int) -> Index:
            distance = builder.add(builder.maximum(distance, 0), step - 1)
            return self.code.udiv(long(distance), long(step)) if step > 1 else distance

        for loop, step, factors, offset, length in anchor.bounds:
            first = reduce(builder.add, map(builder.times, row, factors), offset)
            starts[loop] = builder.maximum(starts[loop], steps_to(builder.subtract(0, first), step))
            stops[loop] = builder.minimum(
                stops[loop], steps_to(builder.subtract(length, first), step)
            )
        for start, (_, stride) in zip(starts, self.depth_strides, strict=True):
            right = builder.moved(right, builder.times(start, stride), FLOAT)
        left = builder.address(anchor.left, [*row, *starts])
        return [left, right, *map(builder.subtract, stops, starts)]

    def multiply_into(
        self, spill: Any, row: Sequence[Index], right: Any, counts: list[int]
    ) -> None:
        """`multiply` in a function of its own, where a long body's constants take no registers."""
        operands = self.loop_operands(row, right)
        varying = [each for each in operands if not isinstance(each, int)]
        kinds = [POINTER] * 3 + [LONG] * (len(varying) - 2)
        module, signature = self.code.module, ir.FunctionType(ir.VoidType(), kinds)
        inner = KernelBuilder(
            module, module.get_unique_name("tile"), self.builder.target, signature
        )
        inner.function.linkage = "internal"
        writer, given = MatMulWriter(inner, self.kernel, self.anchor), iter(inner.function.args)
        totals = next(given)
        own = [each if isinstance(each, int) else next(given) for each in operands]
        writer.store(totals, writer._multiply(counts, *own))
        inner.code.ret_void()
        self.code.call(inner.function, [spill, *varying])

    def store(self, spill: Any, totals: Sequence[Any]) -> None:
        for number, total in enumerate(totals):
            self.code.store(total, self.builder.moved(spill, number, self.vector), align=4)

    def _multiply(self, counts: list[int], *operands: Any) -> list[Any]:
        length, (stride, _) = self.anchor.depth[-1], self.depth_strides[-1]

        def step(left: Any, right: Any, totals: Sequence[Any]) -> list[Any]:
            if stride > 1 and length * stride > L2_CACHE:
                # Steps lie too far apart for the processor to fetch ahead by itself.
                ahead = _STEPS_AHEAD * stride + self.anchor.rows
                self.builder.prefetch(self.builder.moved(left, ahead, FLOAT))
            return self.accumulate(left, right, counts, totals)

        return self.nested(step, self.depth_strides, self.zeros(counts), *operands)

    def nested(
        self,
        step: Callable[[Any, Any, Sequence[Any]], list[Any]],
        strides: Sequence[tuple[int, int]],
        totals: Sequence[Any],
        left: Any,
        right: Any,
        *lengths: Index,
    ) -> list[Any]:
        """Take `step` in a nest of loops, in which both operands move on by their strides."""
        if not lengths:
            return step(left, right, totals)

        def iteration(_: Index, left: Any, right: Any, *totals: Any) -> list[Any]:
            results = self.nested(step, strides[1:], totals, left, right, *lengths[1:])
            return [*map(self.builder.moved, (left, right), strides[0], [FLOAT] * 2), *results]

        is_limited = not isinstance(lengths[0], int)
        return self.builder.loop(0, lengths[0], iteration, [left, right, *totals], is_limited)[2:]

    def run_body_on_rows(
        self, totals: Any, corner: Sequence[Index], first: Index, stop: Index, counts: list[int]
    ) -> None:
        """Run the body over results in memory, in loops, so that it is written only once."""
        builder = self.builder
        whole = counts.count(self.lanes) if self.exact_tail else len(counts)

        def vector(down: Index, across: Index, count: int) -> None:
            number = builder.add(builder.times(down, len(counts)), across)
            total = self.code.load(
                builder.moved(totals, number, self.vector), typ=self.vector, align=4
            )
            column = builder.add(corner[-1], builder.times(across, self.lanes))
            indices = [*corner[:-2], builder.add(corner[-2], down), column]
            run_body(self.kernel, Position(builder, indices, self.lanes, count), self.wrap(total))

        def row(down: Index) -> None:
            builder.loop(0, whole, lambda across: vector(down, across, self.lanes))
            if whole < len(counts):
                vector(down, whole, counts[-1])

        builder.loop(first, stop, row)
