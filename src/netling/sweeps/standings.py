"""What is known so far: each combination's scores over its repeats, and which one leads."""

from __future__ import annotations

import math
import statistics
import threading
from typing import Any

from netling.errors import one_of
from netling.sweeps.experiment import OK, Job, Outcome, Packed, Report, Trial
from netling.sweeps.journal import Journal
from netling.sweeps.progress import Progress
from netling.sweeps.space import Choices
from netling.sweeps.table import Table
from netling.training.callbacks import EarlyStopping
from netling.training.model import Model


class Standings:
    def __init__(
        self, monitor: str, mode: str, repeats: int, journal: Journal | None, progress: Progress
    ) -> None:
        self.monitor = monitor if monitor.startswith("val_") else f"val_{monitor}"
        # Which way is up is decided as it is for early stopping, whose `best` starts at the worst.
        self._sign = math.copysign(1, EarlyStopping(monitor, mode=mode).best)
        self._repeats, self._journal, self._progress = repeats, journal, progress
        self._choices: list[Choices] = []
        self._unfinished: dict[int, dict[int, Outcome]] = {}
        self._rows: dict[int, dict[str, Any]] = {}
        self._models: dict[int, Model | Packed | None] = {}  # only of rows that can still win
        self._leader: int | None = None
        self._lock = threading.Lock()

    def enter(self, combinations: list[Choices]) -> list[Trial]:
        """Give each combination a row. Returns the trials that the journal does not have."""
        wanted = []
        for choices in combinations:
            self._choices.append(choices)
            for repeat in range(self._repeats):
                trial = Trial(len(self._choices) - 1, choices, repeat)
                if self._journal and (outcome := self._journal.find(trial)):
                    self._note(trial, outcome)
                else:
                    wanted.append(trial)
        self._progress.resume(len(combinations) * self._repeats - len(wanted))
        return wanted

    def receive(self, job: Job, report: Report) -> None:
        with self._lock:
            if report.model is not None:
                self._models[job[-1].row] = report.model
            for trial, outcome in zip(job, report.outcomes, strict=True):
                if self._journal:
                    self._journal.add(trial, outcome)
                self._note(trial, outcome)
                best = None if self._leader is None else self._rows[self._leader][self.monitor]
                self._progress.advance(outcome, self.monitor, best)

    def _note(self, trial: Trial, outcome: Outcome) -> None:
        if outcome.status == OK and self._leader is None:
            known = [name for name in outcome.scores if name.startswith("val_")]
            self.monitor = one_of("score to monitor", self.monitor, known)
        outcomes = self._unfinished.setdefault(trial.row, {})
        outcomes[trial.repeat] = outcome
        if len(outcomes) < self._repeats:
            return
        del self._unfinished[trial.row]
        self._rows[trial.row] = self._summary([outcomes[repeat] for repeat in sorted(outcomes)])
        rivals = [row for row in (self._leader, trial.row) if row is not None]
        self._leader = min(self._eligible(rivals), key=self._rank, default=None)
        for row in rivals:
            if row != self._leader:
                self._models.pop(row, None)

    def _summary(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """Settings that fail with one seed have failed: a mean of the others would flatter them."""
        for outcome in outcomes:
            if outcome.status != OK:
                return {"status": outcome.status, "error": outcome.error}
        row: dict[str, Any] = {}
        for name in outcomes[0].scores:
            values = [outcome.scores.get(name, math.nan) for outcome in outcomes]
            is_finite = all(map(math.isfinite, values))
            row[name] = statistics.fmean(values) if is_finite else None
            if len(values) > 1:
                row[f"{name}_std"] = statistics.stdev(values) if is_finite else None
        return row | {"status": OK, "error": None}

    def cost(self, row: int) -> float:
        """The monitored score, turned so that less is better; infinite if there is none."""
        score = self._rows[row].get(self.monitor)
        return math.inf if score is None else float(self._sign * score)

    def _eligible(self, rows: list[int]) -> list[int]:
        return [row for row in rows if self.cost(row) < math.inf]

    def _rank(self, row: int) -> tuple[float, float, int]:
        """Scores that differ by rounding alone, as means of accuracies do, are a tie."""
        return float(f"{self.cost(row):.6g}"), self._rows[row]["val_loss"], row

    def winner(self) -> tuple[Trial, Model | Packed | None] | None:
        """The leading row's first trial, since the best of its seeds would owe much to luck."""
        row = min(self._eligible(list(self._rows)), key=self._rank, default=None)
        return None if row is None else (Trial(row, self._choices[row], 0), self._models.get(row))

    def table(self) -> Table:
        """The rows that have all their repeats, in the order in which they were entered."""
        with self._lock:
            numbers = sorted(self._rows)
            rows = [self._choices[number] | self._rows[number] for number in numbers]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = sorted(names, key=lambda name: name in ("status", "error"))
        places = {number: place for place, number in enumerate(numbers)}
        ranking = [places[row] for row in sorted(self._eligible(numbers), key=self._rank)]
        return Table([{name: row.get(name) for name in columns} for row in rows], ranking)
