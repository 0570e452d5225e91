"""A matmul as dot products, for when both operands are contiguous along the summed axis."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from netling.backends.cpu.codegen.body import Position, run_body
from netling.backends.cpu.codegen.builder import Index
from netling.backends.cpu.codegen.matmul import FLOAT, MatMulWriter
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Access


class DotProductWriter(MatMulWriter):
    """Each result of a tile has a whole register, whose lanes are added up at the end."""

    def write(self) -> None:
        builder, anchor = self.builder, self.anchor
        grid = [*self.batch, self.tiles, -(-self.columns // anchor.vectors)]

        def unit(number: Index) -> None:
            *batch, down, across = builder.unravel(number, grid)
            row = builder.minimum(builder.times(down, anchor.rows), self.rows - anchor.rows)
            column = builder.minimum(
                builder.times(across, anchor.vectors), self.columns - anchor.vectors
            )
            corner = Position(builder, [*batch, row, column], 1, 1)
            for number, total in enumerate(self.dots(batch, row, column)):
                position = corner.shifted([*[0] * len(batch), *divmod(number, anchor.vectors)], 1)
                run_body(self.kernel, position, self.wrap(total).across(operator.add))

        builder.parallel_for(math.prod(grid), unit)

    def dots(self, batch: Sequence[Index], row: Index, column: Index) -> list[Any]:
        builder, anchor, lanes = self.builder, self.anchor, self.builder.target.lanes
        whole, rest = divmod(anchor.depth[-1], lanes)
        *outer, (left_stride, right_stride) = self.depth_strides

        def loads(
            operand: Access, start: Any, count: int, gap: int, stride: int, filled: int
        ) -> list[Vector]:
            exact = operand._replace(padded=False)  # so that further lanes hold zeros
            starts = (builder.moved(start, number * gap, FLOAT) for number in range(count))
            return [builder.load(exact, each, stride, lanes, filled) for each in starts]

        def step(left: Any, right: Any, totals: Sequence[Any], filled: int = lanes) -> list[Any]:
            rows = loads(anchor.left, left, anchor.rows, self.row_stride, left_stride, filled)
            columns = loads(
                anchor.right, right, anchor.vectors, anchor.right.strides[-1], right_stride, filled
            )
            pairs = ((a, b) for a in rows for b in columns)
            return [
                a.call("fmuladd", b, self.wrap(total)).value
                for (a, b), total in zip(pairs, totals, strict=True)
            ]

        def along(left: Any, right: Any, totals: Sequence[Any]) -> list[Any]:
            strides = left_stride * lanes, right_stride * lanes
            totals = self.nested(step, [strides], totals, left, right, whole)
            if not rest:
                return list(totals)
            left, right = (
                builder.moved(start, whole * stride, FLOAT)
                for start, stride in zip((left, right), strides, strict=True)
            )
            return step(left, right, totals, rest)

        right = builder.address(anchor.right, [*batch, *[0] * len(anchor.depth), column])
        zeros = [Vector.full(self.code, "float32", lanes, 0).value] * (anchor.rows * anchor.vectors)
        return self.nested(along, outer, zeros, *self.loop_operands([*batch, row], right)[:-1])
