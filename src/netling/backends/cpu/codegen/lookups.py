"""Reading and adding to the rows of a table that indices name. Indices are always clamped."""

from typing import Any

from netling.backends.cpu.codegen.body import Place, finish
from netling.backends.cpu.codegen.builder import BYTE, INT, LONG, KernelBuilder, stored_type
from netling.backends.cpu.codegen.vectors import Vector, vector_type
from netling.backends.cpu.kernels import Kernel, Lookup, Windows


def look_up(kernel: Kernel, head: Lookup, place: Place) -> None:
    builder, table = place.builder, head.table
    if head.indices.strides[-1]:  # each lane has a row of its own
        offsets = _row_offsets(head, place, place.load(head.indices))
        value = builder.gather(table.dtype, place.address(table), offsets.value, place.count)
        finish(kernel, place, value)
        return
    pointer = _element(head, place)
    value = builder.load(table, pointer, table.strides[-1], place.lanes, place.count)
    if head.prefetch:  # the processor cannot guess which row comes next
        *outer, row, column = place.indices
        ahead = [
            *outer,
            builder.smaller(builder.add(row, 1), kernel.shape[-2] - 1),
            column,
        ]
        builder.prefetch(_element(head, Place(builder, ahead, place.lanes, place.count)))
    result = finish(kernel, place, value)
    if head.store:
        builder.store(table, pointer, table.strides[-1], result, place.count)


def move_windows(builder: KernelBuilder, kernel: Windows) -> None:
    code = builder.code
    turn = code.sext(code.load(builder.pointer(3 * kernel.windows), typ=INT), LONG)
    for window in range(0, 3 * kernel.windows, 3):
        row = builder.moved(
            builder.pointer(window + 1), code.mul(turn, builder.number(window + 2)), BYTE
        )
        code.store(row, builder.slot(window))


def _element(head: Lookup, place: Place) -> Any:
    builder = place.builder
    index = builder.load(head.indices, place.address(head.indices), 0, 1, 1)
    offset = builder.code.extract_element(_row_offsets(head, place, index).value, INT(0))
    return builder.moved(place.address(head.table), offset, stored_type(head.table.dtype))


def _row_offsets(head: Lookup, place: Place, index: Vector) -> Vector:
    code = place.builder.code
    number = code.bitcast(
        code.trunc(place.builder.number(head.last_row), INT), vector_type("int32", 1)
    )
    last = Vector(code, number, "int32").shuffled([0] * index.lanes)
    return (
        index.call("smin", last).call("smax", index.like(0)).converted("zext", "int64")
        * head.row_stride
    )
