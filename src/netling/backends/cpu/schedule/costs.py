"""The cost model: rough cycle counts, to choose layouts and tiles and the number of threads."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from netling.backends.cpu.kernels import FUNCTIONS, WORD_BITS, Instruction
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import L1_CACHE, L2_CACHE, CpuTarget
from netling.core.dtypes import Shape

HORIZONTAL = 8  # to combine the lanes of one vector
_STREAMED_LOAD = 3.5  # for a vector that comes from the second cache
_TRANSPOSE = 6  # for each vector of a transposed block
_SLOW = {"divide": 6, "sqrt": 9, "floor_divide": 40, "remainder": 40, "power": 50, "constant": 0}
_SLOW |= dict.fromkeys(FUNCTIONS, 20)


def body_cycles(body: Iterable[Instruction]) -> int:
    """Cycles for one vector to pass through the instructions."""
    return 1 + sum(_SLOW.get(instruction.operation, 1) for instruction in body)


def vectors(shape: Shape, axis: int, target: CpuTarget) -> int:
    """How many vectors cover `shape` when they run along `axis`."""
    return math.prod(shape) // shape[axis] * -(-shape[axis] // target.lanes)


def elementwise(body: Iterable[Instruction], shape: Shape, axis: int, target: CpuTarget) -> int:
    """Cycles for all of `shape` to pass through the instructions, in vectors along `axis`."""
    return vectors(shape, axis, target) * body_cycles(body)


def strided(view: View, axis: int) -> bool:
    return view.shape[axis] > 1 and view.strides[axis] not in (0, 1)


def lane_by_lane(view: View, axis: int, target: CpuTarget) -> float:
    """The extra cost of collecting each vector along `axis` from scattered addresses."""
    if view.strides[axis] == 2:  # two loads and a shuffle
        return 2 * vectors(view.shape, axis, target)
    per_lane = 4 if view.size > L2_CACHE else 1.5
    return per_lane * target.lanes_for(view.shape[axis]) * vectors(view.shape, axis, target)


def transposition(view: View, axis: int, target: CpuTarget) -> float:
    """The cost of a copy of the view that is contiguous along `axis`."""
    source = view.contiguous_axis()
    if source is None or view.buffer.dtype.itemsize > 4:
        return math.inf
    shape = view.unrepeated().shape
    per_vector = _TRANSPOSE * (3 if math.prod(shape) > L2_CACHE else 1)
    return 30 + per_vector * max(vectors(shape, axis, target), vectors(shape, source, target))


def transposed_result(size: int, target: CpuTarget) -> float:
    """What a result stored by columns is likely to cost, since a reshape has to copy it."""
    return _TRANSPOSE * size / target.lanes if size > L1_CACHE else 0


def result_along_positions(size: int, target: CpuTarget) -> float:
    """What later kernels are likely to lose on an image with its vectors along the width.

    Pooling and most convolutions read one better along its channels or the batch.
    """
    return 2 / 3 * _TRANSPOSE * size / target.lanes


def worth_transposing(view: View, axis: int, target: CpuTarget) -> bool:
    is_cheaper = transposition(view, axis, target) < lane_by_lane(view, axis, target)
    return strided(view, axis) and is_cheaper


class RegisterTile(NamedTuple):
    """A register tile, and the cycles that a whole matmul takes with it."""

    cycles: float
    rows: int
    vectors: int


@lru_cache(4096)
def dense_tile(
    rows: int,
    columns: int,
    depth: int,
    target: CpuTarget,
    depthwise: bool = False,
    segments: int = 1,
) -> RegisterTile:
    """The best tile. Of those that are about as fast, the one with the least code wins.

    If it is `depthwise`, each multiply-add loads a vector of its own. The depth is summed in
    `segments`.
    """
    options = []
    is_streamed = rows >= 4 and depth * columns > L1_CACHE and not depthwise
    cached = 2 * L2_CACHE * segments // (depth * target.lanes)  # the widest panel that fits
    widest = min(max(cached, 2), 8)
    for width, widths in _panels(columns, widest, target):
        for height in range(1, min(rows, 8) + 1):
            if height * width + (width + 1 if height > 1 else 1) <= target.registers:
                loaded = height + 1 if depthwise else height
                row = sum(
                    count * (depth * _step(loaded, n, is_streamed) + 12) for n, count in widths
                )
                penalty = 1 + 0.002 * height * sum(n for n, _ in widths)
                cycles = -(-rows // height) * row
                options.append(RegisterTile(cycles * penalty, height, width))
    return min(options)


@lru_cache(4096)
def dot_tile(rows: int, columns: int, vectors: int, target: CpuTarget) -> RegisterTile:
    """The best tile if vectors run along the depth. Both operands then take a load each."""
    options = []
    for height in range(1, min(rows, 6) + 1):
        for width in range(1, min(columns, 6) + 1):
            if height * width + min(height, width) + 1 <= target.registers:
                step = max(_step(height, width), 2 * (height + width))
                cycles = vectors * step + 12 + height * width * HORIZONTAL
                tiles = -(-rows // height) * -(-columns // width)
                options.append(RegisterTile(tiles * cycles, height, width))
    return min(options)


def sparse_tile(
    rows: int, columns: int, depth: int, density: float, target: CpuTarget
) -> RegisterTile:
    """The best tile if zeros are skipped. Each term then costs a load, and each word a branch."""
    words = -(-depth // WORD_BITS)
    search = 3 * depth / target.lanes + 200 / rows
    options = []
    for width, widths in _panels(columns, target.registers // 2, target):
        terms = sum(count * (depth * density * max(2 * n, 5) + 20 * words) for n, count in widths)
        options.append(RegisterTile(rows * (search + terms), 1, width))
    return min(options)


def _panels(
    columns: int, widest: int, target: CpuTarget
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Each width, in vectors, with the widths and numbers of the panels that cover the columns."""
    across = -(-columns // target.lanes)
    for width in range(1, min(across, widest) + 1):
        whole, rest = divmod(across, width)
        yield width, [(width, whole), (rest, 1)] if rest else [(width, whole)]


def _step(height: int, width: int, is_streamed: bool = False) -> float:
    """One step of a tile along the depth, on a core that needs eight multiply-adds in flight."""
    loads = max(height + width, _STREAMED_LOAD * width if is_streamed else 0)
    totals = height * width
    delays = 1 if totals >= 12 else 1.06  # with few to spare, any delay leaves a unit idle
    return max(totals * delays, loads, 8) + 0.1 * (height + 2 * width) + 0.3
