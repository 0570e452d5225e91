"""What `NETLING_PROFILE=1` prints: each program's graph, and what each of its kernels costs."""

import ctypes
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from netling.backends.cpu import native
from netling.backends.cpu.codegen.runtime import PEAK_TURNS, RUN_FIELDS, peak_chains
from netling.backends.cpu.kernels import Access, Gather, Kernel, MatMul, Reduction, loads
from netling.backends.cpu.passes.simplify import simplify
from netling.backends.cpu.schedule.calls import KernelCall
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import CpuTarget
from netling.core.graph import Graph

_SOURCES = "load", "constant", "anchor"
_HEADER = f"{'calls':>9} {'us each':>9} {'time':>6} {'peak':>5} {'bytes':>12}  kernel"
_numbers = count(1)


class Peak(NamedTuple):
    operations: float  # floating-point operations a second, on one core
    ticks: float  # of the processor's clock, in a second


def measure_peak(target: CpuTarget, tries: int = 20) -> Peak:
    """From the quickest of some tries, which is the one that was disturbed least."""
    function = native.load({"peak": False}, target)["peak"]
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(function.address)
    timings = []
    for _ in range(tries):
        numbers, started = (ctypes.c_float * 1024)(), time.perf_counter()
        ticks = spin(numbers)
        timings.append((time.perf_counter() - started, ticks))
    seconds, ticks = min(timings)
    return Peak(2 * target.lanes * peak_chains(target) * PEAK_TURNS / seconds, ticks / seconds)


_peak_of = cache(measure_peak)


class Profile:
    """Stands in for a program's runner, and adds up the time of each kernel call."""

    def __init__(
        self, graph: Graph, calls: Sequence[KernelCall], starts: Sequence[int], target: CpuTarget
    ) -> None:
        self.name, self.calls, self.starts = f"program {next(_numbers)}", calls, starts
        self.peak, self.lock = _peak_of(target), threading.Lock()
        self.function = native.load({"timed runner": False}, target)["timed runner"]
        self.totals = np.zeros(starts[len(calls)], np.int64)
        rewrites = Counter[str]()
        lines = list(_graph_lines(simplify(graph, rewrites), "  "))
        applied = ", ".join(f"{name} {times}" for name, times in rewrites.items() if times)
        print(
            f"{self.name}, after rewrites ({applied or 'none'})", *lines, sep="\n", file=sys.stderr
        )

    def run(self, runner: Any, words: Any, table: Any, settings: Any) -> int:
        with self.lock:
            settings[RUN_FIELDS.index("timings")] = self.totals.ctypes.data
            end: int = runner(words, table, settings)
        return end

    def report(self) -> None:
        """Print the kernels that ran, in the program's order."""
        totals = self.totals.tolist()
        for call, start in zip(self.calls, self.starts, strict=False):
            if call.shards:  # what is left of its time is spent waiting for other threads
                totals[start] -= sum(totals[each] for each in self.starts[call.jump : call.then])
        ticks_in_all = max(sum(totals[start] for start in self.starts[: len(self.calls)]), 1)
        rate = self.peak.ticks or math.nan  # a processor may have no such clock
        lines = [
            f"{self.name} ran for {ticks_in_all / rate * 1e3:,.3f} ms; one core's peak is "
            f"{self.peak.operations / 1e9:.0f} GFLOPS",
            _HEADER,
        ]
        for call, start in zip(self.calls, self.starts, strict=False):
            ticks, times = totals[start : start + 2]
            if times:
                seconds = max(ticks, 1) / times / rate
                share = operations_of(call) / seconds / self.peak.operations
                lines.append(
                    f"{times:9,} {seconds * 1e6:9,.2f} {ticks / ticks_in_all:6.1%} {share:5.0%} "
                    f"{bytes_of(call):12,}  {_described(call)}"
                )
        print(*lines, sep="\n", file=sys.stderr)


def _graph_lines(graph: Graph, indent: str) -> Iterator[str]:
    for node in graph.live_nodes():
        value = f" {node.value}" if node.operation == "constant" else ""
        yield f"{indent}{node}{value}"
        if "body" in node.attributes:
            yield from _graph_lines(node.attributes["body"], indent + "  ")
    for before, after in graph.updates.items():
        yield f"{indent}%{before.position} <- %{after.position}"
    if graph.outputs:
        yield f"{indent}return " + ", ".join(f"%{node.position}" for node in graph.outputs)


def _steps(kernel: Kernel | Reduction) -> list[str]:
    return [each.operation for each in kernel.body if each.operation not in _SOURCES]


def _described(call: KernelCall) -> str:
    kernel = call.kernel
    if not isinstance(kernel, Kernel):
        return type(kernel).__name__
    match anchor := kernel.anchor:
        case MatMul():
            skips = " skipping zeros" if anchor.non_zeros else ""
            start = f"matmul over {list(anchor.depth)}{skips}"
        case Reduction():
            start = f"{anchor.operation} over {list(anchor.shape)}"
        case Gather():
            start = "gather" if anchor.stored is None else "scatter"
        case _:
            start = "branch" if kernel.returns else "each" if _steps(kernel) else "copy"
    steps = " ".join(dict.fromkeys(_steps(kernel)))
    return f"{list(kernel.shape)} {start}{': ' if steps else ''}{steps}"


def operations_of(call: KernelCall) -> int:
    """A multiply-add counts as two, any other step as one, and skipped zeros as if computed."""
    if not isinstance(kernel := call.kernel, Kernel):
        return 0
    each = len(_steps(kernel))
    if isinstance(kernel.anchor, MatMul):
        each += 2 * math.prod(kernel.anchor.depth)
    elif isinstance(kernel.anchor, Reduction):
        each += (len(_steps(kernel.anchor)) + 1) * math.prod(kernel.anchor.shape)
    return each * math.prod(kernel.shape)


def bytes_of(call: KernelCall) -> int:
    """What a call reads and writes, with each element once. For a mere copy, its whole arrays."""
    buffers = [each.buffer if isinstance(each, View) else None for each in call.arguments]
    if not isinstance(kernel := call.kernel, Kernel):
        return sum(each.size * each.dtype.itemsize for each in buffers if each and not each.within)

    def size(access: Access, lengths: Sequence[int]) -> int:
        buffer = buffers[access.argument]
        assert buffer is not None
        pairs = zip(lengths, access.strides, strict=False)
        return min(math.prod(n for n, step in pairs if step), buffer.size) * buffer.dtype.itemsize

    shape = kernel.shape
    total = sum(size(access, shape) for access in kernel.accesses)
    match anchor := kernel.anchor:
        case MatMul():
            total += size(anchor.left, (*shape[:-1], *anchor.depth))
            total += size(anchor.right, (*shape[:-2], *anchor.depth, shape[-1]))
        case Reduction():
            total += sum(size(access, shape + anchor.shape) for access in loads(anchor.body))
        case Gather():
            total += math.prod(shape) * np.dtype(anchor.table.dtype).itemsize
    return total
