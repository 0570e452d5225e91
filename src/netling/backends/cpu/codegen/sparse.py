"""A matmul that skips the zeros of its left operand, such as an image's background.

One kernel notes the positions of the non-zero elements as bits, and the matmul walks the bits.
Terms are added in the same order as in the dense matmul, so the result is the same.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from netling.backends.cpu.codegen.body import Position, each_vector, needs_exact_tail
from netling.backends.cpu.codegen.builder import LONG, Index, KernelBuilder, long
from netling.backends.cpu.codegen.matmul import FLOAT, MatMulWriter
from netling.backends.cpu.codegen.vectors import Vector, intrinsic
from netling.backends.cpu.kernels import WORD_BITS, NonZeros

_BLOCK_ROWS = 64


def write_non_zeros(builder: KernelBuilder, kernel: NonZeros) -> None:
    *rows, depth = kernel.shape
    whole, rest = divmod(depth, WORD_BITS)

    def words(write_word: Any) -> None:
        builder.loop(0, whole, lambda word: write_word(word, WORD_BITS))
        if rest:
            write_word(whole, rest)

    def one_row(number: Index) -> None:
        row = builder.unravel(number, rows)
        words(lambda word, bits: _word_of_row(builder, kernel, row, word, bits))

    if kernel.source.strides[-1] == 1:
        builder.parallel_for(math.prod(rows), one_row)
    else:
        each_vector(
            builder,
            rows,
            True,
            lambda position: words(lambda *word: _words_of_rows(kernel, position, *word)),
        )


def _word_of_row(
    builder: KernelBuilder, kernel: NonZeros, row: Sequence[Index], word: Index, bits: int
) -> None:
    """Comparing a vector gives a bit for each lane."""
    code, lanes = builder.code, builder.target.lanes
    start = Position(builder, [*row, builder.times(word, WORD_BITS)], lanes, lanes)
    result = long(0)
    for first in range(0, bits, lanes):
        count = min(lanes, bits - first)
        present = ~start.shifted([0] * len(row) + [first], count).load(kernel.source).equals(0)
        piece = code.zext(code.bitcast(present.value, ir.IntType(lanes)), LONG)
        result = code.or_(result, code.shl(code.and_(piece, long(2**count - 1)), long(first)))
    code.store(result, builder.address(kernel.target, [*row, word]), align=8)


def _words_of_rows(kernel: NonZeros, position: Position, word: Index, bits: int) -> None:
    """Each lane collects the bits of its own row, 32 at a time and last first."""
    builder, code = position.builder, position.builder.code

    def half(first: int, stop: int) -> Vector:
        def push(number: Index, value: Any) -> list[Any]:
            depth = builder.subtract(builder.add(builder.times(word, WORD_BITS), stop - 1), number)
            source = Position(
                builder, [*position.indices, depth], position.lanes, position.count, -2
            )
            doubled = Vector(code, value, "uint32") << 1
            return [doubled.where(source.load(kernel.source).equals(0), doubled | 1).value]

        none = Vector.full(code, "uint32", position.lanes, 0).value
        return Vector(code, builder.loop(0, stop - first, push, [none])[0], "uint32").converted(
            "zext", "int64"
        )

    target = Position(builder, [*position.indices, word], position.lanes, position.count, -2)
    target.store(kernel.target, half(0, min(bits, 32)) | half(32, bits) << 32)


class SparseMatMulWriter(MatMulWriter):
    """Tiles are one row high, since each row has its own zeros."""

    def write(self) -> None:
        kernel, anchor = self.kernel, self.anchor
        is_bare = (
            len(kernel.body) == 1 and not self.exact_tail and not needs_exact_tail([anchor.right])
        )
        is_even = not self.columns % (anchor.vectors * self.lanes)
        if not (is_bare and is_even and anchor.depth[0] > 2 * WORD_BITS):
            super().write()
            return
        grid = [*self.batch, self.panels, -(-self.rows // _BLOCK_ROWS)]
        self.builder.parallel_for(
            math.prod(grid), lambda unit: self.block(*self.builder.unravel(unit, grid))
        )

    def block(self, *indices: Index) -> None:
        """Many rows a word at a time, so that the word's rows of `right` stay in the cache.

        The result, which no body follows, holds the totals in between.
        """
        builder, anchor, (*batch, panel, number) = self.builder, self.anchor, indices
        counts, result = [self.lanes] * anchor.vectors, self.kernel.stores[0][1]
        first = builder.times(number, _BLOCK_ROWS)
        stop = builder.minimum(builder.add(first, _BLOCK_ROWS), self.rows)
        right = self.panel_start(batch, panel)

        def positions_of(row: Index) -> list[Position]:
            start = Position(
                builder, [*batch, row, builder.times(panel, sum(counts))], self.lanes, self.lanes
            )
            return [
                start.shifted([0] * (len(batch) + 1) + [n * self.lanes], self.lanes)
                for n in range(anchor.vectors)
            ]

        def clear(row: Index) -> None:
            for position, zero in zip(positions_of(row), self.zeros(counts), strict=True):
                position.store(result, self.wrap(zero))

        def add(word: Index, row: Index) -> None:
            with self.code.if_then(
                self.code.icmp_signed("!=", self.bits([*batch, row], word), long(0))
            ):
                positions = positions_of(row)
                totals = [position.load(result).value for position in positions]
                totals = self.add_word([*batch, row], word, right, counts, totals)
                for position, total in zip(positions, totals, strict=True):
                    position.store(result, self.wrap(total))

        builder.loop(first, stop, clear)
        builder.loop(
            0, self.words, lambda word: builder.loop(first, stop, lambda row: add(word, row))
        )

    @property
    def words(self) -> int:
        return -(-self.anchor.depth[0] // WORD_BITS)

    def bits(self, row: Sequence[Index], word: Index) -> Any:
        assert self.anchor.non_zeros is not None
        return self.code.load(self.builder.address(self.anchor.non_zeros, [*row, word]), typ=LONG)

    def multiply(self, row: Sequence[Index], right: Any, counts: list[int]) -> list[Any]:
        def step(word: Index, *totals: Any) -> list[Any]:
            return self.add_word(row, word, right, counts, totals)

        return self.builder.loop(0, self.words, step, self.zeros(counts))

    def multiply_into(
        self, spill: Any, row: Sequence[Index], right: Any, counts: list[int]
    ) -> None:
        self.store(spill, self.multiply(row, right, counts))  # one row leaves registers to spare

    def add_word(
        self,
        row: Sequence[Index],
        word: Index,
        right: Any,
        counts: list[int],
        totals: Sequence[Any],
    ) -> list[Any]:
        """Add the terms of one row whose bits are set in one word."""
        builder, code, anchor = self.builder, self.code, self.anchor
        start, bits = builder.times(word, WORD_BITS), self.bits(row, word)
        left = builder.address(anchor.left, [*row, start])
        right = builder.moved(right, builder.times(start, anchor.right.strides[-2]), FLOAT)

        def one_bit(bits: Any, *totals: Any) -> tuple[Any, list[Any]]:
            depth = intrinsic(code, "cttz", LONG, [bits, ir.IntType(1)(1)], LONG)
            results = self.accumulate(
                builder.moved(left, builder.times(depth, anchor.left.strides[-1]), FLOAT),
                builder.moved(right, builder.times(depth, anchor.right.strides[-2]), FLOAT),
                counts,
                totals,
            )
            remaining = code.and_(bits, builder.subtract(bits, 1))
            return code.icmp_signed("!=", remaining, long(0)), [remaining, *results]

        return builder.do_while(one_bit, [bits, *totals], code.icmp_signed("!=", bits, long(0)))[1:]
