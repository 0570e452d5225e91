"""Scheduling a matmul or a convolution: along which axes, in which tiles, from which copies."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netling.backends.cpu.kernels import (
    WORD_BITS,
    Instruction,
    Kernel,
    MatMul,
    NonZeros,
)
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.calls import (
    CACHE_LINE,
    Arguments,
    KernelCalls,
    inverse,
    moved_last,
)
from netling.backends.cpu.schedule.contraction import Contraction, IndexedView
from netling.backends.cpu.schedule.lowering import GroupLowering
from netling.backends.cpu.schedule.reductions import lower_sum
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import L1_CACHE, L2_CACHE
from netling.core.dtypes import FLOAT32
from netling.core.graph import Node

_SHORT_BODY = 6  # cycles; a longer body is not worth repeating for each register
_SHORTEST_SEGMENT = 128  # steps along the depth, beside which storing a tile costs little
_BLOCK = 64  # steps along the depth
_FEWEST_FOR_BLOCKS = 512  # results in a matrix; with fewer, too little of a block is read twice
_FEWEST_REUSES = 18  # of a panel, for a copy to pay; fewer if its rows collide in a cache
_DISTANT_ROWS = 0.06  # the share of time that they are taken to lose
_SHARED_OPERAND = 4 * L2_CACHE  # the largest that is read again for each few rows


class _Tiling(NamedTuple):
    """One way to compute a contraction, in tiles that span the axes `row` and `column`.

    Usually, scalars of the left operand are multiplied with vectors of the right along `column`. If
    `dot` is given, both are loaded as vectors along that summed axis. So are they along a `column`
    of groups, since those of a depthwise convolution have too few filters to fill a vector.
    """

    work: Contraction
    row: int
    column: int
    tile: costs.RegisterTile
    sparse: bool = False
    dot: int | None = None

    @property
    def batch(self) -> list[int]:
        """In the order of the larger operand's memory, so that each thread keeps to its part."""
        larger = max(self.work.left, self.work.right, key=lambda operand: operand.view.size)
        axes = [axis for axis in self.work.results if axis not in (self.row, self.column)]
        return sorted(axes, key=lambda axis: -larger.view.rank_of(larger.stride(axis)))

    @property
    def cycles(self) -> float:
        return self.work.size(self.batch) * self.tile.cycles

    def needs(self) -> list[tuple[IndexedView, int, int | None]]:
        """For each operand: itself, its tiled axis, and the axis that it is vectorized along."""
        vector = self.column if self.dot is None else self.dot
        left = self.column if self.column in self.work.groups else self.dot
        return [(self.work.left, self.row, left), (self.work.right, self.column, vector)]


def lower_matmul(lowering: GroupLowering, node: Node, densities: list[float]) -> dict[Node, View]:
    """`densities` are the shares of each operand that are expected not to be zero."""
    calls = lowering.calls
    operands = _with_the_rows_of(lowering, *map(lowering.view_of, node.inputs))
    shape = lowering.code.shape
    work = Contraction.of(node, shape, *operands)
    bodies = [lowering.code.cost_along(axis, calls) for axis in work.results]

    def cost(tiling: _Tiling) -> float:
        copies = sum(_copying_cost(calls, work, *need) for need in tiling.needs())
        body = bodies[tiling.column] if tiling.dot is None else min(bodies) + 100
        if node.operation == "matmul" and tiling.column != len(shape) - 1:
            copies += costs.transposed_result(node.size, calls.target)
        if node.operation == "convolve":
            if 0 < tiling.column <= len(node.attributes["strides"]):
                copies += costs.result_along_positions(node.size, calls.target)
            if _has_distant_rows(tiling):
                copies += _DISTANT_ROWS * tiling.cycles
        return tiling.cycles + copies + body

    ways = zip((work, work.swapped()), densities, strict=True)
    best = min((each for way in ways for each in _tilings(*way, calls)), key=cost)
    for_left, for_right = best.needs()
    left, right = _prepared(calls, work, *for_left), best.work.right
    # Packing can transpose on its way, but it cannot pad.
    if node.operation == "convolve" or not _is_worth_packing(calls, best):
        right = _prepared(calls, work, *for_right)
    work = best.work._replace(left=left, right=right)
    if node.operation == "convolve":  # `simplify` has already split a matmul
        work = _segmented(work, best, calls.target.lanes)
    tiling = best._replace(work=work)
    order = [*work.results[len(shape) :], *best.batch, best.row, best.column]
    if best.dot is None and len(order) == len(shape):
        lowering.anchor_reads = [left.view, right.view]
        lowering.arrange(order)
        lowering.run_along(len(order) - 1)
        written = {view.buffer for view in lowering.code.destinations.values()}
        in_place = any(view.buffer in written for view in lowering.code.loads)
        is_short = costs.body_cycles(lowering.code.instructions) <= _SHORT_BODY
        # Rows that are computed twice cannot be updated in place.
        is_safe = not (work.lengths[best.row] % best.tile.rows and in_place)
        anchor = _anchor(calls, lowering.arguments, tiling, order, is_short and is_safe)
        return lowering.finish(anchor, best.cycles)
    sums = _sums(calls, tiling, order, best.cycles)
    return lower_sum(lowering, sums.transposed(inverse(order)))


def _sums(calls: KernelCalls, tiling: _Tiling, order: list[int], cycles: float) -> View:
    """The contraction's result with no body after it, and its axes in this order."""
    work, arguments = tiling.work, Arguments()
    sums = calls.temporary(tuple(work.lengths[axis] for axis in order), FLOAT32)
    store, shape, name = calls.write(arguments, sums), sums.shape, FLOAT32.name
    body: tuple[Instruction, ...] = (Instruction("anchor", name),)
    if blocked := _in_blocks(tiling):
        calls.zero(sums)
        store, shape = store._replace(strides=(0, *store.strides)), (blocked.lengths[-1], *shape)
        body += Instruction("load", name, (), store), Instruction("add", name, (0, 1))
        order = [len(work.lengths), *order]
        is_safe = not work.lengths[tiling.row] % tiling.tile.rows
        anchor = _anchor(calls, arguments, tiling._replace(work=blocked), order, is_safe)
        place = max(anchor.panel_place, 1)
        anchor = anchor._replace(in_blocks=True, panel_place=place, prefetch=False)
    else:
        anchor = _anchor(calls, arguments, tiling, order, True)
    calls.add(Kernel(shape, body, ((len(body) - 1, store),), anchor), arguments, cycles)
    return sums


def _in_blocks(tiling: _Tiling) -> Contraction | None:
    """With a new last axis for blocks of the depth that fit the first cache, if those pay."""
    work = tiling.work
    rows, columns = work.lengths[tiling.row], work.lengths[tiling.column]
    steps, long = work.size(work.depth), [axis for axis in work.depth if work.lengths[axis] > 1]
    if tiling.dot is not None or tiling.sparse or work.groups:
        return None
    if rows * columns < _FEWEST_FOR_BLOCKS or steps * (rows + columns) <= L1_CACHE:
        return None
    axis = max(long, key=lambda axis: abs(work.right.stride(axis)), default=0)
    # A last block that reached past its segment's end would count the next one's terms too.
    length = work.lengths[axis]
    count = next((n for n in range(min(steps // _BLOCK, length), 1, -1) if not length % n), 1)
    return work.in_segments(axis, count) if count > 1 else None


def _with_the_rows_of(lowering: GroupLowering, left: View, right: View) -> tuple[View, View]:
    """The operands, for a result whose rows may have several axes. If it can, it merges those."""
    *rows, columns = lowering.code.shape
    if len(left.shape) == len(rows) + 1 or lowering.try_reshape((left.shape[0], columns)):
        return left, right
    return left.split((*rows, left.shape[1])), right.broadcast((*rows[:-1], *right.shape))


def _tilings(work: Contraction, density: float, calls: KernelCalls) -> Iterator[_Tiling]:
    target = calls.target
    lengths = work.lengths
    depth = work.size(work.depth)
    columns = work.swapped().axes_of_left()
    for row in work.axes_of_left():
        for group in work.groups:
            terms = max(round(depth * work.share_inside([row])), 1)
            tile = costs.dense_tile(lengths[row], lengths[group], terms, target, depthwise=True)
            yield _Tiling(work, row, group, tile)
        for column in columns:
            terms = max(round(depth * work.share_inside((row, column))), 1)
            sizes = lengths[row], lengths[column], terms
            if work.right.factors[work.right.own_axis(column) or 0][column] == 1:
                tile = costs.dense_tile(*sizes, target, segments=work.segments)
                yield _Tiling(work, row, column, tile)
            if density < 1 and len(work.depth) == 1 and 1 in work.left.view.strides[-2:]:
                yield _Tiling(work, row, column, costs.sparse_tile(*sizes, density, target), True)
            dot = work.depth[-1]
            # Dot products are symmetric. Threads split rows, so a matmul's are its longer side.
            by_length = len(work.depth) == 1 and lengths[row] != lengths[column]
            is_first = lengths[row] > lengths[column] if by_length else row < column
            if is_first and lengths[dot] >= target.lanes:
                vectors = -(-lengths[dot] // target.lanes) * terms // lengths[dot]
                tile = costs.dot_tile(*sizes[:2], vectors, target)
                yield _Tiling(work, row, column, tile, dot=dot)


def _has_distant_rows(tiling: _Tiling) -> bool:
    """Whether a tile's rows lie farther apart in a large image than another axis would have them.

    It then reads from several places at once, and lays its result out in another order. That is
    no loss for a first layer, whose result outweighs its input.
    """
    work = tiling.work
    long = [axis for axis in work.axes_of_left() if work.lengths[axis] >= 4]
    nearest = min((abs(work.left.stride(axis)) for axis in long), default=math.inf)
    is_large = work.left.view.size > max(2 * L2_CACHE, work.size(work.results) // 3)
    return is_large and abs(work.left.stride(tiling.row)) > nearest


def _copying_cost(
    calls: KernelCalls, work: Contraction, operand: IndexedView, tiled: int, vector: int | None
) -> float:
    own = None if vector is None else operand.own_axis(vector)
    cycles = 0 if own is None else calls.cost_along(operand.view, own)
    if any(operand.overhang(operand.own_axis(tiled) or 0, work.lengths)):
        return max(cycles, 100 + 6 * operand.view.size / calls.target.lanes)
    return cycles


def _prepared(
    calls: KernelCalls, work: Contraction, operand: IndexedView, tiled: int, vector: int | None
) -> IndexedView:
    """The operand, copied if needed. Along a tiled axis, padding has to be real zeros."""
    own = None if vector is None else operand.own_axis(vector)
    padded = operand.own_axis(tiled) or 0
    if any(overhang := operand.overhang(padded, work.lengths)):
        offsets = [0 if axis == padded else each for axis, each in enumerate(operand.offsets)]
        view = calls.zero_padded(operand.view, padded, *overhang, along=own)
        return IndexedView(view, operand.factors, offsets)
    if own is None:
        return operand
    return operand._replace(view=calls.contiguous_along(operand.view, own, always=True))


def _segmented(work: Contraction, tiling: _Tiling, lanes: int) -> Contraction:
    """Split a long sum into segments that fit a cache, as a convolution's weight gradient needs."""
    view = work.right.view
    steps = work.size(work.depth) // (1 if tiling.dot is None else lanes // 2)
    count = min(work.segments, steps // _SHORTEST_SEGMENT)
    summed = [axis for axis in work.depth if axis != tiling.dot]
    ranks = {axis: view.rank_of(work.right.stride(axis)) for axis in summed}
    for axis in sorted(ranks, key=ranks.__getitem__, reverse=True):
        length = work.lengths[axis]
        most = min(count, length, 4 if ranks[axis] == math.inf else count)
        if length % 2 and most < length:  # a short last segment would leave its thread idle
            most = min(most, length // 4)
        if most > 1:
            # Powers of two, so that a segment's data is with the thread that made it.
            parts = length if length % 2 and most == length else 1 << most.bit_length() - 1
            work = work.in_segments(axis, parts)
            count //= parts
    return work


def _panel_place(calls: KernelCalls, work: Contraction, order: list[int]) -> int:
    """Where panels come among the batch and the rows. Threads split what comes first."""
    *batch, row, column = order
    reused = work.size(work.depth) * work.lengths[column]
    # A large result is best written row after row. And where all iterations of a loop use the same
    # weights, each thread keeps to its own rows from kernel to kernel.
    by_rows = work.size([row, column]) >= L2_CACHE or calls.is_invariant(work.right.view)
    # Threads should keep the largest array, such as weights, to themselves.
    has_many_rows = work.lengths[row] > min(work.size(work.depth), work.lengths[column])
    most = _SHARED_OPERAND if has_many_rows else L2_CACHE
    if reused <= (most if by_rows else L1_CACHE):
        return len(batch) + 1
    if reused <= L2_CACHE:
        return len(batch)
    # The batch's last axes, along which the right operand stays the same, act as more rows.
    return max((n + 1 for n, axis in enumerate(batch) if work.right.stride(axis)), default=0)


def _panel_block(work: Contraction, column: int, width: int) -> int:
    """So many panels stay in the second cache together, so the result is visited in long rows."""
    panels = -(-work.lengths[column] // width)
    most = max(L2_CACHE // (work.size(work.depth) * width), 1)
    return 1 if panels <= most else -(-panels // -(-panels // most))


def _is_worth_packing(calls: KernelCalls, tiling: _Tiling) -> bool:
    """Whether to copy the right operand panel by panel, so that each is read from start to end."""
    work, column, batch = tiling.work, tiling.column, tiling.batch
    right = work.right
    shared = [axis for axis in batch if right.own_axis(axis) is None]
    reuses = work.size(shared) * -(-work.lengths[tiling.row] // tiling.tile.rows)
    is_hoisted = calls.is_invariant(right.view)
    if is_hoisted:  # one copy serves a whole loop, or all calls
        reuses = _FEWEST_REUSES
    # Where each thread has a part to itself, a copy would move that part between cores.
    cache = L1_CACHE if is_hoisted or work.size(shared) == work.size(batch) else L2_CACHE
    return (
        work.size(work.depth) * work.lengths[column] > cache
        and not tiling.sparse
        and tiling.dot is None
        and len(right.factors[right.own_axis(column) or 0]) == 1
        and work.lengths[column] > tiling.tile.vectors * calls.target.lanes
        and reuses * (3 if right.stride(work.depth[-1]) % 256 == 0 else 1) >= _FEWEST_REUSES
    )


def _anchor(
    calls: KernelCalls, arguments: Arguments, tiling: _Tiling, order: list[int], unrolled: bool
) -> MatMul:
    *batch, row, column = order
    work = tiling.work
    tile = tiling.tile
    right = tiling.work.right
    panel_place = _panel_place(calls, work, order)
    width = tile.vectors * calls.target.lanes_for(work.lengths[column])
    panel_stride = width * right.stride(column)
    panel_block = 1
    if _is_worth_packing(calls, tiling):
        axes = moved_last(right.own_axis(column) or 0, len(right.factors))
        view, panel_stride = calls.in_panels(right.view.transposed(axes), width)
        work = work._replace(right=right._replace(view=view.transposed(inverse(axes))))
        panel_block = 1 if panel_place > len(batch) else _panel_block(work, column, width)
    is_distant = work.size(order) > L1_CACHE and work.size(work.depth) >= 32
    work, bounds = work.in_loops(batch, tiling.dot)
    left = work.left.spread([*batch, row, *work.depth], work.lengths)
    steps, step = left.shape[-1], left.strides[-1]
    return MatMul(
        left.shape[len(batch) + 1 :],
        arguments.read(left),
        arguments.read(work.right.spread([*batch, *work.depth, column], work.lengths)),
        rows=tile.rows,
        vectors=tile.vectors,
        panel_place=panel_place,
        panel_block=panel_block,
        panel_stride=panel_stride,
        unrolled=unrolled,
        prefetch=is_distant and not tiling.sparse,
        prefetch_left=step > CACHE_LINE and steps >= 64 and steps * step > L1_CACHE,
        bounds=bounds,
        along_depth=tiling.dot is not None,
        left_column_stride=work.left.stride(column),
        non_zeros=arguments.read(_find_non_zeros(calls, left)) if tiling.sparse else None,
    )


def _find_non_zeros(calls: KernelCalls, left: View) -> View:
    *batch, rows, depth = left.shape
    words = calls.temporary((*batch, -(-depth // WORD_BITS), rows), np.dtype(np.int64))
    words = words.transposed([*range(len(batch)), -1, -2])
    arguments = Arguments()
    kernel = NonZeros(left.shape, arguments.read(left), arguments.access(words, False))
    calls.add(kernel, arguments, 3 * left.size / calls.target.lanes)
    return words
