"""Running trials on a Dask cluster."""

from __future__ import annotations

import pickle
import sys
import uuid
import warnings
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from netling.backends.guards import is_library
from netling.backends.settings import set_threads
from netling.errors import InputError, needs_extra
from netling.sweeps.trials import PICKLING_ERRORS, Job, JobResult, Receiver, TrialRunner

_CONNECT_SECONDS = 10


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


def _run_job(job: bytes, shared: TrialRunner) -> JobResult:
    """This runs in a worker."""
    set_threads(1)  # Dask already runs one task on each core
    return shared.run_for_caller(pickle.loads(job))
