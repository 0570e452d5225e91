"""Running trials on this machine's cores."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from netling.backends.settings import get_threads, set_threads
from netling.sweeps.space import Space
from netling.sweeps.trials import PICKLING_ERRORS, Job, Receiver, TrialRunner, drain

if TYPE_CHECKING:
    from netling.sweeps.pool import Pool

_BRIEF_SECONDS = 1.5  # in a shorter sweep, workers would gain little more than they cost
_FEW_STEPS = 2000  # a job that is slow with so few has a model that keeps all cores busy
_QUICKEST_JOB_SECONDS = 0.02
_FIRST_JOB_SECONDS = 0.3  # that it takes more, to load the compiler and make the shared kernels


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
        self._pool: Pool | None = None
        self._feeder = self.enter_context(ThreadPoolExecutor(1))

    def run(self, jobs: list[Job]) -> None:
        waiting = deque(jobs)
        if self._pool is None:
            self._run_while_brief(waiting)
            if (processes := min(self.workers, len(waiting))) > 1:
                self._start(processes)
        pool = self._pool
        feeding = pool and self._feeder.submit(pool.feed, waiting, self.receive)
        for job in drain(waiting):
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
        from netling.sweeps.pool import Pool, share

        folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        path, threads = Path(folder, "sweep"), max(get_threads() // processes, 1)
        try:
            share((self.runner, self.space), path)  # the grid's values must be picklable too
            self._pool = Pool(path, processes - 1, threads)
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
