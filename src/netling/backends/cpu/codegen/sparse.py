"""A matmul that skips the zeros of its left operand, such as an image's background.

One kernel notes the positions of the non-zero elements as bits, and the matmul walks the bits.
Terms are added in the same order as in the dense matmul, so the result is the same. Zero times
infinity or NaN is NaN, so no term is skipped where the right operand holds one of those.
"""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir

from netling.backends.cpu.codegen.body import Position, each_vector, needs_exact_tail
from netling.backends.cpu.codegen.builder import LONG, DoWhile, Index, KernelBuilder, long
from netling.backends.cpu.codegen.matmul import MatMulWriter
from netling.backends.cpu.codegen.vectors import Vector, intrinsic
from netling.backends.cpu.kernels import WORD_BITS, NonZeros

_BLOCK_ROWS = 64


def write_non_zeros(builder: KernelBuilder, kernel: NonZeros) -> None:
    *rows, depth = kernel.shape
    if kernel.source.strides[-1] == 1:
        for number in builder.parallel_range(math.prod(rows)):
            row = builder.unravel(number, rows)
            for word, bits in builder.blocks(depth, WORD_BITS):
                _word_of_row(builder, kernel, row, word, bits)
    else:
        for position in each_vector(builder, rows, exact_tail=True):
            for word, bits in builder.blocks(depth, WORD_BITS):
                _words_of_rows(kernel, position, word, bits)


def _word_of_row(
    builder: KernelBuilder, kernel: NonZeros, row: Sequence[Index], word: Index, bits: int
) -> None:
    """Comparing a vector gives a bit for each lane."""
    code, lanes = builder.code, builder.target.lanes
    start = Position(builder, [*row, builder.times(word, WORD_BITS)], lanes, lanes)
    result = long(0)
    for first in range(0, bits, lanes):
        count = min(lanes, bits - first)
        present = ~start.shifted(first, count=count).load(kernel.source).equals(0)
        piece = code.zext(code.bitcast(present.value, ir.IntType(lanes)), LONG)
        result = code.or_(result, code.shl(code.and_(piece, long(2**count - 1)), long(first)))
    code.store(result, builder.address(kernel.target, [*row, word]), align=8)


def _words_of_rows(kernel: NonZeros, position: Position, word: Index, bits: int) -> None:
    """Each lane collects the bits of its own row, 32 at a time and last first."""
    builder = position.builder

    def at(index: Index) -> Position:
        return Position(builder, [*position.indices, index], position.lanes, position.count, -2)

    def half(first: int, stop: int) -> Vector:
        found = [Vector.full(builder.code, "uint32", position.lanes, 0)]
        for number in builder.range(0, stop - first, found):
            depth = builder.subtract(builder.add(builder.times(word, WORD_BITS), stop - 1), number)
            doubled = found[0] << 1
            found[0] = doubled.where(at(depth).load(kernel.source).equals(0), doubled | 1)
        return found[0].converted("zext", "int64")

    at(word).store(kernel.target, half(0, min(bits, 32)) | half(32, bits) << 32)


def _is_finite(vector: Vector) -> Any:
    total = vector.across(operator.add)
    return vector.code.extract_element((abs(total) < math.inf).value, long(0))


class SparseMatMulWriter(MatMulWriter):
    """Tiles are one row high, since each row has its own zeros."""

    is_finite: Any  # a native boolean, about the part of the right operand that is being used

    def write(self) -> None:
        anchor = self.anchor
        is_bare = len(self.kernel.body) == 1
        is_padded = not self.exact_tail and not needs_exact_tail([anchor.right])
        is_even = not self.columns % (anchor.vectors * self.lanes)
        if not (is_bare and is_padded and is_even and anchor.depth[0] > 2 * WORD_BITS):
            self.is_finite = self.all_finite()
            super().write()
            return
        grid = [*self.batch, self.panels, -(-self.rows // _BLOCK_ROWS)]
        for unit in self.builder.parallel_range(math.prod(grid)):
            self.block(*self.builder.unravel(unit, grid))

    def block(self, *indices: Index) -> None:
        """Many rows a word at a time, so that the word's rows of `right` stay in the cache.

        The result, which no body follows, holds the totals in between.
        """
        builder = self.builder
        anchor = self.anchor
        *batch, panel, number = indices
        lanes, result = self.lanes, self.kernel.stores[0][1]
        counts = [lanes] * anchor.vectors
        first = builder.times(number, _BLOCK_ROWS)
        stop = builder.minimum(builder.add(first, _BLOCK_ROWS), self.rows)
        right = self.panel_start(batch, panel)

        def positions_of(row: Index) -> list[Position]:
            start = Position(
                builder, [*batch, row, builder.times(panel, sum(counts))], lanes, lanes
            )
            return [start.shifted(n * lanes, count=lanes) for n in range(anchor.vectors)]

        for row in builder.range(first, stop):
            for position in positions_of(row):
                position.store(result, Vector.full(self.code, "float32", lanes, 0))
        for word in builder.range(0, self.words):
            # This also brings the word's rows into the cache, so it costs little.
            start = builder.times(word, WORD_BITS)
            end = builder.minimum(builder.add(start, WORD_BITS), anchor.depth[0])
            self.is_finite = _is_finite(self.sum_of_rows(right, start, end, counts))
            for row in builder.range(first, stop):
                with self.code.if_then(builder.compare(self.bits([*batch, row], word), "!=", 0)):
                    positions = positions_of(row)
                    totals = [position.load(result) for position in positions]
                    totals = self.add_word([*batch, row], right, counts, word, *totals)
                    for position, total in zip(positions, totals, strict=True):
                        position.store(result, total)

    def sum_of_rows(self, right: Any, start: Index, stop: Index, counts: list[int]) -> Vector:
        """A sum is finite only if all its terms are. One that overflows merely costs time."""
        access, lanes = self.anchor.right._replace(padded=False), self.lanes
        *_, row_stride, stride = access.strides
        totals = self.zeros(len(counts))
        for depth in self.builder.range(start, stop, totals):
            row = self.advanced(right, depth, row_stride)
            for number, count in enumerate(counts):
                pointer = self.advanced(row, number * lanes, stride)
                totals[number] += self.builder.load(access, pointer, stride, lanes, count)
        return reduce(operator.add, totals)

    def all_finite(self) -> Any:
        builder, lanes = self.builder, self.lanes
        panel_width = self.anchor.vectors * lanes
        whole, rest = divmod(self.columns, panel_width)
        total = self.zeros(1)
        for number in builder.range(0, math.prod(self.batch), total):
            batch = builder.unravel(number, self.batch)
            for first, stop, width in (0, whole, panel_width), (whole, self.panels, rest):
                counts = [min(lanes, width - column) for column in range(0, width, lanes)]
                inner = list(total)
                for panel in builder.range(first, stop, inner):
                    right = self.panel_start(batch, panel)
                    inner[0] += self.sum_of_rows(right, 0, self.anchor.depth[0], counts)
                total[:] = inner
        return _is_finite(total[0])

    @property
    def words(self) -> int:
        return -(-self.anchor.depth[0] // WORD_BITS)

    def bits(self, row: Sequence[Index], word: Index) -> Any:
        """Which of a word's terms have to be added."""
        builder, code, anchor = self.builder, self.code, self.anchor
        assert anchor.non_zeros is not None
        non_zeros = code.load(builder.address(anchor.non_zeros, [*row, word]), typ=LONG)
        beyond = builder.subtract(builder.times(builder.add(word, 1), WORD_BITS), anchor.depth[0])
        every = code.lshr(long(-1), long(builder.maximum(beyond, 0)))
        return code.select(self.is_finite, non_zeros, every)

    def multiply(self, row: Sequence[Index], right: Any, counts: list[int]) -> list[Vector]:
        step = partial(self.add_word, row, right, counts)
        return self.builder.loop(0, self.words, step, self.zeros(len(counts)))

    def multiply_into(
        self, spill: Any, row: Sequence[Index], right: Any, counts: list[int]
    ) -> None:
        self.store(spill, self.multiply(row, right, counts))  # one row leaves registers to spare

    def add_word(
        self, row: Sequence[Index], right: Any, counts: list[int], word: Index, *totals: Vector
    ) -> list[Vector]:
        """Add the terms of one row whose bits are set in one word."""
        builder, code, anchor = self.builder, self.code, self.anchor
        start = builder.times(word, WORD_BITS)
        bits = self.bits(row, word)
        left = builder.address(anchor.left, [*row, start])
        right = self.advanced(right, start, anchor.right.strides[-2])
        loop = DoWhile(code, [bits, *totals], builder.compare(bits, "!=", 0))
        bits, *results = loop.values
        depth = intrinsic(code, "cttz", LONG, [bits, ir.IntType(1)(1)], LONG)
        left = self.advanced(left, depth, anchor.left.strides[-1])
        right = self.advanced(right, depth, anchor.right.strides[-2])
        self.accumulate(left, right, counts, results)
        remaining = code.and_(bits, builder.subtract(bits, 1))
        return loop.repeat_if(builder.compare(remaining, "!=", 0), [remaining, *results])[1:]
