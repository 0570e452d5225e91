"""Products and convolutions: a tile of results stays in registers while the depth streams by."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from netling.backends.cpu.codegen.body import Place, accesses, finish, needs_care
from netling.backends.cpu.codegen.builder import BYTE, LONG, POINTER, Index, KernelBuilder, long
from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector, vector_type
from netling.backends.cpu.kernels import Access, Kernel, Product
from netling.backends.cpu.planning.costs import SECOND_CACHE
from netling.core.dtypes import ALIGNMENT

_STEPS_AHEAD = 8
FLOAT = ELEMENTS["float32"]


class ProductWriter:
    def __init__(self, builder: KernelBuilder, kernel: Kernel, head: Product) -> None:
        self.builder, self.code, self.kernel, self.head = builder, builder.code, kernel, head
        *self.stack, self.rows, self.columns = kernel.shape
        self.lanes = builder.target.lanes_for(self.columns)
        self.vector = vector_type("float32", self.lanes)
        self.tiles = -(-self.rows // head.rows)
        self.panels = -(-self.columns // (head.vectors * self.lanes))
        self.row_stride, *lefts = head.left.strides[len(self.stack) :]
        self.depth_strides = list(zip(lefts, head.right.strides[len(self.stack) :], strict=False))
        touched = [*accesses(kernel.body), *(access for _, access in kernel.stores)]
        self.careful = needs_care(touched)

    def write(self) -> None:
        self.builder.share(math.prod(self.stack) * self.tiles * self.panels, self.unit)

    def unit(self, number: Index) -> None:
        builder, head = self.builder, self.head
        grid = [*self.stack, self.tiles]
        grid.insert(head.panel_place, self.panels)
        digits = builder.digits(number, grid)
        panel = digits.pop(head.panel_place)
        *stack, tile = digits
        whole = [self.lanes] * head.vectors
        vectors, short = divmod(self.columns - (self.panels - 1) * sum(whole), self.lanes)
        if short and not self.careful and not needs_care([head.right]):
            short = self.lanes
        last = [self.lanes] * vectors + [short] * bool(short)
        if last == whole or self.panels == 1:
            self.tile(stack, tile, panel, last)
        else:
            builder.either(
                self.code.icmp_signed("<", panel, long(self.panels - 1)),
                lambda: self.tile(stack, tile, panel, whole),
                lambda: self.tile(stack, tile, self.panels - 1, last),
            )

    def tile(self, stack: Sequence[Index], tile: Index, panel: Index, counts: list[int]) -> None:
        """One tile, with `counts` elements in each of its vectors."""
        builder, head = self.builder, self.head
        row = new_row = builder.times(tile, head.rows)
        if self.rows % head.rows:  # the last tile overlaps its neighbour instead of being short
            row = builder.smaller(row, self.rows - head.rows)
        column = builder.times(panel, head.vectors * self.lanes)
        right = self.panel_start(stack, panel)
        if head.prefetch:
            self.prefetch([*stack, row, column], len(counts))
        if head.unrolled:
            totals = self.multiply([*stack, row], right, counts)
            corner = Place(builder, [*stack, row, column], self.lanes, self.lanes)
            for number, total in enumerate(totals):
                down, across = divmod(number, len(counts))
                shift = [0] * len(stack) + [down, across * self.lanes]
                finish(self.kernel, corner.shifted(shift, counts[across]), self.wrap(total))
            return
        spill = self.scratch(head.rows * len(counts))
        self.multiply_into(spill, [*stack, row], right, counts)
        first = builder.subtract(new_row, row) if self.rows % head.rows else 0
        self.finish_rows(spill, [*stack, row, column], first, head.rows, counts)

    def prefetch(self, corner: Sequence[Index], vectors: int) -> None:
        """Have what the body reads of a tile, such as weights and moments, arrive meanwhile."""
        builder = self.builder
        large = [each for each in accesses(self.kernel.body) if all(each.strides[-2:])]

        def row(down: Index) -> None:
            for access in large:
                start = builder.address(
                    access, [*corner[:-2], builder.add(corner[-2], down), corner[-1]]
                )
                length = vectors * self.lanes * access.strides[-1] * np.dtype(access.dtype).itemsize
                for offset in range(0, min(length, 8 * ALIGNMENT) + 1, ALIGNMENT):
                    builder.prefetch(builder.moved(start, offset, BYTE), near=False)

        builder.loop(0, self.head.rows, row)

    def panel_start(self, stack: Sequence[Index], panel: Index) -> Any:
        start = self.start_of(self.head.right, stack)
        return self.builder.moved(start, self.builder.times(panel, self.head.panel_stride), FLOAT)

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
            self.head.rows * len(counts)
        )

    def accumulate(
        self, left: Any, right: Any, counts: list[int], totals: Sequence[Any]
    ) -> list[Any]:
        """Add one column of the left operand times one row of the right to a tile."""
        builder, head, lanes = self.builder, self.head, self.lanes
        stride = head.right.strides[-1]
        vectors = [
            builder.load(
                head.right, builder.moved(right, n * lanes * stride, FLOAT), stride, lanes, count
            )
            for n, count in enumerate(counts)
        ]
        results: list[Any] = []
        for row in range(head.rows):
            pointer = builder.moved(left, row * self.row_stride, FLOAT)
            number = builder.load(head.left, pointer, 0, lanes, lanes)
            for vector in vectors:
                results.append(
                    number.call("fmuladd", vector, self.wrap(totals[len(results)])).value
                )
        return results

    def multiply(self, row: Sequence[Index], right: Any, counts: list[int]) -> list[Any]:
        """The tile that begins at `row`, for the panel that begins at `right`."""
        return self._multiply(counts, *self.inside(row, right))

    def inside(self, row: Sequence[Index], right: Any) -> list[Any]:
        """Where both operands begin and how long each loop is, with padding left out."""
        builder, head = self.builder, self.head
        starts: list[Index] = [0] * len(head.depth)
        stops: list[Index] = list(head.depth)

        def steps_to(distance: Index, step: int) -> Index:
            distance = builder.add(builder.larger(distance, 0), step - 1)
            return self.code.udiv(long(distance), long(step)) if step > 1 else distance

        for loop, step, factors, offset, length in head.limits:
            first = reduce(builder.add, map(builder.times, row, factors), offset)
            starts[loop] = builder.larger(starts[loop], steps_to(builder.subtract(0, first), step))
            stops[loop] = builder.smaller(
                stops[loop], steps_to(builder.subtract(length, first), step)
            )
        for start, (_, stride) in zip(starts, self.depth_strides, strict=True):
            right = builder.moved(right, builder.times(start, stride), FLOAT)
        left = builder.address(head.left, [*row, *starts])
        return [left, right, *map(builder.subtract, stops, starts)]

    def multiply_into(
        self, spill: Any, row: Sequence[Index], right: Any, counts: list[int]
    ) -> None:
        """`multiply` in a function of its own, where a long body's constants take no registers."""
        operands = self.inside(row, right)
        varying = [each for each in operands if not isinstance(each, int)]
        kinds = [POINTER] * 3 + [LONG] * (len(varying) - 2)
        module, signature = self.code.module, ir.FunctionType(ir.VoidType(), kinds)
        inner = KernelBuilder(
            module, module.get_unique_name("tile"), self.builder.target, signature
        )
        inner.function.linkage = "internal"
        writer, given = ProductWriter(inner, self.kernel, self.head), iter(inner.function.args)
        totals = next(given)
        own = [each if isinstance(each, int) else next(given) for each in operands]
        writer.store(totals, writer._multiply(counts, *own))
        inner.code.ret_void()
        self.code.call(inner.function, [spill, *varying])

    def store(self, spill: Any, totals: Sequence[Any]) -> None:
        for number, total in enumerate(totals):
            self.code.store(total, self.builder.moved(spill, number, self.vector), align=4)

    def _multiply(self, counts: list[int], *operands: Any) -> list[Any]:
        length, (stride, _) = self.head.depth[-1], self.depth_strides[-1]

        def step(left: Any, right: Any, totals: Sequence[Any]) -> list[Any]:
            if stride > 1 and length * stride > SECOND_CACHE:
                # Steps lie too far apart for the processor to fetch ahead by itself.
                ahead = _STEPS_AHEAD * stride + self.head.rows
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

        def turn(_: Index, left: Any, right: Any, *totals: Any) -> list[Any]:
            results = self.nested(step, strides[1:], totals, left, right, *lengths[1:])
            return [*map(self.builder.moved, (left, right), strides[0], [FLOAT] * 2), *results]

        is_limited = not isinstance(lengths[0], int)
        return self.builder.loop(0, lengths[0], turn, [left, right, *totals], is_limited)[2:]

    def finish_rows(
        self, totals: Any, corner: Sequence[Index], first: Index, stop: Index, counts: list[int]
    ) -> None:
        """Run the body over results in memory, in loops, so that it is written only once."""
        builder = self.builder
        whole = counts.count(self.lanes) if self.careful else len(counts)

        def vector(down: Index, across: Index, count: int) -> None:
            number = builder.add(builder.times(down, len(counts)), across)
            total = self.code.load(
                builder.moved(totals, number, self.vector), typ=self.vector, align=4
            )
            column = builder.add(corner[-1], builder.times(across, self.lanes))
            indices = [*corner[:-2], builder.add(corner[-2], down), column]
            finish(self.kernel, Place(builder, indices, self.lanes, count), self.wrap(total))

        def row(down: Index) -> None:
            builder.loop(0, whole, lambda across: vector(down, across, self.lanes))
            if whole < len(counts):
                vector(down, whole, counts[-1])

        builder.loop(first, stop, row)
