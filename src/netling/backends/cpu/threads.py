"""The worker threads that help with large kernels."""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence

import numpy as np

from netling.backends.cpu.codegen.runtime_builder import MAILBOX_FIELDS, MAILBOX_WORDS, MOST_THREADS
from netling.backends.cpu.native import NativeFunction
from netling.core.dtypes import aligned_empty

GRAINS = (15, 11, 19)  # a kernel gets a thread for each 2**grain cycles of its work
_ONE_THREAD = 62  # a grain that no kernel reaches
_TOO_FEW_CORES = 1.6  # that all threads together were given
_INTERVAL_SECONDS = 0.008
_EXPLORATION_SHARE = 0.02  # the share of time that trying one worse grain again may lose


class GrainTuner:
    """Tunes the grain size: how much work a kernel needs for each thread. No result depends on it.

    Moving data between two cores can take six times longer than between two others, and which cores
    a program gets changes while it runs. So each grain is tried now and then. On a busy machine, so
    is one thread alone, which never waits for another that has lost its core.
    """

    def __init__(self, cycles: Sequence[int], threads: int) -> None:
        by_effect = {
            tuple(min(max(each >> grain, 1), threads) for each in cycles): grain
            for grain in GRAINS[::-1]
        }
        self._grains = [grain for grain in GRAINS if grain in by_effect.values()]
        # Seconds for each estimated cycle, by grain.
        self._costs = dict.fromkeys([*self._grains, _ONE_THREAD], 0.0)
        self._tried = dict.fromkeys(self._costs, 0)  # in which interval each was last used
        self.grain = self._grains[0]
        self._always_shares = all(max(effect) > 1 for effect in by_effect)
        self._may_run_alone = False
        self._seconds, self._cycles, self._intervals = 0.0, 0, 0
        self._processor_seconds = 0.0

    def record(self, seconds: float, processor_seconds: float, cycles: int) -> None:
        """Learn from a run at the current grain."""
        self._seconds += seconds
        self._processor_seconds += processor_seconds
        self._cycles += cycles
        if self._seconds < _INTERVAL_SECONDS or not self._cycles:
            return
        costs, cost = self._costs, self._seconds / self._cycles
        if self._intervals:  # the first is always slow, and any other may be by chance
            is_current = self._tried[self.grain] == self._intervals and costs[self.grain]
            costs[self.grain] = min(cost, 1.1 * costs[self.grain]) if is_current else cost
            if self._always_shares and self.grain != _ONE_THREAD:
                self._may_run_alone = self._processor_seconds < _TOO_FEW_CORES * self._seconds
        self._seconds, self._cycles, self._intervals = 0.0, 0, self._intervals + 1
        self._processor_seconds = 0.0
        self._tried[self.grain] = self._intervals
        grains = [*self._grains, _ONE_THREAD] if self._may_run_alone else self._grains
        best = min(grains, key=costs.__getitem__)

        def is_due(grain: int) -> bool:
            loss = min(costs[grain] / costs[best] - 1, 1) + 0.1
            # Early timings are noisy, so early on each grain is tried again sooner.
            wait = min(loss / _EXPLORATION_SHARE, self._intervals / 2 + 1)
            return grain != best and self._intervals - self._tried[grain] > wait

        self.grain = next(filter(is_due, grains), best) if costs[best] else best


class Pool:
    """Workers wait in native code while programs run, and asleep in Python in between."""

    def __init__(self, worker: NativeFunction) -> None:
        worker.engine.detach()  # threads may still be inside it when Python shuts down
        self._work = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64)(worker.address)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._mailboxes = aligned_empty((MOST_THREADS * MAILBOX_WORDS,), np.dtype(np.int64))
        self._mailboxes[:] = 0
        self._mailboxes[MAILBOX_FIELDS.index("yield") :: MAILBOX_WORDS] = _yield_address()
        self._address = self._mailboxes.ctypes.data
        self._wakeups: list[queue.SimpleQueue[None]] = []
        self._in_use = threading.Lock()

    def run(self, program: Callable[[int, int], int], threads: int) -> int:
        """Call `program(pool, threads)`. While another caller has the workers, it runs alone."""
        if not self._in_use.acquire(blocking=False):
            return program(0, 1)
        try:
            self._mailboxes[0] = 1
            while len(self._wakeups) < threads - 1:
                self._wakeups.append(queue.SimpleQueue())
                arguments = self._mailboxes, len(self._wakeups), self._wakeups[-1]
                threading.Thread(None, self._serve, "netling", arguments, daemon=True).start()
            for wakeup in self._wakeups[: threads - 1]:
                if wakeup.empty():
                    wakeup.put(None)
            return program(self._address, threads)
        finally:
            self._mailboxes[0] = 0
            self._in_use.release()

    def _serve(self, mailboxes: np.ndarray, number: int, wakeup: queue.SimpleQueue[None]) -> None:
        while True:
            wakeup.get()
            self._work(mailboxes.ctypes.data, number)


def _yield_address() -> int | None:
    """The system's function that gives the core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value
