"""A kernel's element-wise instructions for one vector, and the loops over all vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netling.backends.cpu.codegen.builder import INT, Index, KernelBuilder
from netling.backends.cpu.codegen.maths import ELEMENTWISE, cast
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Access, Instruction, Kernel


class Position:
    """The elements of one vector: its first indices, its axis, and how many of its lanes count."""

    def __init__(
        self,
        builder: KernelBuilder,
        indices: Sequence[Index],
        lanes: int,
        count: int,
        axis: int = -1,
    ) -> None:
        self.builder, self.indices, self.axis = builder, indices, axis
        self.lanes, self.count = lanes, count
        self.shift: Sequence[int] = [0] * len(indices)
        self._addresses: dict[Access, Any] = {}

    def shifted(self, shift: Sequence[int], count: int) -> "Position":
        """A position at a fixed distance from this one. They share their address arithmetic."""
        position = Position(self.builder, self.indices, self.lanes, count, self.axis)
        position.shift, position._addresses = shift, self._addresses
        return position

    def address(self, access: Access) -> Any:
        key = access._replace(padded=False)
        if key not in self._addresses:
            self._addresses[key] = self.builder.address(access, self.indices)
        return self.builder.address(access, self.shift, self._addresses[key])

    def load(self, access: Access) -> Vector:
        if not any(access.strides):
            return self.builder.load_once(access, self.lanes)
        stride = access.strides[self.axis]
        return self.builder.load(access, self.address(access), stride, self.lanes, self.count)

    def store(self, access: Access, vector: Vector) -> None:
        stride = access.strides[self.axis]
        self.builder.store(access, self.address(access), stride, vector, self.count)


def evaluate(
    body: Sequence[Instruction], position: Position, anchor: Vector | None = None
) -> list[Vector]:
    """The value of each instruction."""
    values: list[Vector] = []
    for operation, dtype, arguments, detail in body:
        if operation == "anchor":
            assert anchor is not None
            values.append(anchor)
        elif operation == "load":
            values.append(position.load(detail))
        elif operation == "constant":
            number = float(np.frombuffer(detail, dtype)[0])
            values.append(Vector.full(position.builder.code, dtype, position.lanes, number))
        elif operation == "cast":
            values.append(cast(values[arguments[0]], dtype))
        else:
            values.append(ELEMENTWISE[operation](*[values[number] for number in arguments]))
    return values


def run_body(kernel: Kernel, position: Position, anchor: Vector | None = None) -> Vector:
    """Run the body, store the results, and return the last value. All loads come first."""
    values = evaluate(kernel.body, position, anchor)
    for number, access in kernel.stores:
        position.store(access, values[number])
    if kernel.returns:
        builder, code = position.builder, position.builder.code
        builder.return_value = code.zext(code.extract_element(values[-1].value, INT(0)), INT)
    return values[-1]


def needs_exact_tail(touched: Sequence[Access], axis: int = -1) -> bool:
    """Whether the last vector of a row must stop at the row's end, for lack of padding."""
    return any(
        access.strides[axis] and not (access.padded and access.strides[axis] == 1)
        for access in touched
    )


def each_vector(
    builder: KernelBuilder,
    shape: Sequence[int],
    exact_tail: bool,
    visit: Callable[[Position], object],
) -> None:
    """Visit this thread's share of the vectors that cover `shape`."""
    length = shape[-1]
    lanes = builder.target.lanes_for(length)
    short = length % lanes if exact_tail else 0
    whole = length // lanes if short else -(-length // lanes)

    def vector(row: Sequence[Index], number: Index, count: int = lanes) -> None:
        visit(Position(builder, [*row, builder.times(number, lanes)], lanes, count))

    def whole_row(number: Index) -> None:
        row = builder.unravel(number, shape[:-1])
        builder.loop(0, whole, lambda column: vector(row, column))
        if short:
            vector(row, whole, short)

    def piece_of_row(number: Index) -> None:
        row = [0] * (len(shape) - 1)
        if short and whole:
            is_whole = builder.code.icmp_signed("<", number, number.type(whole))
            builder.if_else(
                is_whole, lambda: vector(row, number), lambda: vector(row, whole, short)
            )
        else:
            vector(row, number, short or lanes)

    if (rows := math.prod(shape[:-1])) > 1:
        builder.parallel_for(rows, whole_row)
    else:
        builder.parallel_for(-(-length // lanes), piece_of_row)
