"""Compiling LLVM IR to object files, on several cores."""

import ctypes
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding, ir
from llvmlite.binding import ffi

from netling.backends.cpu.codegen.dispatch import Definition, write_function
from netling.backends.cpu.target import IS_LLVM_15, CpuTarget
from netling.backends.settings import get_threads

_MOST_THREADS = 4  # Python writes IR no faster than so many compile it
_FILE_SIZE = 300  # instructions; a file costs a millisecond, so small functions share one

_idle_machines: dict[tuple[CpuTarget, bool], list[Any]] = {}


def machine_code(
    definitions: Mapping[Definition, bool], names: Mapping[Definition, str], target: CpuTarget
) -> list[bytes]:
    """Object files with one function for each definition. Those that map to True are cold.

    Other threads compile the files while this one writes the next, and it joins in at the end.
    """
    jobs: queue.SimpleQueue[tuple[str, bool] | None] = queue.SimpleQueue()
    objects: list[bytes] = []
    errors: list[Exception] = []

    def compile_jobs() -> None:
        try:
            for text, cold in iter(jobs.get, None):
                with _borrowed_machine(target, cold) as emitter:
                    objects.append(_object_file(text, emitter))
        except Exception as error:
            errors.append(error)

    threads: list[threading.Thread] = []
    most = min(get_threads() - 1, _MOST_THREADS)
    try:
        for job in _modules(definitions, names, target):
            if len(threads) < most and not (threads and jobs.empty()):
                threads.append(threading.Thread(target=compile_jobs))
                threads[-1].start()
            jobs.put(job)
    finally:
        for _ in range(len(threads) + 1):
            jobs.put(None)
    compile_jobs()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return objects


@contextmanager
def _borrowed_machine(target: CpuTarget, quick: bool) -> Iterator[Any]:
    """One that no other thread is using. A new one takes a millisecond more for its first file."""
    idle = _idle_machines.setdefault((target, quick), [])
    try:
        emitter = idle.pop()
    except IndexError:
        emitter = machine(target, quick)
    yield emitter
    idle.append(emitter)


def _modules(
    definitions: Mapping[Definition, bool], names: Mapping[Definition, str], target: CpuTarget
) -> Iterator[tuple[str, bool]]:
    """The IR of each file, and whether its functions are cold."""
    for cold in False, True:
        pending = [each for each in reversed(list(definitions)) if definitions[each] == cold]
        while pending:
            module = ir.Module()
            module.triple = target.triple
            while pending and _instructions(module) < _FILE_SIZE:
                definition = pending.pop()
                write_function(module, names[definition], definition, target)
                time.sleep(0)  # between their calls, the other threads need the interpreter
            yield str(module), cold


def _instructions(module: Any) -> int:
    return sum(len(block.instructions) for each in module.functions for block in each.blocks)


def _object_file(text: str, emitter: Any) -> bytes:
    """The IR is already vectorized and unrolled for fixed shapes, so no optimizer is run."""
    with _new_context() as context, binding.parse_assembly(text, context) as module:
        module.verify()  # faulty IR would abort the process later on
        # `emitter.emit_object` takes a lock that lets one thread at a time into LLVM. Threads
        # with a context and an emitter of their own need none.
        locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
        with ffi.OutputString() as error:
            if not (buffer := getattr(locked, "_cfn", locked)(emitter, module, 1, error)):
                raise RuntimeError(str(error))
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


def _new_context() -> Any:
    if IS_LLVM_15:  # llvmlite's public switch to opaque pointers would hold for numba too
        return binding.ContextRef(ffi.lib.LLVMPY_ContextCreate(True))
    return binding.create_context()


@cache
def _register_targets() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def machine(target: CpuTarget, quick: bool = False) -> Any:
    """Level 2 would take an eighth longer than level 1, and its code is no faster."""
    _register_targets()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=0 if quick else 1, codemodel="jitdefault", jit=True
    )
