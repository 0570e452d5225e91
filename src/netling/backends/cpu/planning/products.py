"""Planning a product or a convolution: along which axes, in which tiles, from which copies."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netling.backends.cpu.kernels import WORD_BITS, Instruction, Kernel, NonZeros, Product
from netling.backends.cpu.planning import costs, layouts
from netling.backends.cpu.planning.contractions import Contraction, Operand
from netling.backends.cpu.planning.costs import FIRST_CACHE, SECOND_CACHE
from netling.backends.cpu.planning.lowering import Lowering
from netling.backends.cpu.planning.reductions import lower_sum
from netling.backends.cpu.planning.steps import Arguments, Steps, inverse, moved_last
from netling.backends.cpu.planning.views import View
from netling.core.dtypes import FLOAT32
from netling.core.graph import Node

_SHORT_BODY = 6  # cycles; a longer body is not worth repeating for each register
_SHORTEST_SEGMENT = 256  # steps along the depth, beside which storing a tile costs little
_FEWEST_REUSES = 6  # of a panel, for a copy to pay; more unless its rows collide in a cache


class _Option(NamedTuple):
    """A tile spans the axes `row` and `column`.

    Numbers of the left operand meet vectors of the right along `column`, unless vectors of both
    run along the depth axis `dot`.
    """

    work: Contraction
    row: int
    column: int
    tile: costs.Tile
    sparse: bool = False
    dot: int | None = None

    @property
    def stack(self) -> list[int]:
        return [axis for axis in self.work.results if axis not in (self.row, self.column)]

    @property
    def cycles(self) -> float:
        return self.work.size(self.stack) * self.tile.cycles

    def needs(self) -> list[tuple[Operand, int, int | None]]:
        """Each operand, the axis that it must not overhang, and the one it is loaded along."""
        vector = self.column if self.dot is None else self.dot
        return [(self.work.left, self.row, self.dot), (self.work.right, self.column, vector)]


def lower_product(lowering: Lowering, node: Node, densities: list[float]) -> dict[Node, View]:
    """`densities` are the shares of each operand that are expected not to be zero."""
    steps = lowering.steps
    work = Contraction.of(node, *map(lowering.view_of, node.inputs))
    bodies = [lowering.cost_along(axis) for axis in work.results]

    def cost(option: _Option) -> float:
        copies = sum(_copying_cost(steps, work, *need) for need in option.needs())
        body = bodies[option.column] if option.dot is None else min(bodies) + 100
        return option.cycles + copies + body

    ways = zip((work, work.swapped()), densities, strict=True)
    best = min((each for way in ways for each in _options(*way, steps)), key=cost)
    left, right = (_prepared(steps, work, *need) for need in best.needs())
    work = best.work._replace(left=left, right=right)
    if node.operation == "convolve":  # a matrix product was split before it got here
        work = _segmented(work, best, steps.target.lanes)
    order = [*work.results[len(node.shape) :], *best.stack, best.row, best.column]
    if best.dot is None and len(order) == len(node.shape):
        lowering.head_reads = [left.view, right.view]
        lowering.run_in_order(order)
        is_short = costs.work(lowering.code.instructions) <= _SHORT_BODY
        # Rows that are computed twice cannot be updated in place.
        is_safe = not (work.lengths[best.row] % best.tile.rows and lowering.in_place)
        head = _head(steps, lowering.arguments, work, best, order, is_short and is_safe)
        return lowering.finish(head, best.cycles)
    arguments = Arguments()
    sums = steps.temporary(tuple(work.lengths[axis] for axis in order), FLOAT32)
    stores = ((0, steps.write(arguments, sums)),)
    head = _head(steps, arguments, work, best, order, True)
    kernel = Kernel(sums.shape, (Instruction("head", FLOAT32.name),), stores, head)
    steps.call(kernel, arguments, best.cycles)
    return lower_sum(lowering, sums.transposed(inverse(order)))


def _options(work: Contraction, density: float, steps: Steps) -> Iterator[_Option]:
    target, lengths, depth = steps.target, work.lengths, work.size(work.depth)
    columns = work.swapped().axes_of_left()
    for row in work.axes_of_left():
        for column in columns:
            terms = max(round(depth * work.share_inside((row, column))), 1)
            sizes = lengths[row], lengths[column], terms
            if work.right.factors[work.right.own_axis(column) or 0][column] == 1:
                yield _Option(work, row, column, costs.dense_tile(*sizes, target))
            if density < 1 and len(work.depth) == 1 and 1 in work.left.view.strides[-2:]:
                yield _Option(work, row, column, costs.sparse_tile(*sizes, density, target), True)
            dot = work.depth[-1]
            if row < column and lengths[dot] >= target.lanes:
                vectors = -(-lengths[dot] // target.lanes) * terms // lengths[dot]
                tile = costs.dot_tile(*sizes[:2], vectors, target)
                yield _Option(work, row, column, tile, dot=dot)


def _copying_cost(
    steps: Steps, work: Contraction, operand: Operand, tiled: int, vector: int | None
) -> float:
    own = None if vector is None else operand.own_axis(vector)
    cycles = 0 if own is None else layouts.cost_along(steps, operand.view, own)
    if any(operand.overhang(operand.own_axis(tiled) or 0, work.lengths)):
        return max(cycles, 100 + 6 * operand.view.size / steps.target.lanes)
    return cycles


def _prepared(
    steps: Steps, work: Contraction, operand: Operand, tiled: int, vector: int | None
) -> Operand:
    """A tile's elements cannot each skip padding, so along its axes the zeros are real."""
    own, padded = None if vector is None else operand.own_axis(vector), operand.own_axis(tiled) or 0
    if any(overhang := operand.overhang(padded, work.lengths)):
        offsets = [0 if axis == padded else each for axis, each in enumerate(operand.offsets)]
        view = layouts.padded(steps, operand.view, padded, *overhang, along=own)
        return Operand(view, operand.factors, offsets)
    if own is None:
        return operand
    return operand._replace(view=layouts.along(steps, operand.view, own, always=True))


def _segmented(work: Contraction, option: _Option, lanes: int) -> Contraction:
    """A kernel's gradient is a small sum over much data. Each segment of that fits a cache."""
    data, view = work.left.view.size + work.right.view.size, work.right.view
    count = min(
        -(-data // SECOND_CACHE),
        data // (4 * work.size(work.results)),
        work.size(work.depth) // (1 if option.dot is None else lanes // 2) // _SHORTEST_SEGMENT,
    )
    ranks = {
        axis: view.rank_of(work.right.stride(axis)) for axis in work.depth if axis != option.dot
    }
    for axis in sorted(ranks, key=ranks.__getitem__, reverse=True):
        # Powers of two, so that a segment's data is with the thread that made it.
        most = min(count, work.lengths[axis], 4 if ranks[axis] == math.inf else count)
        if most > 1 and (work.lengths[axis] >= 4 * most or work.lengths[axis] % 2 == 0):  # evenly
            parts = 1 << most.bit_length() - 1
            work, count = work.in_segments(axis, parts), count // parts
    return work


def _panel_place(steps: Steps, work: Contraction, order: list[int]) -> int:
    """Where panels come among the stack and the rows. Threads split what comes first."""
    *stack, row, column = order
    reused = work.size(work.depth) * work.lengths[column]
    # A large result is best written row after row. And where all turns of a loop use the same
    # weights, each thread keeps to its own rows from kernel to kernel.
    by_rows = work.size([row, column]) >= SECOND_CACHE or steps.is_fixed(work.right.view)
    if reused <= (SECOND_CACHE if by_rows else FIRST_CACHE):
        return len(stack) + 1
    if reused <= SECOND_CACHE:
        return len(stack)
    # The stack's last axes, along which the right operand stays the same, act as more rows.
    return max((n + 1 for n, axis in enumerate(stack) if work.right.stride(axis)), default=0)


def _head(
    steps: Steps,
    arguments: Arguments,
    work: Contraction,
    option: _Option,
    order: list[int],
    unrolled: bool,
) -> Product:
    *stack, row, column = order
    tile, panel_place, right = option.tile, _panel_place(steps, work, order), work.right
    width = tile.vectors * steps.target.lanes_for(work.lengths[column])
    panel_stride = width * right.stride(column)
    reuses = work.size(stack[panel_place:]) * -(-work.lengths[row] // tile.rows)
    own = right.own_axis(column) or 0
    if (
        work.size(work.depth) * work.lengths[column] > SECOND_CACHE
        and not (option.sparse or option.dot is not None or panel_place > len(stack))
        and len(right.factors[own]) == 1
        and work.lengths[column] > width
        and reuses >= _FEWEST_REUSES * (1 if right.stride(work.depth[-1]) % 256 == 0 else 3)
    ):
        axes = moved_last(own, len(right.factors))
        view, panel_stride = layouts.in_panels(steps, right.view.transposed(axes), width)
        work = work._replace(right=right._replace(view=view.transposed(inverse(axes))))
    is_distant = work.size(order) > 2 * SECOND_CACHE and work.size(work.depth) >= 32
    work, limits = work.in_loops(stack, option.dot)
    left = work.left.spread([*stack, row, *work.depth], work.lengths)
    return Product(
        left.shape[len(stack) + 1 :],
        arguments.read(left),
        arguments.read(work.right.spread([*stack, *work.depth, column], work.lengths)),
        rows=tile.rows,
        vectors=tile.vectors,
        panel_place=panel_place,
        panel_stride=panel_stride,
        unrolled=unrolled,
        prefetch=is_distant and not option.sparse,
        limits=limits,
        along_depth=option.dot is not None,
        non_zeros=arguments.read(_find_non_zeros(steps, left)) if option.sparse else None,
    )


def _find_non_zeros(steps: Steps, left: View) -> View:
    *stack, rows, depth = left.shape
    words = steps.temporary((*stack, -(-depth // WORD_BITS), rows), np.dtype(np.int64))
    words = words.transposed([*range(len(stack)), -1, -2])
    arguments = Arguments()
    kernel = NonZeros(left.shape, arguments.read(left), arguments.access(words, False))
    steps.call(kernel, arguments, 3 * left.size / steps.target.lanes)
    return words
