"""A matrix product that skips the zeros of its left operand, such as an image's background.

One kernel notes the positions of the non-zero elements as bits, and the product walks the bits.
Terms are added in the same order as in the dense product, so the result is the same.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from netling.backends.cpu.codegen.body import Place, each_vector, needs_care
from netling.backends.cpu.codegen.builder import LONG, Index, KernelBuilder, long
from netling.backends.cpu.codegen.products import FLOAT, ProductWriter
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
        row = builder.digits(number, rows)
        words(lambda word, bits: _word_of_row(builder, kernel, row, word, bits))

    if kernel.source.strides[-1] == 1:
        builder.share(math.prod(rows), one_row)
    else:
        each_vector(
            builder,
            rows,
            True,
            lambda place: words(lambda *word: _words_of_rows(kernel, place, *word)),
        )


def _word_of_row(
    builder: KernelBuilder, kernel: NonZeros, row: Sequence[Index], word: Index, bits: int
) -> None:
    """Comparing a vector gives a bit for each lane."""
    code, lanes = builder.code, builder.target.lanes
    start = Place(builder, [*row, builder.times(word, WORD_BITS)], lanes, lanes)
    result = long(0)
    for first in range(0, bits, lanes):
        count = min(lanes, bits - first)
        present = ~start.shifted([0] * len(row) + [first], count).load(kernel.source).equals(0)
        piece = code.zext(code.bitcast(present.value, ir.IntType(lanes)), LONG)
        result = code.or_(result, code.shl(code.and_(piece, long(2**count - 1)), long(first)))
    code.store(result, builder.address(kernel.target, [*row, word]), align=8)


def _words_of_rows(kernel: NonZeros, place: Place, word: Index, bits: int) -> None:
    """Each lane collects the bits of its own row, 32 at a time and last first."""
    builder, code = place.builder, place.builder.code

    def half(first: int, stop: int) -> Vector:
        def push(number: Index, value: Any) -> list[Any]:
            depth = builder.subtract(builder.add(builder.times(word, WORD_BITS), stop - 1), number)
            source = Place(builder, [*place.indices, depth], place.lanes, place.count, -2)
            doubled = Vector(code, value, "uint32") << 1
            return [doubled.where(source.load(kernel.source).equals(0), doubled | 1).value]

        none = Vector.full(code, "uint32", place.lanes, 0).value
        return Vector(code, builder.loop(0, stop - first, push, [none])[0], "uint32").converted(
            "zext", "int64"
        )

    target = Place(builder, [*place.indices, word], place.lanes, place.count, -2)
    target.store(kernel.target, half(0, min(bits, 32)) | half(32, bits) << 32)


class SparseProductWriter(ProductWriter):
    """Tiles are one row high, since each row has its own zeros."""

    def write(self) -> None:
        kernel, head = self.kernel, self.head
        is_bare = len(kernel.body) == 1 and not self.careful and not needs_care([head.right])
        is_even = not self.columns % (head.vectors * self.lanes)
        if not (is_bare and is_even and head.depth[0] > 2 * WORD_BITS):
            super().write()
            return
        grid = [*self.stack, self.panels, -(-self.rows // _BLOCK_ROWS)]
        self.builder.share(
            math.prod(grid), lambda unit: self.block(*self.builder.digits(unit, grid))
        )

    def block(self, *indices: Index) -> None:
        """Many rows a word at a time, so that the word's rows of `right` stay in the cache.

        The result, which no body follows, holds the totals in between.
        """
        builder, head, (*stack, panel, number) = self.builder, self.head, indices
        counts, result = [self.lanes] * head.vectors, self.kernel.stores[0][1]
        first = builder.times(number, _BLOCK_ROWS)
        stop = builder.smaller(builder.add(first, _BLOCK_ROWS), self.rows)
        right = self.panel_start(stack, panel)

        def places(row: Index) -> list[Place]:
            start = Place(
                builder, [*stack, row, builder.times(panel, sum(counts))], self.lanes, self.lanes
            )
            return [
                start.shifted([0] * (len(stack) + 1) + [n * self.lanes], self.lanes)
                for n in range(head.vectors)
            ]

        def clear(row: Index) -> None:
            for place, zero in zip(places(row), self.zeros(counts), strict=True):
                place.store(result, self.wrap(zero))

        def add(word: Index, row: Index) -> None:
            with self.code.if_then(
                self.code.icmp_signed("!=", self.bits([*stack, row], word), long(0))
            ):
                spots = places(row)
                totals = [place.load(result).value for place in spots]
                totals = self.add_word([*stack, row], word, right, counts, totals)
                for place, total in zip(spots, totals, strict=True):
                    place.store(result, self.wrap(total))

        builder.loop(first, stop, clear)
        builder.loop(
            0, self.words, lambda word: builder.loop(first, stop, lambda row: add(word, row))
        )

    @property
    def words(self) -> int:
        return -(-self.head.depth[0] // WORD_BITS)

    def bits(self, row: Sequence[Index], word: Index) -> Any:
        assert self.head.non_zeros is not None
        return self.code.load(self.builder.address(self.head.non_zeros, [*row, word]), typ=LONG)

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
        builder, code, head = self.builder, self.code, self.head
        start, bits = builder.times(word, WORD_BITS), self.bits(row, word)
        left = builder.address(head.left, [*row, start])
        right = builder.moved(right, builder.times(start, head.right.strides[-2]), FLOAT)

        def one_bit(bits: Any, *totals: Any) -> tuple[Any, list[Any]]:
            depth = intrinsic(code, "cttz", LONG, [bits, ir.IntType(1)(1)], LONG)
            results = self.accumulate(
                builder.moved(left, builder.times(depth, head.left.strides[-1]), FLOAT),
                builder.moved(right, builder.times(depth, head.right.strides[-2]), FLOAT),
                counts,
                totals,
            )
            remaining = code.and_(bits, builder.subtract(bits, 1))
            return code.icmp_signed("!=", remaining, long(0)), [remaining, *results]

        return builder.repeat(one_bit, [bits, *totals], code.icmp_signed("!=", bits, long(0)))[1:]
