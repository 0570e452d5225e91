"""Chooses the code generator for each kind of kernel."""

from functools import partial
from typing import Any

from netling.backends.cpu.codegen.body import Position, each_vector, needs_exact_tail, run_body
from netling.backends.cpu.codegen.builder import KernelBuilder
from netling.backends.cpu.codegen.dot_products import DotProductWriter
from netling.backends.cpu.codegen.gather import write_gather, write_row_pointers
from netling.backends.cpu.codegen.matmul import MatMulWriter
from netling.backends.cpu.codegen.reductions import write_reduction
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
    loads,
)
from netling.backends.cpu.target import CpuTarget


def write_kernel(module: Any, name: str, kernel: AnyKernel, target: CpuTarget) -> None:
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
    exact_tail = needs_exact_tail(kernel.accesses)
    if kernel.returns:
        run_body(kernel, Position(builder, [0], 1, 1))
    elif anchor is None:
        each_vector(builder, shape, exact_tail, partial(run_body, kernel))
    elif isinstance(anchor, MatMul):
        writer = DotProductWriter if anchor.along_depth else MatMulWriter
        (SparseMatMulWriter if anchor.non_zeros else writer)(builder, kernel, anchor).write()
    elif isinstance(anchor, Gather):
        exact_tail |= needs_exact_tail([anchor.table, anchor.indices])
        each_vector(builder, shape, exact_tail, partial(write_gather, kernel, anchor))
    else:
        exact_tail |= anchor.along_rows or needs_exact_tail(loads(anchor.body), len(shape) - 1)
        each_vector(builder, shape, exact_tail, partial(write_reduction, kernel, anchor))
