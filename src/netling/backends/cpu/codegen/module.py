"""Writes any kernel."""

from typing import Any

from netling.backends.cpu.codegen.body import Place, accesses, each_vector, finish, needs_care
from netling.backends.cpu.codegen.builder import KernelBuilder
from netling.backends.cpu.codegen.dots import DotProductWriter
from netling.backends.cpu.codegen.lookups import look_up, move_windows
from netling.backends.cpu.codegen.products import ProductWriter
from netling.backends.cpu.codegen.reductions import reduce
from netling.backends.cpu.codegen.sparse import SparseProductWriter, write_non_zeros
from netling.backends.cpu.codegen.transposition import write_transposition
from netling.backends.cpu.kernels import (
    AnyKernel,
    Kernel,
    Lookup,
    NonZeros,
    Product,
    Transposition,
    Windows,
)
from netling.backends.cpu.target import Target


def write_kernel(module: Any, name: str, kernel: AnyKernel, target: Target) -> None:
    builder = KernelBuilder(module, name, target)
    if isinstance(kernel, Transposition):
        write_transposition(builder, kernel)
    elif isinstance(kernel, NonZeros):
        write_non_zeros(builder, kernel)
    elif isinstance(kernel, Windows):
        move_windows(builder, kernel)
    else:
        _write_fused(builder, kernel)
    builder.code.ret(builder.verdict)


def _write_fused(builder: KernelBuilder, kernel: Kernel) -> None:
    head, shape = kernel.head, kernel.shape
    careful = needs_care([*accesses(kernel.body), *(access for _, access in kernel.stores)])
    if kernel.returns:
        finish(kernel, Place(builder, [0], 1, 1))
    elif head is None:
        each_vector(builder, shape, careful, lambda place: finish(kernel, place))
    elif isinstance(head, Product):
        writer = DotProductWriter if head.along_depth else ProductWriter
        (SparseProductWriter if head.non_zeros else writer)(builder, kernel, head).write()
    elif isinstance(head, Lookup):
        careful |= needs_care([head.table, head.indices])
        each_vector(builder, shape, careful, lambda place: look_up(kernel, head, place))
    else:
        careful |= head.along_rows or needs_care(accesses(head.body), len(shape) - 1)
        each_vector(
            builder, shape, careful, lambda place: finish(kernel, place, reduce(head, place))
        )
