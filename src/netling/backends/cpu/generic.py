"""Generic kernels, which take their lengths and strides as arguments, and so serve many shapes.

Compiling a small network takes longer than a short fit of it runs. Generic code is several times
slower, but the next width finds it compiled. It combines the same terms in the same order, so
code for the exact shapes can take over at any step, and no bit changes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from netling.backends.cpu.kernels import (
    Access,
    AnyKernel,
    Gather,
    GenericKernel,
    Instruction,
    Kernel,
    MatMul,
    Reduction,
    Transposition,
)

_PLACEHOLDER = 2


def generalized(
    kernel: AnyKernel, arguments: Sequence[Any], lanes: int
) -> tuple[GenericKernel, list[int]] | None:
    """The generic form, if there is one, and the sizes that are to follow the arguments."""
    if not (plain := _plain(kernel, arguments, lanes)):
        return None
    sizes = []

    def set_aside(size: int) -> int:
        sizes.append(size)
        return _PLACEHOLDER

    pattern = with_sizes(plain, set_aside)
    return (GenericKernel(pattern, len(arguments)), sizes) if sizes else None


def with_sizes(kernel: Kernel, change: Callable[[int], Any]) -> Kernel:
    """With its lengths and strides changed, always in the same order.

    What decides how an array is read stays: an axis of length 1, and a stride of 0 or 1 along the
    vectors. No row counts as padded, since that depends on its length.
    """

    def lengths(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([length if length == 1 else change(length) for length in shape])

    def access(old: Access, shape: tuple[int, ...], along: int) -> Access:
        strides = list(old.strides)
        for axis, stride in enumerate(strides if any(strides) else ()):
            if shape[axis] == 1:
                strides[axis] = 0
            elif axis != along or stride not in (0, 1):
                strides[axis] = change(stride)
        return Access(old.argument, old.dtype, tuple(strides), False)

    def body(old: Sequence[Instruction], *place: Any) -> tuple[Instruction, ...]:
        return tuple(
            each._replace(detail=access(each.detail, *place)) if each.operation == "load" else each
            for each in old
        )

    anchor, shape, last = kernel.anchor, kernel.shape, len(kernel.shape) - 1
    if isinstance(anchor, Reduction):
        along = last + len(anchor.shape) * anchor.along_rows
        terms = body(anchor.body, shape + anchor.shape, along)
        anchor = anchor._replace(shape=lengths(anchor.shape), body=terms, vectors=1)
    stores = tuple([(value, access(place, shape, last)) for value, place in kernel.stores])
    return Kernel(lengths(shape), body(kernel.body, shape, last), stores, anchor)


def _plain(kernel: AnyKernel, arguments: Sequence[Any], lanes: int) -> Kernel | None:
    """The same work as element-wise instructions, after a reduction if need be."""
    if isinstance(kernel, Transposition):
        shape, reads, writes = (tuple(arguments[first::3]) for first in (2, 3, 4))
        load = Instruction("load", kernel.source.dtype, (), kernel.source._replace(strides=reads))
        return Kernel(shape, (load,), ((0, kernel.target._replace(strides=writes)),))
    if not isinstance(kernel, Kernel):
        return None
    match anchor := kernel.anchor:
        case MatMul() if total := _as_sum(anchor, kernel.shape, lanes):
            return kernel._replace(anchor=total)
        case MatMul() | Gather():
            return None
        case Reduction() if anchor.chains > 1 and anchor.vectors > 1:
            return None  # the chains of a result depend on its place in the row
    return kernel


def _as_sum(matmul: MatMul, shape: tuple[int, ...], lanes: int) -> Reduction | None:
    """A sum of products in one chain gives the same bits as any register tile."""
    width, left, right = matmul.vectors * lanes, matmul.left.strides, matmul.right.strides
    is_packed = shape[-1] > width and matmul.panel_stride != width * right[-1]
    if is_packed or matmul.bounds or matmul.in_blocks or matmul.along_depth:
        return None
    batch, name = len(shape) - 2, matmul.left.dtype
    left = (*left[: batch + 1], matmul.left_column_stride, *left[batch + 1 :])
    right = (*right[:batch], 0, right[-1], *right[batch:-1])
    body = (
        Instruction("load", name, (), matmul.left._replace(strides=left)),
        Instruction("load", name, (), matmul.right._replace(strides=right)),
        Instruction("multiply", name, (0, 1)),
    )
    return Reduction("sum", name, matmul.depth, body)
