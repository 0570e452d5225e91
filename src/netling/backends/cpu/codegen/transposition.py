"""Transposing in square blocks, by shuffles between registers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from netling.backends.cpu.codegen.builder import Index, KernelBuilder, long
from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector
from netling.backends.cpu.kernels import Transposition


def transposed(vectors: Sequence[Vector]) -> list[Vector]:
    """Exchange ever larger squares across the diagonal."""
    vectors, side = list(vectors), len(vectors)
    for span in (1 << power for power in range(side.bit_length() - 1)):
        low = [lane - span + side if lane & span else lane for lane in range(side)]
        high = [lane + side if lane & span else lane + span for lane in range(side)]
        for first in (number for number in range(side) if not number & span):
            a, b = vectors[first], vectors[first + span]
            vectors[first], vectors[first + span] = a.shuffled(low, b), a.shuffled(high, b)
    return vectors


def write_transposition(builder: KernelBuilder, kernel: Transposition) -> None:
    code, (rows, columns) = builder.code, kernel.block
    side, element = builder.target.lanes_for(max(kernel.block)), ELEMENTS[kernel.source.dtype]
    axes = [[builder.number(2 + 3 * axis + n) for n in range(3)] for axis in range(kernel.axes)]
    sizes = [1] * (kernel.axes - 2) + [rows, columns]
    counts = [
        code.udiv(builder.add(length, size - 1), long(size))
        for (length, _, _), size in zip(axes, sizes, strict=True)
    ]

    def moved(pointers: list[Any], axis: int, number: Index) -> list[Any]:
        # The last block of each axis overlaps its neighbour instead of being short.
        length, *strides = axes[axis]
        start = builder.minimum(
            builder.times(number, sizes[axis]), builder.add(length, -sizes[axis])
        )
        return [
            builder.moved(pointer, code.mul(start, stride), element)
            for pointer, stride in zip(pointers, strides, strict=True)
        ]

    def block(source: Any, target: Any) -> None:
        vectors = []
        for _ in range(columns):
            vectors.append(builder.load(kernel.source, source, 1, side, rows))
            source = builder.moved(source, axes[-1][1], element)
        for vector in transposed(vectors + vectors[-1:] * (side - columns))[:rows]:
            builder.store(kernel.target, target, 1, vector, columns)
            target = builder.moved(target, axes[-2][2], element)

    def row_of_blocks(number: Index) -> None:
        pointers = [builder.pointer(0), builder.pointer(1)]
        for axis in reversed(range(kernel.axes - 1)):
            pointers = moved(pointers, axis, code.urem(number, counts[axis]) if axis else number)
            number = code.udiv(number, counts[axis]) if axis else 0
        builder.loop(0, counts[-1], lambda across: block(*moved(pointers, -1, across)))

    builder.parallel_for(reduce(code.mul, counts[:-1]), row_of_blocks)
