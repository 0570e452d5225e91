"""Chooses the code generator for each kind of kernel."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from netling.backends.cpu.codegen.body import (
    Position,
    each_vector,
    needs_exact_tail,
    registers_for,
    run_body,
)
from netling.backends.cpu.codegen.builder import INT, KernelBuilder
from netling.backends.cpu.codegen.matmul import DepthwiseWriter, DotProductWriter, MatMulWriter
from netling.backends.cpu.codegen.movement import (
    write_gather,
    write_row_pointers,
    write_transposition,
)
from netling.backends.cpu.codegen.reductions import write_reduction
from netling.backends.cpu.codegen.rows import write_running_total, write_top_k
from netling.backends.cpu.codegen.runtime import (
    write_peak,
    write_runner,
    write_shard_map,
    write_worker,
)
from netling.backends.cpu.codegen.sparse import SparseMatMulWriter, write_non_zeros
from netling.backends.cpu.generic import with_sizes
from netling.backends.cpu.kernels import (
    AnyKernel,
    Gather,
    GenericKernel,
    Kernel,
    MatMul,
    NonZeros,
    RowPointers,
    RunningTotal,
    ShardMap,
    TopK,
    Transposition,
)
from netling.backends.cpu.target import CpuTarget

Definition = AnyKernel | GenericKernel | str  # a kernel, or the name of a function of the runtime
_RUNTIME: dict[str, Callable[[Any, str, CpuTarget], None]] = {
    "runner": write_runner,
    "timed runner": partial(write_runner, timed=True),
    "worker": write_worker,
    "peak": write_peak,
}


def write_function(module: Any, name: str, definition: Definition, target: CpuTarget) -> None:
    if isinstance(definition, str):
        _RUNTIME[definition](module, name, target)
        return
    if isinstance(definition, ShardMap):
        write_shard_map(module, name, target)
        return
    builder = KernelBuilder(module, name, target)
    if isinstance(definition, Transposition):
        write_transposition(builder, definition)
    elif isinstance(definition, NonZeros):
        write_non_zeros(builder, definition)
    elif isinstance(definition, RunningTotal):
        write_running_total(builder, definition)
    elif isinstance(definition, TopK):
        write_top_k(builder, definition)
    elif isinstance(definition, RowPointers):
        write_row_pointers(builder, definition)
    elif isinstance(definition, GenericKernel):
        arguments = count(definition.first_size)
        kernel = with_sizes(definition.pattern, lambda _: builder.number(next(arguments)))
        _write_fused(builder, kernel)
    elif definition.returns:
        jumps = run_body(definition, Position(builder, [0], 1, 1)).value
        builder.code.ret(builder.code.zext(builder.code.extract_element(jumps, INT(0)), INT))
        return
    else:
        _write_fused(builder, definition)
    builder.code.ret(INT(0))


def _writer_for(anchor: MatMul) -> type[MatMulWriter]:
    if anchor.non_zeros:
        return SparseMatMulWriter
    if anchor.left_column_stride:
        return DepthwiseWriter
    return DotProductWriter if anchor.along_depth else MatMulWriter


def _write_fused(builder: KernelBuilder, kernel: Kernel) -> None:
    anchor, shape = kernel.anchor, kernel.shape
    exact_tail = needs_exact_tail(kernel.accesses)
    if anchor is None:
        for position in each_vector(builder, shape, exact_tail, registers_for(kernel.body)):
            run_body(kernel, position)
    elif isinstance(anchor, MatMul):
        _writer_for(anchor)(builder, kernel, anchor).write()
    elif isinstance(anchor, Gather):
        exact_tail |= needs_exact_tail([anchor.table, anchor.indices])
        for position in each_vector(builder, shape, exact_tail):
            write_gather(kernel, anchor, position)
    else:
        write_reduction(builder, kernel, anchor)
