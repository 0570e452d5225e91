"""Gather and scatter: reading and updating the rows that indices name. Indices are clamped."""

from typing import Any

from netling.backends.cpu.codegen.body import Position, run_body
from netling.backends.cpu.codegen.builder import BYTE, INT, LONG, KernelBuilder, stored_type
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Gather, Kernel, RowPointers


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
        *outer, row, column = position.indices
        ahead = [*outer, builder.minimum(builder.add(row, 1), kernel.shape[-2] - 1), column]
        builder.prefetch(_element(anchor, Position(builder, ahead, position.lanes, position.count)))
    result = run_body(kernel, position, value)
    if anchor.store:
        builder.store(table, pointer, table.strides[-1], result, position.count)


def write_row_pointers(builder: KernelBuilder, kernel: RowPointers) -> None:
    code = builder.code
    iteration = code.sext(code.load(builder.pointer(3 * kernel.pointers), typ=INT), LONG)
    for first in range(0, 3 * kernel.pointers, 3):
        row = builder.moved(
            builder.pointer(first + 1), code.mul(iteration, builder.number(first + 2)), BYTE
        )
        code.store(row, builder.slot(first))


def _element(anchor: Gather, position: Position) -> Any:
    builder = position.builder
    index = builder.load(anchor.indices, position.address(anchor.indices), 0, 1, 1)
    offset = builder.code.extract_element(_row_offsets(anchor, position, index).value, INT(0))
    return builder.moved(position.address(anchor.table), offset, stored_type(anchor.table.dtype))


def _row_offsets(anchor: Gather, position: Position, index: Vector) -> Vector:
    last = position.builder.splat(position.builder.number(anchor.last_row), index.lanes)
    clamped = index.call("smin", last).call("smax", index.like(0))
    return clamped.converted("zext", "int64") * anchor.row_stride
