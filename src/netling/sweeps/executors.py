"""Running trials: on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from netling.backends.guards import is_library
from netling.backends.settings import get_threads, set_threads
from netling.errors import InputError, needs_extra
from netling.sweeps.space import Space
from netling.sweeps.trials import PICKLING_ERRORS, Job, JobResult, Receiver, TrialRunner

_CONNECT_SECONDS = 10
_BRIEF_SECONDS = 1.5  # in a shorter sweep, workers would gain little more than they cost
_FEW_STEPS = 2000  # a job that is slow with so few has a model that keeps all cores busy
_QUICKEST_JOB_SECONDS = 0.02
_FIRST_JOB_SECONDS = 0.3  # that it takes more, to load the compiler and make the shared kernels
_LARGEST_BATCH = 16
_BATCH_SECONDS = 0.1  # after so long, a worker returns the results that it has
_REMOVE_LATER = "import shutil, sys, time; time.sleep(1); shutil.rmtree(sys.argv[1], True)"
_THREAD_LIMITS = "NETLING", "POLARS_MAX", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM"


class LocalExecutor(ExitStack):
    """Runs jobs in up to `workers` processes, of which the caller is one.

    Starting a worker takes as long as several small trials. So the caller sets to work at once, and
    a background thread hands jobs from the same queue to the pool as soon as that is ready. Without
    `workers` there is one for each core, unless the caller would be done before they could help.
    """

    def __init__(
        self, runner: TrialRunner, space: Space, receive: Receiver, workers: int | None
    ) -> None:
        super().__init__()
        self.runner, self.space, self.receive = runner, space, receive
        self.workers = workers or get_threads()
        self._seconds_alone = 0.0 if workers else _BRIEF_SECONDS  # that are left
        self._pool: _Pool | None = None
        self._feeder = self.enter_context(ThreadPoolExecutor(1))

    def run(self, jobs: list[Job]) -> None:
        waiting = deque(jobs)
        if self._pool is None:
            self._run_while_brief(waiting)
            if (processes := min(self.workers, len(waiting))) > 1:
                self._start(processes)
        pool = self._pool
        feeding = pool and self._feeder.submit(self._feed, pool, waiting)
        for job in _drain(waiting):
            self.receive(job, self.runner.run(job))
        if pool and feeding and pool.ready.done():  # or it took no job, and need not be awaited
            while not feeding.done():  # on Windows, Ctrl-C cannot interrupt a wait
                wait([feeding], timeout=0.1)
            feeding.result()
            if error := pool.ready.exception():
                self._run_alone(error)

    def _run_while_brief(self, waiting: deque[Job]) -> None:
        """Run jobs here, for as long as the last one's time suggests that all will soon be done."""
        seconds, is_first = _QUICKEST_JOB_SECONDS, True
        while waiting and len(waiting) * seconds < self._seconds_alone:
            if self.runner.steps(waiting[0][-1]) > _FEW_STEPS:
                return
            started, job = time.monotonic(), waiting.popleft()
            self.receive(job, self.runner.run(job))
            seconds = time.monotonic() - started
            self._seconds_alone -= seconds
            if is_first:
                seconds, is_first = seconds - _FIRST_JOB_SECONDS, False

    def _start(self, processes: int) -> None:
        folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        path, threads = Path(folder, "sweep"), max(get_threads() // processes, 1)
        try:
            _share((self.runner, self.space), path)  # the grid's values must be picklable too
            self._pool = _Pool(path, processes - 1, threads)
        except (*PICKLING_ERRORS, OSError) as error:
            self._run_alone(error)
        else:
            self.callback(self._pool.stop)
            self.enter_context(_threads_limited(threads))
            # Loky replaces a worker that has grown by 300 MB, as on large data. No job is lost.
            self.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "A worker stopped while")

    def _run_alone(self, error: BaseException) -> None:
        self._pool, self.workers = None, 1
        warnings.warn(
            "The trials run one after another, since build and its data could not be sent to "
            f"other processes ({error!r}). Pass workers=1 if that is fine.",
            stacklevel=2,
        )

    def _feed(self, pool: _Pool, waiting: deque[Job]) -> None:
        """Keep each worker busy with one batch of jobs, until none is left."""
        if pool.ready.exception():
            return
        running: dict[Future[list[JobResult]], list[Job]] = {}
        try:
            while waiting or running:
                while len(running) < pool.size and (batch := _next_batch(waiting, pool.size)):
                    running[pool.submit(batch)] = batch
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    if isinstance(future.exception(), BrokenProcessPool):
                        wait(running)
                        for job in batch:
                            self.receive(job, pool.run_in_isolation(job))
                        continue
                    results = future.result()
                    waiting.extendleft(reversed(batch[len(results) :]))
                    for job, result in zip(batch, results, strict=False):
                        self.receive(job, result)
        finally:
            waiting.clear()  # after an error, so that the caller stops too


def _drain(waiting: deque[Job]) -> Iterator[Job]:
    with suppress(IndexError):  # two threads take from it, so asking for its length would not do
        while True:
            yield waiting.popleft()


def _next_batch(waiting: deque[Job], workers: int) -> list[Job]:
    """Several jobs, since a message takes as long as a small trial; fewer towards the end."""
    size = min(len(waiting) // (4 * (workers + 1)), _LARGEST_BATCH)
    return list(islice(_drain(waiting), max(size, 1)))


class _Pool:
    """Loky's process pool, which is started again after a worker's death has broken it.

    Unlike the standard library's, it works from notebooks and from scripts without a main guard.
    """

    def __init__(self, path: Path, size: int, threads: int) -> None:
        self.path, self.size, self.threads = path, size, threads
        self._lock, self._is_stopped = threading.Lock(), False
        self._executor = self._new_executor()
        self.ready = self.submit([])

    def _new_executor(self) -> Any:
        from joblib.externals.loky import ProcessPoolExecutor

        return ProcessPoolExecutor(
            self.size,
            initializer=_prepare_worker,
            initargs=(os.getpid(), self.path.parent),
            env={f"{prefix}_THREADS": str(self.threads) for prefix in _THREAD_LIMITS},
        )

    def submit(self, batch: list[Job]) -> Any:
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

    def run_in_isolation(self, job: Job) -> JobResult:
        """One death ends all jobs in the pool. Only a job that also dies by itself has failed."""
        try:
            result: JobResult = self.submit([job]).result()[0]
        except BrokenProcessPool:
            result = JobResult.of_failure(job, "Its process died, perhaps for lack of memory.")
        return result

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


class ClusterExecutor(ExitStack):
    """Runs jobs on the workers of the scheduler at `address`, which moves a lost worker's jobs."""

    def __init__(self, runner: TrialRunner, receive: Receiver, address: str) -> None:
        super().__init__()
        try:
            from distributed import Client
        except ImportError:
            raise InputError(needs_extra("A cluster needs Dask", "cluster")) from None
        self.runner, self.receive = runner, receive
        self._shared: Any = None
        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask "
                "scheduler`, and give the address that it prints, such as tcp://127.0.0.1:8786."
            ) from None
        self._client: Any = self.enter_context(client)

    def run(self, jobs: list[Job]) -> None:
        from distributed import KilledWorker, as_completed

        if not jobs:
            return
        if self._shared is None:
            self._shared = self._share()
        names = [f"trial-{uuid.uuid4().hex}" for _ in jobs]
        waiting = dict(zip(names, jobs, strict=True))
        pickled = list(map(self._pickled, jobs))
        # Nothing else holds the futures, so each result is freed once it is read.
        finished = as_completed(  # type: ignore[no-untyped-call]
            self._client.map(_run_job, pickled, key=names, shared=self._shared),
            loop=self._client.loop,
        )
        for future in finished:
            job = waiting.pop(future.key)
            try:
                result = future.result()
            except KilledWorker:
                result = JobResult.of_failure(job, "Every worker that ran it died.")
            except (OSError, CancelledError) as error:
                raise InputError(f"The connection to the cluster was lost: {error}") from None
            self.receive(job, result)

    def _share(self) -> Any:
        """A task, unlike scattered data, can be run again if all workers that hold it are lost."""
        if not self._client.nthreads():
            print("Waiting for a `dask worker` to join the scheduler.", file=sys.stderr, flush=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = self._client.submit(pickle.loads, self._pickled(self.runner), pure=False)
        if error := shared.exception():
            raise InputError(
                f"A worker cannot load the sweep ({error!r}). Install netling there, and all that "
                "build imports, in the same versions as here."
            )
        return shared

    def _pickled(self, value: Any) -> bytes:
        """Workers need not have the file in which `build` is written."""
        import cloudpickle

        name = getattr(self.runner.build, "__module__", "__main__")
        with ExitStack() as stack:
            if name in sys.modules and not is_library(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            try:
                return bytes(cloudpickle.dumps(value))
            except PICKLING_ERRORS as error:
                raise InputError(
                    f"build cannot be sent to the cluster ({error}). Create that object inside it."
                ) from None


# What follows runs in a worker.


def _run_job(job: bytes, shared: TrialRunner) -> JobResult:
    set_threads(1)  # Dask already runs one task on each core
    return shared.run_for_caller(pickle.loads(job))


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
