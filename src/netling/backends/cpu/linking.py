"""A program's calls as the words that the runner walks, with the addresses of compiled code."""

import ctypes
from collections.abc import Mapping, Sequence
from itertools import accumulate

from netling.backends.cpu import native
from netling.backends.cpu.codegen.dispatch import Definition
from netling.backends.cpu.codegen.runtime import CALL_FIELDS
from netling.backends.cpu.generic import generalized
from netling.backends.cpu.schedule.calls import KernelCalls
from netling.backends.cpu.schedule.memory import MemoryPlan
from netling.backends.cpu.schedule.views import View

_FEW_CYCLES = 400

Kernels = Mapping[int, tuple[Definition, bool]]  # by a call's first word, and whether each is cold


class LinkedCode:
    """With `generic`, calls go to generic kernels where there are such, until `specialize`.

    `starts` has the first word of each call, and then each position at which a run can end.
    """

    def __init__(
        self, calls: KernelCalls, plan: MemoryPlan, runtime: Sequence[str], generic: bool
    ) -> None:
        self._target, self.is_generic, self.generic_seconds = calls.target, generic, 0.0
        first = [(call.kernel, call.cold) for call in calls]
        arguments = [call.arguments for call in calls]
        for number, call in enumerate(calls if generic else ()):
            if form := generalized(call.kernel, call.arguments, calls.target.lanes):
                first[number], arguments[number] = (form[0], False), call.arguments + form[1]
            elif call.cycles < _FEW_CYCLES:
                first[number] = call.kernel, True
        starts = self.starts = [0, *accumulate(len(CALL_FIELDS) + 2 * len(x) for x in arguments)]
        starts += range(starts[-1] + 1, starts[-1] + 1 + len(calls.checks))
        words = []
        for call, own in zip(calls, arguments, strict=True):
            words += [0, int(call.cycles), starts[call.then], starts[call.jump], call.shards]
            for argument in own:
                if isinstance(argument, View):
                    words += [plan.slot_of(argument), plan.offset_of(argument)]
                else:
                    words += [0, argument]
        self.words = (ctypes.c_int64 * len(words))(*words)
        self.functions: dict[Definition, native.NativeFunction] = {}
        self._kept = []
        self._link(dict(zip(starts, first, strict=False)), runtime)
        self._exact = {at: (x.kernel, x.cold) for at, x in zip(starts, calls, strict=False)}

    def specialize(self) -> None:
        """Go over to code for the exact shapes. A run that is under way may use either."""
        self._link(self._exact)
        self.is_generic, self.generic_seconds = False, 0.0

    def _link(self, kernels: Kernels, runtime: Sequence[str] = ()) -> None:
        definitions: dict[Definition, bool] = dict.fromkeys(runtime, False)
        for kernel, cold in kernels.values():
            definitions[kernel] = cold and definitions.get(kernel, True)
        functions = native.load(definitions, self._target)
        self._kept.append(functions)
        self.functions |= functions
        for start, (kernel, _) in kernels.items():
            self.words[start] = functions[kernel].address
