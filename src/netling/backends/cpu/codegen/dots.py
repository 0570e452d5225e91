"""A product whose vectors run along the depth, for when both operands are laid out that way."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from netling.backends.cpu.codegen.body import Place, finish
from netling.backends.cpu.codegen.builder import Index
from netling.backends.cpu.codegen.products import FLOAT, ProductWriter
from netling.backends.cpu.codegen.vectors import Vector
from netling.backends.cpu.kernels import Access


class DotProductWriter(ProductWriter):
    """Each result of a tile has a whole register, whose lanes are added up at the end."""

    def write(self) -> None:
        builder, head = self.builder, self.head
        grid = [*self.stack, self.tiles, -(-self.columns // head.vectors)]

        def unit(number: Index) -> None:
            *stack, down, across = builder.digits(number, grid)
            row = builder.smaller(builder.times(down, head.rows), self.rows - head.rows)
            column = builder.smaller(
                builder.times(across, head.vectors), self.columns - head.vectors
            )
            corner = Place(builder, [*stack, row, column], 1, 1)
            for number, total in enumerate(self.dots(stack, row, column)):
                place = corner.shifted([*[0] * len(stack), *divmod(number, head.vectors)], 1)
                finish(self.kernel, place, self.wrap(total).across(operator.add))

        builder.share(math.prod(grid), unit)

    def dots(self, stack: Sequence[Index], row: Index, column: Index) -> list[Any]:
        builder, head, lanes = self.builder, self.head, self.builder.target.lanes
        whole, rest = divmod(head.depth[-1], lanes)
        *outer, (left_stride, right_stride) = self.depth_strides

        def loads(
            operand: Access, start: Any, count: int, gap: int, stride: int, filled: int
        ) -> list[Vector]:
            exact = operand._replace(roomy=False)  # so that further lanes hold zeros
            starts = (builder.moved(start, number * gap, FLOAT) for number in range(count))
            return [builder.load(exact, each, stride, lanes, filled) for each in starts]

        def step(left: Any, right: Any, totals: Sequence[Any], filled: int = lanes) -> list[Any]:
            rows = loads(head.left, left, head.rows, self.row_stride, left_stride, filled)
            columns = loads(
                head.right, right, head.vectors, head.right.strides[-1], right_stride, filled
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

        right = builder.address(head.right, [*stack, *[0] * len(head.depth), column])
        zeros = [Vector.full(self.code, "float32", lanes, 0).value] * (head.rows * head.vectors)
        return self.nested(along, outer, zeros, *self.inside([*stack, row], right)[:-1])
