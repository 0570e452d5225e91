"""Chooses the code generator for each kind of kernel."""

from typing import Any

from netling.backends.cpu.codegen.body import (
    Position,
    accesses,
    each_vector,
    needs_exact_tail,
    run_body,
)
from netling.backends.cpu.codegen.builder import KernelBuilder
from netling.backends.cpu.codegen.dot_products import DotProductWriter
from netling.backends.cpu.codegen.gather import write_gather, write_row_pointers
from netling.backends.cpu.codegen.matmul import MatMulWriter
from netling.backends.cpu.codegen.reductions import reduce
from netling.backends.cpu.codegen.sparse import SparseMatMulWriter, write_non_zeros
from netling.backends.cpu.codegen.transposition import write_transposition
from netling.backends.cpu.kernels import (
    AnyKernel,
    Gather,
    Kernel,
    MatMul,
    NonZeros,
    RowPointers,
    Transposition,
)
from netling.backends.cpu.target import Target


def write_kernel(module: Any, name: str, kernel: AnyKernel, target: Target) -> None:
    builder = KernelBuilder(module, name, target)
    if isinstance(kernel, Transposition):
        write_transposition(builder, kernel)
    elif isinstance(kernel, NonZeros):
        write_non_zeros(builder, kernel)
    elif isinstance(kernel, RowPointers):
        write_row_pointers(builder, kernel)
    else:
        _write_fused(builder, kernel)
    builder.code.ret(builder.return_value)


def _write_fused(builder: KernelBuilder, kernel: Kernel) -> None:
    anchor, shape = kernel.anchor, kernel.shape
    exact_tail = needs_exact_tail(
        [*accesses(kernel.body), *(access for _, access in kernel.stores)]
    )
    if kernel.returns:
        run_body(kernel, Position(builder, [0], 1, 1))
    elif anchor is None:
        each_vector(builder, shape, exact_tail, lambda position: run_body(kernel, position))
    elif isinstance(anchor, MatMul):
        writer = DotProductWriter if anchor.along_depth else MatMulWriter
        (SparseMatMulWriter if anchor.non_zeros else writer)(builder, kernel, anchor).write()
    elif isinstance(anchor, Gather):
        exact_tail |= needs_exact_tail([anchor.table, anchor.indices])
        each_vector(
            builder, shape, exact_tail, lambda position: write_gather(kernel, anchor, position)
        )
    else:
        exact_tail |= anchor.along_rows or needs_exact_tail(accesses(anchor.body), len(shape) - 1)
        each_vector(
            builder,
            shape,
            exact_tail,
            lambda position: run_body(kernel, position, reduce(anchor, position)),
        )
