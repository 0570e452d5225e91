"""The worker threads that help with large kernels."""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence

import numpy as np

from netling.backends.cpu.codegen.runtime import MAILBOX, MAILBOX_WORDS
from netling.backends.cpu.native import Function
from netling.core.dtypes import aligned_empty

MOST_THREADS = 64
GRAINS = (15, 11, 19)  # a kernel gets a thread for each 2**grain cycles of its work
_SPELL_SECONDS = 0.008
_SPENT_ON_TRIALS = 0.02  # the share of time that trying one worse grain again may lose


class GrainTuner:
    """Finds out how large a kernel must be for threads to pay. No result depends on it.

    Moving data between two cores can take six times longer than between two others, and which
    cores a program gets changes while it runs. So each grain is tried now and then.
    """

    def __init__(self, cycles: Sequence[int], threads: int) -> None:
        by_effect = {
            tuple(min(max(each >> grain, 1), threads) for each in cycles): grain
            for grain in GRAINS[::-1]
        }
        self._paces = dict.fromkeys((grain for grain in GRAINS if grain in by_effect.values()), 0.0)
        self._tried = dict.fromkeys(self._paces, 0)  # in which spell each was last used
        self.grain = next(iter(self._paces))
        self._seconds, self._cycles, self._spells = 0.0, 0, 0

    def note(self, seconds: float, cycles: int) -> None:
        """Learn from a run at the current grain."""
        self._seconds += seconds
        self._cycles += cycles
        if self._seconds < _SPELL_SECONDS or not self._cycles:
            return
        paces, pace = self._paces, self._seconds / self._cycles
        if self._spells:  # the first is slow for other reasons, as is any single one now and then
            is_current = self._tried[self.grain] == self._spells and paces[self.grain]
            paces[self.grain] = min(pace, 1.1 * paces[self.grain]) if is_current else pace
        self._seconds, self._cycles, self._spells = 0.0, 0, self._spells + 1
        self._tried[self.grain] = self._spells
        best = min(paces, key=paces.__getitem__)

        def is_due(grain: int) -> bool:
            loss = min(paces[grain] / paces[best] - 1, 1) + 0.1
            wait = min(loss / _SPENT_ON_TRIALS, self._spells / 2 + 1)  # first impressions mislead
            return grain != best and self._spells - self._tried[grain] > wait

        self.grain = next(filter(is_due, paces), best) if paces[best] else best


class Pool:
    """Workers wait in native code while programs run, and asleep in Python in between."""

    def __init__(self, worker: Function) -> None:
        worker.engine.detach()  # threads may still be inside it when Python shuts down
        self._work = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64)(worker.address)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._mailboxes = aligned_empty((MOST_THREADS * MAILBOX_WORDS,), np.dtype(np.int64))
        self._mailboxes[:] = 0
        self._mailboxes[MAILBOX.index("function")] = _yield_address()
        self._address = self._mailboxes.ctypes.data
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._in_use = threading.Lock()

    def run(self, program: Callable[[int, int], int], threads: int) -> int:
        """Call `program(pool, threads)`. While another caller has the workers, it runs alone."""
        if not self._in_use.acquire(blocking=False):
            return program(0, 1)
        try:
            self._mailboxes[0] = 1
            while len(self._alarms) < threads - 1:
                self._alarms.append(queue.SimpleQueue())
                arguments = self._mailboxes, len(self._alarms), self._alarms[-1]
                threading.Thread(None, self._serve, "netling", arguments, daemon=True).start()
            for alarm in self._alarms[: threads - 1]:
                if alarm.empty():
                    alarm.put(None)
            return program(self._address, threads)
        finally:
            self._mailboxes[0] = 0
            self._in_use.release()

    def _serve(self, mailboxes: np.ndarray, number: int, alarm: queue.SimpleQueue[None]) -> None:
        while True:
            alarm.get()
            self._work(mailboxes.ctypes.data, number)


def _yield_address() -> int | None:
    """The system's function that gives the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value
