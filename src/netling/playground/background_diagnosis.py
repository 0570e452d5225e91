"""A run's gradients and diagnosis, kept fresh without holding up its frames."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import netling as nl

_GRADIENT_SECONDS = 0.1
_FIRST_DELAY = 0.7  # seconds; any run looks bad for a moment, and may be replaced at once
_PAUSE = 4  # times as long as a diagnosis took, and at least a second, so that it can be read


class BackgroundDiagnosis:
    """`diagnose` may train small probe networks, so it gets a thread of its own."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)
        self._job: Future[None] | None = None
        self._findings: list[dict[str, str]] = []
        self._gradients: list[float] = []
        self._measured = self._started = self._diagnosed = 0  # the run's epochs at that time
        self._next_gradients = 0.0
        self._next_diagnosis = math.inf

    def report(self, run: nl.Run, is_running: bool) -> dict[str, Any]:
        """While `diagnosing`, the findings are those of an earlier epoch, `diagnosed`."""
        now = time.monotonic()
        if run.epochs != self._measured and (not is_running or now > self._next_gradients):
            self._gradients = [layer.gradient for layer in run.layers if layer.kind == "Dense"]
            self._measured, self._next_gradients = run.epochs, now + _GRADIENT_SECONDS
        if run.epochs and self._next_diagnosis == math.inf:
            self._next_diagnosis = now + _FIRST_DELAY
        if self._job and self._job.done():
            job, self._job = self._job, None
            job.result()  # raises what the thread raised
        is_due = not is_running or now > self._next_diagnosis
        if is_due and not self._job and run.epochs != self._started:
            self._started, self._job = run.epochs, self._worker.submit(self._diagnose, run)
        return {
            "gradients": self._gradients,
            "diagnosing": self._job is not None,
            "diagnosed": self._diagnosed,
            "findings": self._findings,
        }

    def _diagnose(self, run: nl.Run) -> None:
        started = time.monotonic()
        shown = "code", "title", "evidence", "advice"
        self._findings = [{key: getattr(each, key) for key in shown} for each in run.diagnose()]
        now = time.monotonic()
        self._diagnosed, self._next_diagnosis = run.epochs, now + max(_PAUSE * (now - started), 1)
