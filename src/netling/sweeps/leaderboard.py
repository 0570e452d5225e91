"""What is known so far: each combination's scores over its repeats, and which one leads."""

import math
import statistics
import threading
from collections.abc import Iterable
from typing import Any

from netling.errors import one_of
from netling.progress import ProgressBar
from netling.sweeps.space import Choices
from netling.sweeps.table import Table
from netling.sweeps.trial_log import TrialLog
from netling.sweeps.trials import FAILED, OK, Job, JobResult, PackedModel, Trial, TrialResult
from netling.text import printable
from netling.training.callbacks import EarlyStopping
from netling.training.model import Model


class Leaderboard:
    """Collects results as they arrive, writes them to the log, and shows the progress."""

    def __init__(
        self, monitor: str, mode: str, repeats: int, log: TrialLog | None, progress: ProgressBar
    ) -> None:
        self.monitor = monitor if monitor.startswith("val_") else f"val_{monitor}"
        # Which way is up is decided as it is for early stopping, whose `best` starts at the worst.
        self._sign = math.copysign(1, EarlyStopping(monitor, mode=mode).best)
        self._repeats, self._log, self._progress = repeats, log, progress
        self._choices: list[Choices] = []
        self._unfinished: dict[int, dict[int, TrialResult]] = {}
        self._rows: dict[int, dict[str, Any]] = {}
        self._models: dict[int, Model | PackedModel | None] = {}  # only of rows that can still win
        self._leader: int | None = None
        self._done, self._has_failed = 0, False
        self._lock = threading.Lock()

    def add_rows(self, combinations: list[Choices]) -> list[Trial]:
        """Give each combination a row. Returns the trials that the log does not have."""
        wanted = []
        for choices in combinations:
            self._choices.append(choices)
            for repeat in range(self._repeats):
                trial = Trial(len(self._choices) - 1, choices, repeat)
                if self._log and (result := self._log.find(trial)):
                    self._record(trial, result)
                else:
                    wanted.append(trial)
        if earlier := len(combinations) * self._repeats - len(wanted):
            self._done += earlier
            total = self._progress.total
            self._progress.write(f"trial {self._done}/{total}: {earlier} were done earlier")
            self._progress.move_to(self._done)
        return wanted

    def receive(self, job: Job, finished: JobResult) -> None:
        with self._lock:
            if finished.model is not None:
                self._models[job[-1].row] = finished.model
            for trial, result in zip(job, finished.results, strict=True):
                if self._log:
                    self._log.add(trial, result)
                self._record(trial, result)
                self._show_progress(result)

    def _show_progress(self, result: TrialResult) -> None:
        if result.status == FAILED and not self._has_failed:  # once, since all may fail alike
            self._has_failed = True
            self._progress.write(f"A trial failed, and the rest go on: {printable(result.error)}")
        status = "none has a score yet"
        if self._leader is not None:
            status = f"best {self.monitor} {self._rows[self._leader][self.monitor]:.4g}"
        self._done += 1
        self._progress.update(self._done, status)

    def _record(self, trial: Trial, result: TrialResult) -> None:
        if result.status == OK and self._leader is None:
            known = [name for name in result.scores if name.startswith("val_")]
            self.monitor = one_of("score to monitor", self.monitor, known)
        results = self._unfinished.setdefault(trial.row, {})
        results[trial.repeat] = result
        if len(results) < self._repeats:
            return
        del self._unfinished[trial.row]
        self._rows[trial.row] = self._summary([results[repeat] for repeat in sorted(results)])
        candidates = [row for row in (self._leader, trial.row) if row is not None]
        self._leader = next(iter(self._ranked(candidates)), None)
        for row in candidates:
            if row != self._leader:
                self._models.pop(row, None)

    def _summary(self, results: list[TrialResult]) -> dict[str, Any]:
        """Settings that fail with one seed have failed: the mean of the others would be biased."""
        for result in results:
            if result.status != OK:
                return {"status": result.status, "error": result.error}
        row: dict[str, Any] = {}
        for name in results[0].scores:
            values = [result.scores.get(name, math.nan) for result in results]
            is_finite = all(map(math.isfinite, values))
            row[name] = statistics.fmean(values) if is_finite else None
            if len(values) > 1:
                row[f"{name}_std"] = statistics.stdev(values) if is_finite else None
        return row | {"status": OK, "error": None}

    def cost(self, row: int) -> float:
        """The monitored score, negated if higher is better; infinite if there is none."""
        score = self._rows[row].get(self.monitor)
        return math.inf if score is None else float(self._sign * score)

    def _ranked(self, rows: Iterable[int]) -> list[int]:
        """Those that have a score, best first."""
        return sorted((row for row in rows if self.cost(row) < math.inf), key=self._rank)

    def _rank(self, row: int) -> tuple[float, float, int]:
        """Scores that differ by rounding alone, as means of accuracies do, are a tie."""
        return float(f"{self.cost(row):.6g}"), self._rows[row]["val_loss"], row

    def winner(self) -> tuple[Trial, Model | PackedModel | None] | None:
        """The leading row's first trial, since the best of its seeds would owe much to luck."""
        row = next(iter(self._ranked(self._rows)), None)
        return None if row is None else (Trial(row, self._choices[row], 0), self._models.get(row))

    def table(self) -> Table:
        """The rows that have all their repeats, in the order in which they were added."""
        with self._lock:
            numbers = sorted(self._rows)
            rows = [self._choices[number] | self._rows[number] for number in numbers]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = sorted(names, key=lambda name: name in ("status", "error"))
        positions = {number: position for position, number in enumerate(numbers)}
        ranking = [positions[row] for row in self._ranked(numbers)]
        return Table([{name: row.get(name) for name in columns} for row in rows], ranking)
