"""A program's calls as the words that the runner walks, with the addresses of compiled code."""

import ctypes
from collections.abc import Iterable, Sequence
from itertools import accumulate

from netling.backends.cpu import native
from netling.backends.cpu.codegen.dispatch import Definition
from netling.backends.cpu.codegen.runtime import CALL_FIELDS
from netling.backends.cpu.generic import generalized
from netling.backends.cpu.schedule.calls import KernelCall, KernelCalls
from netling.backends.cpu.schedule.memory import MemoryPlan
from netling.backends.cpu.schedule.views import View
from netling.core.mode import mode

_GENERIC_SECONDS = 0.03  # about what compiling takes; code that has run for so long may well go on
_FEW_CYCLES = 400  # a call that is not worth optimizing in a brief program

_Version = tuple[Definition, bool]  # of a kernel, and whether it is cold


class LinkedCode:
    """`starts` has the first word of each call, and then each position at which a run can end.

    A program that is expected to be `brief` starts out with generic kernels.
    """

    def __init__(
        self, calls: KernelCalls, plan: MemoryPlan, runtime: Sequence[str], brief: bool
    ) -> None:
        self._target = calls.target
        self._exact: list[_Version] = [(call.kernel, call.cold) for call in calls]
        first = [self._for_brief_use(call) for call in calls] if brief else self._exact
        self.is_generic, self._generic_seconds = brief, 0.0
        lengths = (len(CALL_FIELDS) + 2 * len(call.arguments) for call in calls)
        starts = self.starts = [0, *accumulate(lengths)]
        starts += range(starts[-1] + 1, starts[-1] + 1 + len(calls.checks))
        words = []
        for call in calls:
            words += [0, int(call.cycles), starts[call.then], starts[call.jump], call.shards]
            for argument in call.arguments:
                if isinstance(argument, View):
                    words += [plan.slot_of(argument), plan.offset_of(argument)]
                else:
                    words += [0, argument]
        self.words = (ctypes.c_int64 * len(words))(*words)
        self._functions: list[native.NativeFunction] = []  # all stay loaded, as they may be running
        self.runner = self._link(first, runtime)["runner"].address

    def note_run(self, seconds: float) -> None:
        self._generic_seconds += seconds

    def specialize_if_due(self) -> None:
        """Go over to code for the exact shapes, if the use turns out not to be brief.

        A run that is under way on another thread then takes some kernels of each kind.
        """
        if self._generic_seconds > _GENERIC_SECONDS or mode.expected_steps is None:
            self._link(self._exact)
            self.is_generic = False

    def _for_brief_use(self, call: KernelCall) -> _Version:
        """Adds the sizes that a generic kernel needs to the call. The exact one ignores them."""
        if form := generalized(call.kernel, call.arguments, self._target.lanes):
            call.arguments += form[1]
            return form[0], False
        return call.kernel, call.cold or call.cycles < _FEW_CYCLES

    def _link(
        self, versions: Sequence[_Version], runtime: Iterable[str] = ()
    ) -> dict[Definition, native.NativeFunction]:
        definitions: dict[Definition, bool] = dict.fromkeys(runtime, False)
        for kernel, cold in versions:
            definitions[kernel] = cold and definitions.get(kernel, True)
        functions = native.load(definitions, self._target)
        self._functions += functions.values()
        for start, (kernel, _) in zip(self.starts, versions, strict=False):
            self.words[start] = functions[kernel].address
        return functions
