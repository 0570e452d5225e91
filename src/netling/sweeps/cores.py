"""Running trials on this machine: in the calling process, and in joblib's worker processes.

Starting a worker takes as long as several small trials. So the caller sets to work at once, each
worker joins in when it is ready, and nobody waits for one that is not.
"""

from __future__ import annotations

import math
import os
import pickle
import queue
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from netling.backends.settings import get_threads, set_threads
from netling.sweeps.experiment import Experiment, Job, Report
from netling.sweeps.space import Space

Receiver = Callable[[Job, Report], None]

_MOST_AT_ONCE = 16
_REPORT_SECONDS = 0.1  # after so long, a worker reports the jobs that it has done
_THREAD_LIMITS = "NETLING", "POLARS_MAX", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM"


class Cores(ExitStack):
    """`receive` gets each job's report, in any order and on any thread."""

    def __init__(
        self, experiment: Experiment, space: Space, receive: Receiver, workers: int
    ) -> None:
        super().__init__()
        self.experiment, self.space, self.receive = experiment, space, receive
        self._workers, self._has_started = workers, False
        self._jobs: queue.Queue[Job | None] = queue.Queue()
        self._errors: list[BaseException] = []
        self._obstacle: BaseException | None = None  # to using workers

    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._jobs.put(job)
        if not self._has_started and (count := min(self._workers, len(jobs))) > 1:
            self._has_started = True
            self._start(count)
        for job in self._waiting():
            self.receive(job, self.experiment.run(job))
            self._jobs.task_done()
        if not self._errors:
            self._jobs.join()
        if self._errors:
            raise self._errors[0]

    def _waiting(self) -> Iterator[Job]:
        with suppress(queue.Empty):
            while not self._errors and (job := self._jobs.get_nowait()):
                yield job

    def _start(self, count: int) -> None:
        threads = max(get_threads() // count, 1)
        folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        path = Path(folder, "experiment")
        try:
            _share((self.experiment, self.space), path)  # the grid's values must travel too
            for _ in range(count - 1):
                worker = _Worker(path, threads)
                self.callback(worker.stop)
                self.callback(self._jobs.put, None)
                threading.Thread(target=self._feed, args=(worker,), daemon=True).start()
        except Exception as error:  # whatever a user's objects raise when they are pickled
            self._obstacle = error
        else:
            self.enter_context(_threads_limited(threads))

    def _feed(self, worker: _Worker) -> None:
        if obstacle := worker.ready.exception():
            self._obstacle = obstacle
            return
        # Small trials go several at a time, since a message takes as long as one of them. The
        # share shrinks with the queue, so that all processes finish together.
        hand: list[Job] = []
        while True:
            if not hand:
                if (job := self._jobs.get()) is None:
                    return
                hand.append(job)
            share = min(self._jobs.qsize() // (4 * self._workers), _MOST_AT_ONCE)
            hand += islice(self._waiting(), max(share - len(hand), 0))
            done = len(hand)
            try:
                if not self._errors:
                    done = len(reports := worker.run(hand))
                    for pair in zip(hand, reports, strict=False):
                        self.receive(*pair)
            except BaseException as error:  # also how a stopped worker ends its feeding
                self._errors.append(error)
            del hand[:done]
            for _ in range(done):
                self._jobs.task_done()

    def __exit__(self, kind: Any, *details: Any) -> None:
        obstacle = self._obstacle  # stopping a worker that is not ready yet makes another
        super().__exit__(kind, *details)
        if obstacle and kind is None:
            warnings.warn(
                "The trials ran one after another, since build and its data could not be sent to "
                f"other processes ({obstacle!r}). Pass workers=1 if that is fine.",
                stacklevel=3,
            )


class _Worker:
    """One process with an executor of its own, so that its death costs no other trial."""

    def __init__(self, path: Path, threads: int) -> None:
        self._call, self._threads = partial(_run, path, os.getpid()), threads
        self._lock, self._is_stopped = threading.Lock(), False
        self._launch()

    def _launch(self) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        limits = {f"{prefix}_THREADS": str(self._threads) for prefix in _THREAD_LIMITS}
        self._executor = ProcessPoolExecutor(max_workers=1, env=limits)
        self.ready = self._executor.submit(self._call, [])

    def run(self, jobs: list[Job]) -> list[Report]:
        """Reports on the first job, and on as many of the next as were quick."""
        from joblib.externals.loky import BrokenProcessPool

        for attempt in jobs, jobs[:1]:  # the first death may have had another cause
            try:
                return self._executor.submit(self._call, attempt).result()  # type: ignore[no-any-return]
            except BrokenProcessPool:
                with self._lock:
                    if self._is_stopped:
                        raise
                    self._executor.shutdown()
                    self._launch()
        return [Report.of_failure(jobs[0], "Its process died, perhaps for lack of memory.")]

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            self._executor.shutdown(kill_workers=True)


@contextmanager
def _threads_limited(count: int) -> Iterator[None]:
    before = get_threads()
    set_threads(count)
    try:
        yield
    finally:
        set_threads(None)
        if get_threads() != before:
            set_threads(before)


def _share(value: Any, path: Path) -> None:
    """Write arrays apart from the rest, so that all workers map one copy of them."""
    import cloudpickle
    import joblib

    buffers: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    joblib.dump((rest, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]), path)


# What follows runs in a worker.


@cache
def _experiment(path: Path, caller: int) -> Experiment:
    import joblib
    from joblib.externals.loky import process_executor

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
    threading.Thread(target=_end_with, args=(caller, path.parent), daemon=True).start()
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # it would take mapped data for a leak
    rest, buffers = joblib.load(path, mmap_mode="c")
    experiment: Experiment = pickle.loads(rest, buffers=buffers)[0]
    return experiment


def _end_with(caller: int, folder: Path) -> None:
    """A killed caller cannot stop its workers, or remove their copy of its data."""
    while os.getppid() == caller:
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _run(path: Path, caller: int, jobs: list[Job]) -> list[Report]:
    experiment, reports = _experiment(path, caller), []
    deadline = time.monotonic() + _REPORT_SECONDS
    for job in jobs:
        reports.append(experiment.run_for_caller(job))
        if time.monotonic() > deadline:
            break
    return reports
