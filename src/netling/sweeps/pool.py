"""The worker processes of a sweep on this machine."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from netling.sweeps.trials import Job, JobResult, Receiver, TrialRunner, drain

_LARGEST_BATCH = 16
_BATCH_SECONDS = 0.1  # after so long, a worker returns the results that it has
_REMOVE_LATER = "import shutil, sys, time; time.sleep(1); shutil.rmtree(sys.argv[1], True)"
_THREAD_LIMITS = "NETLING", "POLARS_MAX", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM"


class Pool:
    """Loky's process pool, which is started again after a worker's death has broken it.

    Unlike the standard library's, it works from notebooks and from scripts without a main guard.
    """

    def __init__(self, path: Path, size: int, threads: int) -> None:
        self.path, self.size, self.threads = path, size, threads
        self._lock, self._is_stopped = threading.Lock(), False
        self._executor = self._new_executor()
        self.ready = self._submit([])

    def _new_executor(self) -> Any:
        from joblib.externals.loky import ProcessPoolExecutor

        return ProcessPoolExecutor(
            self.size,
            initializer=_prepare_worker,
            initargs=(os.getpid(), self.path.parent),
            env={f"{prefix}_THREADS": str(self.threads) for prefix in _THREAD_LIMITS},
        )

    def feed(self, waiting: deque[Job], receive: Receiver) -> None:
        """Keep each worker busy with one batch of jobs, until none is left."""
        if self.ready.exception():
            return
        running: dict[Future[list[JobResult]], list[Job]] = {}
        try:
            while waiting or running:
                while len(running) < self.size and (batch := _next_batch(waiting, self.size)):
                    running[self._submit(batch)] = batch
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    if isinstance(future.exception(), BrokenProcessPool):
                        wait(running)
                        for job in batch:
                            receive(job, self._run_in_isolation(job))
                        continue
                    results = future.result()
                    waiting.extendleft(reversed(batch[len(results) :]))
                    for job, result in zip(batch, results, strict=False):
                        receive(job, result)
        finally:
            waiting.clear()  # after an error, so that the caller stops too

    def _submit(self, batch: list[Job]) -> Any:
        """A future for the batch's results."""
        with self._lock:
            if self._is_stopped:
                raise CancelledError
            try:
                return self._executor.submit(_run_batch, self.path, batch)
            except BrokenProcessPool:
                self._executor.shutdown()
                self._executor = self._new_executor()
                return self._executor.submit(_run_batch, self.path, batch)

    def _run_in_isolation(self, job: Job) -> JobResult:
        """One death ends all jobs in the pool. Only a job that also dies by itself has failed."""
        try:
            result: JobResult = self._submit([job]).result()[0]
        except BrokenProcessPool:
            result = JobResult.of_failure(job, "Its process died, perhaps for lack of memory.")
        return result

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            self._executor.shutdown(kill_workers=True)


def share(value: Any, path: Path) -> None:
    """Write arrays apart from the rest, so that all workers map one copy of them."""
    import cloudpickle
    import joblib

    buffers: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    joblib.dump((rest, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]), path)


def _next_batch(waiting: deque[Job], workers: int) -> list[Job]:
    """Several jobs, since a message takes as long as a small trial; fewer towards the end."""
    size = min(len(waiting) // (4 * (workers + 1)), _LARGEST_BATCH)
    return list(islice(drain(waiting), max(size, 1)))


# What follows runs in a worker.


def _prepare_worker(caller: int, folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
    threading.Thread(target=_exit_with_caller, args=(caller, folder), daemon=True).start()


def _exit_with_caller(caller: int, folder: Path) -> None:
    """A killed caller cannot stop its workers, or remove their copy of its data."""
    try:
        if sys.platform == "win32":  # where a process keeps its dead parent's id
            import psutil

            with suppress(psutil.NoSuchProcess):
                psutil.Process(caller).wait()
            # A mapped file cannot be removed there, so another process does that after this one.
            subprocess.Popen([sys.executable, "-c", _REMOVE_LATER, folder])
        else:
            while os.getppid() == caller:
                time.sleep(0.2)
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(1)


@cache
def _shared_runner(path: Path) -> TrialRunner:
    import joblib

    rest, buffers = joblib.load(path, mmap_mode="c")
    runner: TrialRunner = pickle.loads(rest, buffers=buffers)[0]
    return runner


def _run_batch(path: Path, batch: list[Job]) -> list[JobResult]:
    """The results of the first job, and of as many of the next as were quick."""
    runner, results = _shared_runner(path), []
    deadline = time.monotonic() + _BATCH_SECONDS
    for job in batch:
        results.append(runner.run_for_caller(job))
        if time.monotonic() > deadline:
            break
    return results
