"""A graph as runnable native code."""

import ctypes
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from netling.backends.cpu import native
from netling.backends.cpu.codegen.runtime import RUN_FIELDS
from netling.backends.cpu.codegen.runtime_builder import MOST_THREADS
from netling.backends.cpu.linking import LinkedCode
from netling.backends.cpu.packed_weights import PackedWeights
from netling.backends.cpu.passes import density
from netling.backends.cpu.schedule.memory import MemoryPlan
from netling.backends.cpu.schedule.scheduler import schedule_graph
from netling.backends.cpu.target import CpuTarget, host
from netling.backends.cpu.threads import GRAINS, GrainTuner, Pool
from netling.backends.settings import get_threads, is_profiling
from netling.core.changes import changes
from netling.core.dtypes import UINT8, UINT32, Array, address_of, aligned_empty
from netling.core.free_memory import require_memory
from netling.core.graph import Graph, Node
from netling.core.indexing import CHECK
from netling.core.mode import mode
from netling.core.tracing import InputSource
from netling.core.variable import Variable

_PROGRAMS_KEPT = 64
_QUICK_SECONDS = 30e-6  # waking a worker takes longer
_BRIEF_CYCLES = 2**27  # so much work takes less time in generic code than compiling does
_SMALL = 512  # elements

_START = RUN_FIELDS.index("start")
_WORD = ctypes.c_int64
_RUNNER = ctypes.CFUNCTYPE(_WORD, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class Program:
    """The kernel calls and the code for a graph. It holds no data, so models can share it."""

    def __init__(
        self,
        graph: Graph,
        target: CpuTarget,
        densities: tuple[float, ...],
        arguments: int,
        profiled: bool,
    ) -> None:
        calls, external = schedule_graph(graph, target, densities, arguments)
        self.checks = [(view, node.attributes) for _, view, node in calls.checks]
        plan = self.memory = MemoryPlan(calls, external)
        written = [*graph.updates, *graph.outputs]  # a variable is copied before its first update
        self.bytes_needed = plan.arena_size + sum(n.size * n.dtype.itemsize for n in written)
        self.check_memory()  # before compiling, which such sizes could overwhelm
        cycles = [int(call.cycles) for call in calls]
        self.most_cycles = max(cycles, default=0)
        self.tuner_for = cache(partial(GrainTuner, cycles))  # by the number of threads
        self.target, self.is_shared = target, self.most_cycles >> min(GRAINS) > 1
        steps = mode.expected_steps
        is_brief = steps is not None and steps * sum(cycles) <= _BRIEF_CYCLES
        runtime = ["runner", "worker"] if self.is_shared and not is_brief else ["runner"]
        code = self.code = LinkedCode(calls, plan, runtime, is_brief)
        self.length, self.after_prologue = code.starts[len(calls)], code.starts[calls.prologue]
        read = {view.buffer for call in calls[: calls.prologue] for view in call.views}
        self.prologue_slots = [slot for slot, buffer in enumerate(external) if buffer in read]
        self.runner: Callable[..., int] = _RUNNER(code.runner)
        if profiled:
            from netling.backends.cpu.profile import Profile

            profile = Profile(graph, calls, code.starts, target)
            self.runner = partial(profile.run, _RUNNER(profile.function.address))
            weakref.finalize(self, profile.report)  # or when Python exits

    def check_memory(self) -> None:
        require_memory(
            self.bytes_needed,
            "One step of this model or function",
            "Use a smaller batch size, narrower layers or smaller inputs.",
        )


@cache
def _pool(target: CpuTarget) -> Pool:
    return Pool(native.load({"worker": False}, target)["worker"])


_programs: OrderedDict[Hashable, Program] = OrderedDict()
_programs_lock = threading.Lock()


def program_for(graph: Graph, arguments: Sequence[Array]) -> Program:
    densities = [*map(density.measure, arguments)] + [1] * (len(graph.inputs) - len(arguments))
    key = graph.fingerprint(), host(), tuple(densities), len(arguments), is_profiling()
    with _programs_lock:
        program = _programs.pop(key, None)
    if program is None:
        program = Program(graph, *key[1:])
    with _programs_lock:
        _programs[key] = program
        if len(_programs) > _PROGRAMS_KEPT:
            _programs.popitem(last=False)
    return program


class Executable:
    """A program with an arena of its own, for one caller at a time.

    Its slots are the graph's inputs and then its outputs. Each is bound to a contiguous array of
    its node's shape and type, and updated inputs are written in place.
    """

    def __init__(
        self, graph: Graph, sources: Sequence[InputSource], arguments: Sequence[Array]
    ) -> None:
        """`arguments` are typical values of the first inputs, which the code is tuned for."""
        program = self.program = program_for(graph, arguments)
        program.check_memory()
        self.arena = aligned_empty((program.memory.arena_size,), UINT8)
        for buffer, offset in program.memory.offsets.items():
            if buffer.content is not None:
                self.arena.data[offset : offset + len(buffer.content)] = buffer.content
        self.settings = (_WORD * len(RUN_FIELDS))()
        self._single_threaded = (_WORD * len(RUN_FIELDS))(program.length, 0, 1)
        self.table = (ctypes.c_void_p * program.memory.slots)()
        self.table[program.memory.arena_slot] = self.arena.ctypes.data
        self.reads: list[tuple[int, Variable]] = []
        self.writes: list[tuple[int, Variable]] = []
        self.bound: list[Any] = list(sources)
        self.stamp = -1
        self._was_quick = False
        self._packed = PackedWeights([sources[slot] for slot in program.prologue_slots])
        self._start = 0
        for slot, (node, source) in enumerate(zip(graph.inputs, sources, strict=True)):
            if isinstance(source, Variable):
                (self.writes if node in graph.updates else self.reads).append((slot, source))
            elif isinstance(source, np.ndarray):
                self.bind(slot, source)
        self.arguments = list(map(self._staging_array, range(len(arguments)), graph.inputs))
        self.outputs = [
            (slot, node, self._staging_array(slot, node))
            for slot, node in enumerate(graph.outputs, len(graph.inputs))
        ]

    def _staging_array(self, slot: int, node: Node) -> Array | None:
        """A fixed buffer for a small array: copying one is quicker than finding its address."""
        if node.size > _SMALL:
            return None
        staging = aligned_empty(node.shape, node.dtype)
        self.bind(slot, staging)
        return staging

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        if changes.stamp != self.stamp:
            self._follow_variables()
        if self.program.after_prologue:
            self._start = self.program.after_prologue if self._packed.are_current() else 0
            self._single_threaded[_START] = self._start
        for slot, staging in enumerate(self.arguments):
            if staging is None:
                self.bind(slot, arguments[slot])
            else:
                staging[...] = arguments[slot]
        results = []
        for slot, node, staging in self.outputs:
            results.append(np.empty(node.shape, node.dtype) if staging is None else staging)
            if staging is None:
                self.bind(slot, results[-1])
        self.execute()
        if self._start < self.program.after_prologue:
            self._packed.note_packing()
        for place, result in enumerate(results):
            if result.base is not None:
                results[place] = result.copy()
        return results

    def _follow_variables(self) -> None:
        bound = self.bound
        stamp = changes.stamp
        for slot, variable in self.reads:
            if variable.buffer is not bound[slot]:
                bound[slot] = variable.lay_out(writing=False)
                self.bind(slot, bound[slot])
        for slot, variable in self.writes:
            if variable.writable is not bound[slot]:
                bound[slot] = variable.lay_out(writing=True)
                self.bind(slot, bound[slot])
        self.stamp = stamp

    def bind(self, slot: int, array: Array) -> None:
        """Use the array's memory for a slot. The caller keeps the array alive."""
        self.table[slot] = address_of(array)

    def _run(self, pool: int, threads: int, grain: int = 0) -> int:
        self.settings[:] = [self.program.length, pool, threads, grain, 0, self._start, 0]
        return int(self.program.runner(self.program.code.words, self.table, self.settings))

    def _run_shared(self, threads: int) -> int:
        pool, tuner = _pool(self.program.target), self.program.tuner_for(threads)
        grain, started, used = tuner.grain, time.perf_counter(), time.process_time()
        threads = min(threads, self.program.most_cycles >> grain)
        end = pool.run(partial(self._run, grain=grain), threads) if threads > 1 else self._run(0, 1)
        cycles = self.settings[RUN_FIELDS.index("cycles")]
        tuner.record(time.perf_counter() - started, time.process_time() - used, cycles)
        return end

    def execute(self) -> None:
        """Run the program on the arrays that are bound."""
        program = self.program
        if not program.length:
            return
        if is_generic := program.code.is_generic:
            program.code.specialize_if_due()
        started = time.perf_counter()
        is_shared = program.is_shared and not (self._was_quick or is_generic)
        if is_shared and (threads := get_threads()) > 1:
            end = self._run_shared(min(threads, MOST_THREADS))
        else:
            end = program.runner(program.code.words, self.table, self._single_threaded)
        seconds = time.perf_counter() - started
        self._was_quick = seconds < _QUICK_SECONDS
        if is_generic:
            program.code.note_run(seconds)
        if end > program.length:
            view, attributes = program.checks[end - program.length - 1]
            largest = np.ndarray((), UINT32, self.arena, program.memory.offset_of(view))
            CHECK.evaluate(largest, **attributes)
