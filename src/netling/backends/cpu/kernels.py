"""Descriptions of kernels: what `schedule` decides and `codegen` carries out.

A kernel is one native function. Its *anchor* is the matmul, convolution, reduction or gather that
it starts from, if any, and its *body* is the element-wise work that is fused after that.

The descriptions are plain values that name no buffer, so equal kernels share their code within a
program, between programs and on disk. Arrays arrive as arguments, and most lengths are fixed.
"""

from functools import cache
from typing import Any, NamedTuple

from netling.core.dtypes import DType

WORD_BITS = 64
FUNCTIONS = "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"  # each is a polynomial


@cache
def name_of(dtype: DType) -> str:
    """NumPy works it out anew each time, which is slow."""
    return dtype.name


class Access(NamedTuple):
    """How a kernel addresses one of its arguments."""

    argument: int
    dtype: str
    strides: tuple[int, ...]  # in elements, one for each axis of the kernel; 0 repeats
    padded: bool  # whether a whole vector may be touched at the end of a row


class Instruction(NamedTuple):
    """An element-wise primitive applied to earlier instructions, or one of three sources.

    The sources are `load` (detail: an Access), `constant` (detail: its bytes) and `anchor`.
    `interleave` pairs two values for one store with a stride of 2, where the second fills the gaps.
    """

    operation: str
    dtype: str
    arguments: tuple[int, ...] = ()
    detail: Any = None


def loads(body: tuple[Instruction, ...]) -> list[Access]:
    return [instruction.detail for instruction in body if instruction.operation == "load"]


class Reduction(NamedTuple):
    """Combines the last instruction of `body` over `shape`, extra axes after the kernel's own."""

    operation: str
    dtype: str  # of the totals
    shape: tuple[int, ...]
    body: tuple[Instruction, ...]
    along_rows: bool = False  # vectors run along the last reduced axis, not the kernel's last axis
    chains: int = 1  # independent totals, which are shared out among the `vectors`
    vectors: int = 1  # of neighbouring results that are computed together


class Gather(NamedTuple):
    """Reads from the row of `table` that `indices` name, and may write a result back there."""

    table: Access
    row_stride: int
    indices: Access
    last_row: int  # the argument that holds this number, to which indices are clamped
    stored: int | None = None  # the instruction whose value is written back
    skips_negative: bool = False  # nothing is written for such an index
    prefetch: bool = False


class LoopBounds(NamedTuple):
    """Skips a convolution's zero padding, by keeping one loop to the iterations `n` with

    0 <= offset + step * n + (factors times the batch indices) < length.
    """

    loop: int
    step: int
    factors: tuple[int, ...]
    offset: int
    length: int


class MatMul(NamedTuple):
    """A matrix multiplication or a convolution, in register tiles of `rows` by `vectors`.

    The kernel's axes are batch axes, rows and columns. The *depth* is what is summed over (K in
    BLAS). The strides of `left` are for the batch, rows and depth, and those of `right` for the
    batch, depth and columns. A *panel* is the columns of one tile.
    """

    depth: tuple[int, ...]  # nested loops
    left: Access
    right: Access
    rows: int
    vectors: int
    panel_place: int  # where panels come among batch and rows in the order that threads share out
    panel_block: int  # so many panels count as one there, and are visited in turn for each tile
    panel_stride: int  # in `right`
    unrolled: bool  # the body is written out for each register, not run in a loop afterwards
    prefetch: bool  # the body's arrays are too large for the first cache
    prefetch_left: bool  # its steps lie too far apart for the processor to fetch ahead by itself
    bounds: tuple[LoopBounds, ...] = ()
    in_blocks: bool = False  # the first axis counts blocks of the depth, which are added in turn
    along_depth: bool = False  # vectors run along the depth, and a tile has `vectors` columns
    left_column_stride: int = 0  # if `left` moves with the columns too, which are then groups
    non_zeros: Access | None = None  # if given, the zeros of `left` are skipped


Anchor = Reduction | Gather | MatMul | None


class Kernel(NamedTuple):
    """For each index of `shape`: compute the anchor, run the body, store. The last axis is SIMD."""

    shape: tuple[int, ...]
    body: tuple[Instruction, ...]
    stores: tuple[tuple[int, Access], ...]
    anchor: Anchor = None
    returns: bool = False  # whether the last instruction, a boolean, tells the caller to jump

    @property
    def accesses(self) -> list[Access]:
        """All that the body loads and stores."""
        return [*loads(self.body), *(access for _, access in self.stores)]


class GenericKernel(NamedTuple):
    """A kernel for any lengths and strides, which are arguments. `generic.py` makes these."""

    pattern: Kernel  # with a placeholder for each of those sizes
    first_size: int  # the argument from which on they come


class Transposition(NamedTuple):
    """A copy whose source is contiguous along the second last axis and its target the last.

    Its shuffles are slow to compile, so lengths and strides are arguments, and many copies share
    the code. The arguments are source, target, then each axis's length and its stride in both.
    """

    axes: int
    block: tuple[int, int]  # of the last two axes
    source: Access
    target: Access


class NonZeros(NamedTuple):
    """Sets one bit for each element that is not zero, in 64-bit words along the last axis."""

    shape: tuple[int, ...]
    source: Access
    target: Access


class RunningTotal(NamedTuple):
    """The cumulative sum along each row of a matrix."""

    shape: tuple[int, ...]
    source: Access
    target: Access


class TopK(NamedTuple):
    """The positions of the `kept` largest elements in each row of a matrix, by merge sort.

    For each row, `scratch` has two rows of keys, with one key to spare at their ends.
    """

    shape: tuple[int, ...]
    kept: int
    source: Access
    target: Access
    scratch: Access


class RowPointers(NamedTuple):
    """Points buffers at the current row of longer arrays, at the start of a loop's iteration.

    Each pointer has three arguments: itself, its first row, and the bytes from row to row. The
    iteration is the last argument.
    """

    pointers: int


class ShardMap(NamedTuple):
    """Runs the calls that follow it once for each shard of a batch, on any threads.

    Its arguments are the number of shards to run; all threads' scratch space; within that, a
    thread's own table of addresses and its current shard's number; then the bytes of each thread's
    scratch space, and a table's slots.
    """

    name: str = "shards"  # an empty tuple would equal any other


AnyKernel = Kernel | Transposition | NonZeros | RunningTotal | TopK | RowPointers | ShardMap
