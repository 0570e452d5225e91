"""Random graphs with an unreadable page on both sides of every buffer: guard_pages.py FIRST STOP

A stray access ends the process. Buffers lie against the page before them for odd seeds, and against
the one after for even seeds. Temporaries start as NaN, so reading what was never written shows too.
"""

import ctypes
import mmap
import sys
from contextlib import suppress

import numpy as np
import pytest
from random_graphs import always_shard, assert_compiled_equals_eager, expect_brief_use

import netling as nl
from netling.backends.cpu import program, threads
from netling.backends.cpu.passes import density, fusion, pieces, recompute, simplify, winograd
from netling.backends.cpu.schedule import (
    assembly,
    calls,
    contraction,
    costs,
    lowering,
    matmul,
    memory,
    reductions,
)
from netling.core.dtypes import ALIGNMENT

PAGE = mmap.PAGESIZE


def spaced(lengths, at_end):
    """Where each stretch of bytes starts, and the pages between them."""
    starts, guards = [], [0]
    for length in lengths:
        guards.append(guards[-1] + PAGE * (2 + length // PAGE))
        starts.append(guards[-1] - length if at_end else guards[-2] + PAGE)
    return starts, guards


def guarded(guards):
    memory = np.frombuffer(mmap.mmap(-1, guards[-1] + PAGE), np.uint8)
    memory[:] = 255
    for guard in guards:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), PAGE, 0)
    return memory


def guard_every_buffer(patch, at_end):
    class Offsets(dict):
        pass

    def place(spans):
        # A temporary may be read, but not written, one vector past its end.
        lengths = [each.size * each.dtype.itemsize + ALIGNMENT for each in spans]
        starts, guards = spaced(lengths, at_end)
        offsets = Offsets(zip(spans, starts, strict=True))
        offsets |= {each: offsets[each] // PAGE * PAGE for each in scratch if each in offsets}
        offsets.guards = guards
        return offsets, guards[-1] + PAGE

    def place_scratch(self, call, *others):
        scratch.append(call.arguments[1].buffer)
        offsets = original(self, call, *others)
        vars(self).setdefault("scratch", []).append((call, offsets))
        return offsets

    scratch, original = [], memory.MemoryPlan._place_scratch
    run = program.Executable.execute

    def run_guarded(self):
        plan, offsets = self.program.memory, dict(self.program.memory.offsets)
        guards = list(plan.offsets.guards)
        for call, own in getattr(plan, "scratch", []):
            first, size = offsets.pop(call.arguments[1].buffer), call.arguments[4]
            for start in range(first, first + call.shards * size, size):
                guards += [start + each for each in own.guards]
        arena = guarded(sorted(guards))
        for buffer, start in offsets.items():
            if buffer.content is not None:
                arena[start : start + len(buffer.content)] = list(buffer.content)
        self.arena, self.table[plan.arena_slot] = arena, arena.ctypes.data
        arrays = {slot: each.reshape(-1).view(np.uint8) for slot, each in self.arrays.items()}
        starts, guards = spaced(map(len, arrays.values()), at_end)
        outside = guarded(guards)
        for (slot, array), start in zip(arrays.items(), starts, strict=True):
            outside[start : start + len(array)] = array
            self.table[slot] = outside.ctypes.data + start
        self._start = self._single_threaded[program._START] = 0  # the arena is new
        run(self)
        for array, start in zip(arrays.values(), starts, strict=True):
            with suppress(ValueError):  # some are read-only
                array[:] = outside[start : start + len(array)]
        for buffer, start in offsets.items():
            end = start + max(buffer.size * buffer.dtype.itemsize, len(buffer.content or b""))
            assert (arena[end:][: ALIGNMENT - 4] == 255).all()

    def bind(self, slot, array):
        vars(self).setdefault("arrays", {})[slot] = array

    patch.setattr(memory, "place", place)
    patch.setattr(memory, "ALIGNMENT", PAGE)  # so that each scratch space starts at a page
    patch.setattr(memory.MemoryPlan, "_place_scratch", place_scratch)
    patch.setattr(program.Executable, "bind", bind)
    patch.setattr(program.Executable, "execute", run_guarded)


def treat_as_large(patch):
    """Small arrays then take the ways of large ones: segments, panels, threads, skipped zeros."""
    for module in assembly, calls, fusion, matmul, pieces, reductions, simplify:
        patch.setattr(module, "L1_CACHE", 32)
    for module in contraction, costs, lowering, matmul, recompute, simplify:
        patch.setattr(module, "L2_CACHE", 128)
    patch.setattr(calls, "_COLLIDING_ROW", 16)
    patch.setattr(winograd, "_LEAST_SAVING", -np.inf)
    patch.setattr(winograd, "_FEWEST_POSITIONS", 0)
    patch.setattr(simplify, "_SEGMENT", 8)
    patch.setattr(simplify, "_DEPTH_BLOCK", 16)
    patch.setattr(matmul, "_SHORTEST_SEGMENT", 2)
    patch.setattr(matmul, "_BLOCK", 2)
    patch.setattr(matmul, "_FEWEST_FOR_BLOCKS", 4)
    patch.setattr(matmul, "_FEWEST_REUSES", 1)
    patch.setattr(matmul, "_SHARED_OPERAND", 256)
    patch.setattr(reductions, "_PART", 16)
    patch.setattr(reductions, "_FEWEST_TERMS", 2)
    for module in program, threads:
        patch.setattr(module, "GRAINS", (0,))
    nl.set_threads(3)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        with pytest.MonkeyPatch.context() as patch:
            guard_every_buffer(patch, at_end=seed % 2 == 0)
            patch.setenv(
                "NETLING_VECTORS",
                "avx2" if seed % 5 == 0 and "+avx2" in program.host().features else "",
            )
            if seed % 3:
                treat_as_large(patch)
            if seed % 4 > 1:
                always_shard(patch, 2 + seed % 3)
            if seed % 7 == 0:
                patch.setattr(density, "measure", lambda array: 0.05)
            if seed % 11 < 3:
                expect_brief_use(patch)
            assert_compiled_equals_eager(seed, batched=seed % 4 > 1, stacked=seed % 8 == 7)
