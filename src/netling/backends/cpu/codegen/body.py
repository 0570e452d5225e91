"""A kernel's element-wise instructions for one vector, and the loops over all vectors."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from netling.backends.cpu.codegen.builder import Index, KernelBuilder
from netling.backends.cpu.codegen.maths import ELEMENTWISE, cast
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import FUNCTIONS, Access, Instruction, Kernel

_SHORT = 4  # vectors in a row, or iterations of a loop


@dataclass
class Position:
    """The elements of one vector: its first indices, its axis, and how many of its lanes count."""

    builder: KernelBuilder
    indices: Sequence[Index]
    lanes: int
    count: Index
    axis: int = -1
    shift: Sequence[int] = ()  # added to the last indices
    addresses: dict[Access, Any] = field(default_factory=dict)

    def shifted(self, *shift: int, count: Index) -> "Position":
        """A position at a fixed distance from this one. They share their address arithmetic."""
        return replace(self, shift=shift, count=count)

    def address(self, access: Access) -> Any:
        key = access._replace(padded=False)
        if key not in self.addresses:
            self.addresses[key] = self.builder.address(access, self.indices)
        shift = [0] * (len(self.indices) - len(self.shift)) + [*self.shift]
        return self.builder.address(access, shift, self.addresses[key])

    def load(self, access: Access) -> Vector:
        if not any(access.strides):
            return self.builder.load_once(access, self.lanes)
        stride = access.strides[self.axis]
        return self.builder.load(access, self.address(access), stride, self.lanes, self.count)

    def store(self, access: Access, vector: Vector) -> None:
        stride, count = access.strides[self.axis], self.count
        if vector.lanes > self.lanes:  # two that are interleaved
            stride, count = 1, self.builder.times(count, 2)
        self.builder.store(access, self.address(access), stride, vector, count)


def evaluate(
    body: Sequence[Instruction],
    position: Position,
    anchor: Vector | None = None,
    stored: Sequence[int] = (),
) -> list[Vector]:
    """The value of each instruction."""
    values: list[Vector] = []
    # A product is fused only if nothing else sees it rounded: `y - floor(y)` must not be negative.
    uses = Counter([*stored, *(number for each in body for number in each.arguments)])
    for operation, dtype, arguments, detail in body:
        for argument in arguments:
            if uses[argument] > 1 or operation not in ("add", "subtract"):
                values[argument].factors = None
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
        elif operation == "interleave":
            lanes = [n // 2 + n % 2 * position.lanes for n in range(2 * position.lanes)]
            values.append(values[arguments[0]].shuffled(lanes, values[arguments[1]]))
        else:
            values.append(ELEMENTWISE[operation](*[values[number] for number in arguments]))
    return values


def run_body(
    kernel: Kernel, position: Position, anchor: Vector | None = None, wanted: int = -1
) -> Vector:
    """Run the body, store the results, and return the `wanted` value. All loads come first."""
    stored = [number for number, _ in kernel.stores]
    values = evaluate(kernel.body, position, anchor, [*stored, wanted])
    for number, access in kernel.stores:
        position.store(access, values[number])
    return values[wanted]


def needs_exact_tail(touched: Sequence[Access], axis: int = -1) -> bool:
    """Whether the last vector of a row must stop at the row's end, for lack of padding."""
    return any(
        access.strides[axis] and not (access.padded and access.strides[axis] == 1)
        for access in touched
    )


def registers_for(body: Sequence[Instruction]) -> int:
    """How many vectors to take at once. Each step of a polynomial waits for the one before."""
    return 2 if any(each.operation in FUNCTIONS for each in body) else 1


def each_vector(
    builder: KernelBuilder, shape: Sequence[Index], exact_tail: bool, registers: int = 1
) -> Iterator[Position]:
    """Loop over this thread's share of the vectors that cover `shape`. One may span `registers`."""
    for block in each_block(builder, shape, exact_tail, registers):
        count = reduce(builder.add, (each.count for each in block))
        yield replace(block[0], lanes=sum(each.lanes for each in block), count=count)


def each_block(
    builder: KernelBuilder, shape: Sequence[Index], exact_tail: bool, vectors: int
) -> Iterator[list[Position]]:
    """The same in blocks of so many neighbouring vectors. A row's last block may be shorter."""
    if not all(isinstance(each, int) for each in shape):  # a generic kernel
        yield from ([each] for each in _each_masked_vector(builder, shape))
        return
    *rows, length = shape
    lanes = builder.target.lanes_for(length)
    length += 0 if exact_tail else -length % lanes
    size = vectors * lanes

    def block(row: Sequence[Index], number: Index, count: int) -> list[Position]:
        first = Position(builder, [*row, builder.times(number, size)], lanes, min(count, lanes))
        starts = range(lanes, count, lanes)
        return [first, *(first.shifted(at, count=min(count - at, lanes)) for at in starts)]

    if math.prod(rows) > 1:
        if math.prod(rows[:-1]) > 1 and rows[-1] >= _SHORT and length <= _SHORT * lanes:
            each_row = builder.parallel_indices(rows)  # a division would take as long as the row
        else:
            each_row = (builder.unravel(n, rows) for n in builder.parallel_range(math.prod(rows)))
        for row in each_row:
            for column, count in builder.blocks(length, size):
                yield block(row, column, count)
        return
    row = [0] * len(rows)
    whole, short = divmod(length, size)
    for number in builder.parallel_range(whole + bool(short)):
        if whole and short:
            for is_whole in builder.branches(builder.compare(number, "<", whole)):
                yield block(row, number, size) if is_whole else block(row, whole, short)
        else:
            yield block(row, number, short or size)


def _each_masked_vector(builder: KernelBuilder, shape: Sequence[Index]) -> Iterator[Position]:
    """For lengths that are known only at run time, when any vector may be a row's last."""
    *rows, length = shape
    lanes = builder.lanes_for(length)
    vectors, _ = builder.divmod(builder.add(length, lanes - 1), lanes)
    for number in builder.parallel_range(builder.product(rows)):
        row = builder.unravel(number, rows)
        for vector in builder.range(0, vectors):
            column = builder.times(vector, lanes)
            count = builder.minimum(builder.subtract(length, column), lanes)
            yield Position(builder, [*row, column], lanes, count)
