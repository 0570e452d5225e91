"""Matmul and convolution: a tile of results stays in registers while its terms are summed."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir

from netling.backends.cpu.codegen.body import Position, needs_exact_tail, registers_for, run_body
from netling.backends.cpu.codegen.builder import BYTE, LONG, POINTER, Index, KernelBuilder, long
from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector, vector_type
from netling.backends.cpu.kernels import Access, Kernel, MatMul, loads
from netling.core.dtypes import ALIGNMENT, Shape

_STEPS_AHEAD = 8
_FLOAT = ELEMENTS["float32"]


class MatMulWriter:
    """Writes a `MatMul` kernel. Threads divide its tiles among them."""

    def __init__(self, builder: KernelBuilder, kernel: Kernel, anchor: MatMul) -> None:
        self.builder = builder
        self.code = builder.code
        self.kernel = kernel
        self.anchor = anchor
        *self.batch, self.rows, self.columns = kernel.shape
        self.lanes = builder.target.lanes_for(self.columns)
        self.vector = vector_type("float32", self.lanes)
        self.tiles = -(-self.rows // anchor.rows)
        self.panels = -(-self.columns // (anchor.vectors * self.lanes))
        self.row_stride, *lefts = anchor.left.strides[len(self.batch) :]
        self.depth_strides = list(zip(lefts, anchor.right.strides[len(self.batch) :], strict=False))
        self.exact_tail = needs_exact_tail(kernel.accesses)

    def write(self) -> None:
        builder, anchor = self.builder, self.anchor
        whole = [self.lanes] * anchor.vectors
        vectors, short = divmod(self.columns - (self.panels - 1) * sum(whole), self.lanes)
        last = [self.lanes] * vectors
        if short:
            last.append(
                short if self.exact_tail or needs_exact_tail([anchor.right]) else self.lanes
            )
        for batch, tile, panel in self.each_tile():
            if last == whole or self.panels == 1:
                self.tile(batch, tile, panel, last)
                continue
            for is_whole in builder.branches(builder.compare(panel, "<", self.panels - 1)):
                self.tile(
                    batch, tile, panel if is_whole else self.panels - 1, whole if is_whole else last
                )

    def each_tile(self) -> Iterator[tuple[list[Index], Index, Index]]:
        """Loop over this thread's tiles: their batch, number along the rows, and panel."""
        builder, place, size = self.builder, self.anchor.panel_place, self.anchor.panel_block
        grid = [*self.batch, self.tiles]
        grid.insert(place, -(-self.panels // size))
        for indices in self.each_index(grid):
            block = indices.pop(place)
            *batch, tile = indices
            if size == 1:
                yield batch, tile, block
                continue
            first = builder.times(block, size)
            stop = builder.minimum(builder.add(first, size), self.panels)
            for panel in builder.range(first, stop):
                yield batch, tile, panel

    def each_index(self, grid: Sequence[int]) -> Iterator[list[Index]]:
        """A thread has the same share in all blocks of the depth, so only it adds to those sums."""
        builder = self.builder
        if self.anchor.in_blocks:
            for block in builder.range(0, grid[0]):
                for number in builder.parallel_range(math.prod(grid[1:])):
                    yield [block, *builder.unravel(number, grid[1:])]
        else:
            for number in builder.parallel_range(math.prod(grid)):
                yield builder.unravel(number, grid)

    def tile(self, batch: Sequence[Index], tile: Index, panel: Index, counts: list[int]) -> None:
        """One tile, with `counts` elements in each of its vectors."""
        builder, anchor = self.builder, self.anchor
        row = new_row = builder.times(tile, anchor.rows)
        if self.rows % anchor.rows:  # the last tile overlaps its neighbour instead of being short
            row = builder.minimum(row, self.rows - anchor.rows)
        column = builder.times(panel, anchor.vectors * self.lanes)
        right = self.panel_start(batch, panel)
        if anchor.prefetch:
            self.prefetch(batch, row, column, len(counts))
        if anchor.unrolled:
            totals = self.multiply([*batch, row], right, counts)
            corner = Position(builder, [*batch, row, column], self.lanes, self.lanes)
            for number, total in enumerate(totals):
                down, across = divmod(number, len(counts))
                position = corner.shifted(down, across * self.lanes, count=counts[across])
                run_body(self.kernel, position, total)
            return
        spill = builder.entry.alloca(self.vector, anchor.rows * len(counts))
        spill.type = POINTER
        self.multiply_into(spill, [*batch, row], right, counts)
        first = builder.subtract(new_row, row) if self.rows % anchor.rows else 0
        self.run_body_on_rows(spill, [*batch, row, column], first, counts)

    def prefetch(self, batch: Sequence[Index], row: Index, column: Index, vectors: int) -> None:
        """Prefetch what the body will read for a tile, such as weights and Adam's moments."""
        builder = self.builder
        large = [each for each in loads(self.kernel.body) if all(each.strides[-2:])]
        written = {access.argument for _, access in self.kernel.stores}
        for down in builder.range(0, self.anchor.rows):
            for access in large:
                start = builder.address(access, [*batch, builder.add(row, down), column])
                length = vectors * self.lanes * access.strides[-1] * np.dtype(access.dtype).itemsize
                for offset in range(0, min(length, 8 * ALIGNMENT) + 1, ALIGNMENT):
                    line = builder.moved(start, offset, BYTE)
                    builder.prefetch(line, near=False, to_write=access.argument in written)

    def panel_start(self, batch: Sequence[Index], panel: Index) -> Any:
        start = self.builder.address(self.anchor.right, [*batch, *[0] * len(self.anchor.depth), 0])
        return self.advanced(start, panel, self.anchor.panel_stride)

    def advanced(self, pointer: Any, steps: Index, stride: int) -> Any:
        return self.builder.moved(pointer, self.builder.times(steps, stride), _FLOAT)

    def zeros(self, vectors: int) -> list[Vector]:
        """The totals of a tile that is so many vectors wide, before its first term."""
        return [Vector.full(self.code, "float32", self.lanes, 0)] * (self.anchor.rows * vectors)

    def row_of(self, operand: Access, start: Any, stride: int, counts: list[int]) -> list[Vector]:
        """The vectors that span a tile's columns."""
        pointers = (self.advanced(start, n * self.lanes, stride) for n in range(len(counts)))
        return [
            self.builder.load(operand, pointer, stride, self.lanes, count)
            for pointer, count in zip(pointers, counts, strict=True)
        ]

    def accumulate(self, left: Any, right: Any, counts: list[int], totals: list[Vector]) -> None:
        """Add one column of the left operand times one row of the right to a tile's totals."""
        builder, anchor, lanes = self.builder, self.anchor, self.lanes
        vectors = self.row_of(anchor.right, right, anchor.right.strides[-1], counts)
        for row in range(anchor.rows):
            pointer = self.advanced(left, row, self.row_stride)
            number = builder.load(anchor.left, pointer, 0, lanes, lanes)
            for place, vector in enumerate(vectors, row * len(vectors)):
                totals[place] = number.call("fmuladd", vector, totals[place])

    def multiply(self, row: Sequence[Index], right: Any, counts: list[int]) -> list[Vector]:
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
            stop = steps_to(builder.subtract(length, first), step)
            stops[loop] = builder.minimum(stops[loop], stop)
        for start, (_, stride) in zip(starts, self.depth_strides, strict=True):
            right = self.advanced(right, start, stride)
        left = builder.address(anchor.left, [*row, *starts])
        return [left, right, *map(builder.subtract, stops, starts)]

    def multiply_into(
        self, spill: Any, row: Sequence[Index], right: Any, counts: list[int]
    ) -> None:
        """`multiply` in a function of its own, where a long body's constants take no registers."""
        operands = self.loop_operands(row, right)
        varying = [each for each in operands if not isinstance(each, int)]
        kinds = [POINTER] * 3 + [LONG] * (len(varying) - 2)
        module = self.code.module
        signature = ir.FunctionType(ir.VoidType(), kinds)
        name = module.get_unique_name("tile")
        inner = KernelBuilder(module, name, self.builder.target, signature)
        inner.function.linkage = "internal"
        writer = type(self)(inner, self.kernel, self.anchor)
        given = iter(inner.function.args)
        totals = next(given)
        own = [each if isinstance(each, int) else next(given) for each in operands]
        writer.store(totals, writer._multiply(counts, *own))
        inner.code.ret_void()
        self.code.call(inner.function, [spill, *varying])

    def store(self, spill: Any, totals: Sequence[Vector]) -> None:
        for number, total in enumerate(totals):
            self.code.store(total.value, self.builder.moved(spill, number, self.vector), align=4)

    def _multiply(self, counts: list[int], *operands: Any) -> list[Vector]:
        stride, _ = self.depth_strides[-1]
        totals = self.zeros(len(counts))
        for left, right in self.nested(self.depth_strides, totals, *operands):
            if self.anchor.prefetch_left:
                ahead = _STEPS_AHEAD * stride + self.anchor.rows
                self.builder.prefetch(self.advanced(left, ahead, 1))
            self.accumulate(left, right, counts, totals)
        return totals

    def nested(
        self, strides: Sequence[Shape], totals: list[Vector], left: Any, right: Any, *lengths: Index
    ) -> Iterator[tuple[Any, Any]]:
        """A nest of loops that carries `totals`, while both operands move on by their strides."""
        if not lengths:
            yield left, right
            return
        carried = [left, right, *totals]
        is_limited = not isinstance(lengths[0], int)
        for _ in self.builder.range(0, lengths[0], carried, maybe_never=is_limited):
            pointers, totals[:] = carried[:2], carried[2:]
            yield from self.nested(strides[1:], totals, *pointers, *lengths[1:])
            carried[:] = [*map(self.advanced, pointers, (1, 1), strides[0]), *totals]
        totals[:] = carried[2:]

    def run_body_on_rows(
        self, spill: Any, corner: Sequence[Index], first: Index, counts: list[int]
    ) -> None:
        """Run the body over results in memory, in loops, so that it is written only once."""
        builder = self.builder
        lanes = self.lanes
        *batch, row, left = corner
        width = sum(counts) if self.exact_tail else len(counts) * lanes
        registers = registers_for(self.kernel.body)
        for down in builder.range(first, self.anchor.rows):
            for across, count in builder.blocks(width, registers * lanes):
                start, wide = builder.times(across, registers), count + -count % lanes
                number = builder.add(builder.times(down, len(counts)), start)
                pointer = builder.moved(spill, number, self.vector)
                total = self.code.load(pointer, typ=vector_type("float32", wide), align=4)
                column = builder.add(left, builder.times(start, lanes))
                position = Position(builder, [*batch, builder.add(row, down), column], wide, count)
                run_body(self.kernel, position, Vector(self.code, total, "float32"))


class DepthwiseWriter(MatMulWriter):
    """A grouped convolution with a group in each lane, so that both operands are vectors."""

    def __init__(self, builder: KernelBuilder, kernel: Kernel, anchor: MatMul) -> None:
        super().__init__(builder, kernel, anchor)
        self.exact_tail |= not anchor.left.padded
        self.column: Index = 0  # the first of the tile that is being written

    def tile(self, batch: Sequence[Index], tile: Index, panel: Index, counts: list[int]) -> None:
        self.column = self.builder.times(panel, self.anchor.vectors * self.lanes)
        super().tile(batch, tile, panel, counts)

    def loop_operands(self, row: Sequence[Index], right: Any) -> list[Any]:
        left, *others = super().loop_operands(row, right)
        return [self.advanced(left, self.column, self.anchor.left_column_stride), *others]

    def accumulate(self, left: Any, right: Any, counts: list[int], totals: list[Vector]) -> None:
        anchor = self.anchor
        weights = self.row_of(anchor.right, right, anchor.right.strides[-1], counts)
        for row in range(anchor.rows):
            start = self.advanced(left, row, self.row_stride)
            inputs = self.row_of(anchor.left, start, anchor.left_column_stride, counts)
            for place, (x, weight) in enumerate(
                zip(inputs, weights, strict=True), row * len(counts)
            ):
                totals[place] = x.call("fmuladd", weight, totals[place])


class DotProductWriter(MatMulWriter):
    """A matmul as dot products, for when both operands are contiguous along the summed axis.

    Each result of a tile has a whole register, whose lanes are added up at the end.
    """

    def write(self) -> None:
        builder = self.builder
        height = self.anchor.rows
        width = self.anchor.vectors
        self.lanes = builder.target.lanes
        grid = [*self.batch, self.tiles, -(-self.columns // width)]
        for unit in builder.parallel_range(math.prod(grid)):
            *batch, down, across = builder.unravel(unit, grid)
            row = builder.minimum(builder.times(down, height), self.rows - height)
            column = builder.minimum(builder.times(across, width), self.columns - width)
            corner = Position(builder, [*batch, row, column], 1, 1)
            for number, total in enumerate(self.dots(batch, row, column)):
                position = corner.shifted(*divmod(number, width), count=1)
                run_body(self.kernel, position, total.across(operator.add))

    def dots(self, batch: Sequence[Index], row: Index, column: Index) -> list[Vector]:
        anchor = self.anchor
        totals = self.zeros(self.anchor.vectors)
        whole, rest = divmod(anchor.depth[-1], self.lanes)
        *outer, inner = self.depth_strides
        strides = tuple(stride * self.lanes for stride in inner)
        right = self.builder.address(anchor.right, [*batch, *[0] * len(anchor.depth), column])
        for starts in self.nested(outer, totals, *self.loop_operands([*batch, row], right)[:-1]):
            for pointers in self.nested([strides], totals, *starts, whole):
                self.add_vectors(pointers, self.lanes, totals)
            if rest:
                self.add_vectors(
                    list(map(self.advanced, starts, (whole, whole), strides)), rest, totals
                )
        return totals

    def add_vectors(self, pointers: Sequence[Any], filled: int, totals: list[Vector]) -> None:
        """Add the next `filled` terms of each dot product."""
        anchor = self.anchor

        def vectors(side: int, operand: Access, count: int, gap: int) -> list[Vector]:
            exact = operand._replace(padded=False)  # so that further lanes hold zeros
            starts = (self.advanced(pointers[side], number, gap) for number in range(count))
            stride = self.depth_strides[-1][side]
            return [self.builder.load(exact, each, stride, self.lanes, filled) for each in starts]

        rows = vectors(0, anchor.left, anchor.rows, self.row_stride)
        columns = vectors(1, anchor.right, anchor.vectors, anchor.right.strides[-1])
        for place, (row, column) in enumerate(product(rows, columns)):
            totals[place] = row.call("fmuladd", column, totals[place])
