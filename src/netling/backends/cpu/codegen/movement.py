"""Kernels that move data: gather and scatter, whose indices are clamped, and transposition."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

from netling.backends.cpu.codegen.body import Position, run_body
from netling.backends.cpu.codegen.builder import (
    BYTE,
    INT,
    LONG,
    Index,
    KernelBuilder,
    long,
    stored_type,
)
from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector
from netling.backends.cpu.kernels import Gather, Kernel, RowPointers, Transposition

_ROWS_AHEAD, _ELEMENTS_AHEAD = 16, 1024  # whichever is nearer


def write_gather(kernel: Kernel, anchor: Gather, position: Position) -> None:
    builder, table = position.builder, anchor.table
    if anchor.indices.strides[-1]:  # each lane has a row of its own
        offsets = _row_offsets(anchor, position, position.load(anchor.indices))
        value = builder.gather(table.dtype, position.address(table), offsets.value, position.count)
        run_body(kernel, position, value)
        return
    pointer = _element(anchor, position)
    value = builder.load(table, pointer, table.strides[-1], position.lanes, position.count)
    if anchor.prefetch:  # the processor cannot guess which row comes next
        ahead = _element(anchor, _ahead(kernel, position))
        builder.prefetch(ahead, to_write=anchor.stored is not None)
    if anchor.stored is None:
        run_body(kernel, position, value)
        return
    result = run_body(kernel, position, value, anchor.stored)
    index = builder.code.load(position.address(anchor.indices), typ=INT)
    is_kept = builder.code.icmp_signed(">=", index, INT(0))
    with builder.code.if_then(is_kept) if anchor.skips_negative else nullcontext():
        builder.store(table, pointer, table.strides[-1], result, position.count)


def _ahead(kernel: Kernel, position: Position) -> Position:
    """The same column of a later row, far enough for that to arrive from memory in time."""
    builder, indices = position.builder, list(position.indices)
    axis, distance = len(indices) - 2, min(_ROWS_AHEAD, -(-_ELEMENTS_AHEAD // kernel.shape[-1]))
    if axis and kernel.shape[axis] <= 2 * distance:  # as with a few tokens for each sample
        axis, distance = axis - 1, -(-distance // kernel.shape[axis])
    indices[axis] = builder.minimum(builder.add(indices[axis], distance), kernel.shape[axis] - 1)
    return Position(builder, indices, position.lanes, position.count)


def write_row_pointers(builder: KernelBuilder, kernel: RowPointers) -> None:
    code = builder.code
    iteration = code.sext(code.load(builder.pointer(3 * kernel.pointers), typ=INT), LONG)
    for first in range(0, 3 * kernel.pointers, 3):
        start = builder.pointer(first + 1)
        offset = code.mul(iteration, builder.number(first + 2))
        code.store(builder.moved(start, offset, BYTE), builder.slot(first))


def _element(anchor: Gather, position: Position) -> Any:
    builder = position.builder
    index = builder.load(anchor.indices, position.address(anchor.indices), 0, 1, 1)
    offset = builder.code.extract_element(_row_offsets(anchor, position, index).value, INT(0))
    return builder.moved(position.address(anchor.table), offset, stored_type(anchor.table.dtype))


def _row_offsets(anchor: Gather, position: Position, index: Vector) -> Vector:
    last = position.builder.splat(position.builder.number(anchor.last_row), index.lanes)
    clamped = index.call("smin", last).call("smax", index.like(0))
    return clamped.converted("zext", "int64") * anchor.row_stride


def _transposed(vectors: Sequence[Vector]) -> list[Vector]:
    """Transpose a square block in registers: exchange ever larger squares across the diagonal."""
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
    side = builder.target.lanes_for(max(kernel.block))
    element = ELEMENTS[kernel.source.dtype]
    axes = [[builder.number(2 + 3 * axis + n) for n in range(3)] for axis in range(kernel.axes)]
    sizes = [1] * (kernel.axes - 2) + [rows, columns]
    counts = [
        code.udiv(builder.add(length, size - 1), long(size))
        for (length, _, _), size in zip(axes, sizes, strict=True)
    ]

    def moved(pointers: list[Any], axis: int, number: Index) -> list[Any]:
        # The last block of each axis overlaps its neighbour instead of being short.
        length, *strides = axes[axis]
        size = sizes[axis]
        start = builder.minimum(builder.times(number, size), builder.add(length, -size))
        return [
            builder.moved(pointer, code.mul(start, stride), element)
            for pointer, stride in zip(pointers, strides, strict=True)
        ]

    for number in builder.parallel_range(reduce(code.mul, counts[:-1])):
        pointers = [builder.pointer(0), builder.pointer(1)]
        for axis in reversed(range(kernel.axes - 1)):
            pointers = moved(pointers, axis, code.urem(number, counts[axis]) if axis else number)
            number = code.udiv(number, counts[axis]) if axis else 0
        for across in builder.range(0, counts[-1]):
            source, target = moved(pointers, -1, across)
            vectors = []
            for _ in range(columns):
                vectors.append(builder.load(kernel.source, source, 1, side, rows))
                source = builder.moved(source, axes[-1][1], element)
            for vector in _transposed(vectors + vectors[-1:] * (side - columns))[:rows]:
                builder.store(kernel.target, target, 1, vector, columns)
                target = builder.moved(target, axes[-2][2], element)
