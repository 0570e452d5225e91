"""Testing advice before giving it: train a copy with each fix, and keep the best."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.diagnosis import fixes
from netling.diagnosis.case import FEWEST_TO_SPLIT, Case
from netling.diagnosis.findings import FOLLOWS, Findings
from netling.diagnosis.plans import Attempt, Plan
from netling.diagnosis.trials import Repair, RepairTrial
from netling.diagnosis.twins import twin
from netling.errors import InputError, number
from netling.training import preparation
from netling.training.callbacks import OutOfTime
from netling.training.model import Model
from netling.training.record import RunRecord
from netling.training.samples import Examples, copied, joined
from netling.training.trainer import time_limit

if TYPE_CHECKING:
    from netling.training.history import History

_ROUNDS = 3  # a fix may uncover the next fault
_HELD_SHARE = 0.2
_MOST_GATHERED = 2**26  # elements of batches


def findings_in_time(run: History) -> Findings:
    with suppress(OutOfTime):
        return run.diagnose()
    return run.diagnose(probes=False)


def repair(run: History, seconds: float) -> Repair:
    started = time.perf_counter()
    if run.record is None or not run.is_finished:
        raise InputError(
            "repair() needs a finished run with its model and data, which a pickled or copied run "
            "does not keep. Call it on the run that fit() returns."
        )
    with time_limit(number("seconds", seconds)), np.errstate(all="ignore"):
        result = Repair(findings_in_time(run), twin(run.record))
        if result.findings:
            _Workshop(run, run.record, seconds).work(result, started + seconds)
    result.seconds = time.perf_counter() - started
    return result


class _Workshop:
    def __init__(self, run: History, record: RunRecord, seconds: float) -> None:
        self.case, self.record = Case(run), record
        if not self.case.last.is_faithful:
            raise InputError(
                "repair() cannot train a copy of this model: its training step uses weights or an "
                "optimizer that are not among the model's attributes. Keep them there."
            )
        if (
            not record.of_model["objective"].has_loss
            and type(record.model).test_step is Model.test_step
        ):
            raise InputError(
                "repair() has to score copies of the model. Give compile() a loss, or the model a "
                "test_step."
            )
        self.options: dict[str, Any] = record.options | {"steps_per_epoch": None}
        self.options["batch_size"] = self.case.batch_size
        self.x, self.y, *weights = self._arrays(record.training)
        if weights:  # they came with the batches, and include those of the classes
            self.options |= {"sample_weight": weights[0], "class_weight": None}
        self.validation_data = None
        self.adds_split = record.validation is None and self.case.rows >= FEWEST_TO_SPLIT
        if self.adds_split:
            self.options["validation_split"] = _HELD_SHARE
        elif record.validation and not self.options["validation_split"]:
            self.validation_data = self._arrays(record.validation)
        self.seconds = seconds
        self.held = self._held_rows()

    def _arrays(self, examples: Examples) -> tuple[Any, ...]:
        """The set as `fit` takes it. Batches are joined; of a generator, the first are left."""
        model, source = twin(self.record), examples.given[0]
        if not examples.are_batches:
            if (rows := examples.whole(model.columns)) is None:
                raise InputError(
                    "repair() needs the run's data, but its arrays have been changed in place or "
                    "let go since. Call fit() again and repair that run, or after nl.train, use "
                    "the result's own repair()."
                )
            has_weights = examples is self.record.validation and rows.weights is not None
            return (*examples.given, *[rows.weights] * has_weights)
        rows = examples.sample()
        assert rows is not None
        if source is not None:
            weights = self.options["class_weight"] if examples is self.record.training else None
            most = min(examples.count, _MOST_GATHERED // rows.x[0].size)
            batches = preparation.as_stream(model, source, weights)
            rows = joined(
                copied(each, each.chosen)
                for each in islice(batches, -(-most // examples.largest_batch))
            )
        return tuple(each for each in rows[:3] if each is not None)

    def _held_rows(self) -> tuple[Any, ...]:
        """The x, y and weights of the validation rows, which are the same in every trial."""
        if self.validation_data is not None:
            return (*self.validation_data, None)[:3]
        model, options = twin(self.record), self.options
        rows = preparation.as_rows(model, self.x, self.y)
        if not options["validation_split"]:
            return rows[:3]
        _, held = preparation.hold_out(
            model, rows, options["validation_split"], options["shuffle"], options["sample_weight"]
        )
        return copied(held, held.chosen)[:3]

    def _scored(self, model: Model) -> tuple[Model, dict[str, float]]:
        x, y, weights = self.held
        return model, model.evaluate(x, y, sample_weight=weights)

    def _as_it_was(self) -> tuple[Model, dict[str, float]]:
        """A model that has seen the validation rows has to be trained again without them."""
        if not self.adds_split:
            return self._scored(twin(self.record))
        model = twin(self.record, at_start=True)
        model.fit(self.x, self.y, **self.options, verbose=0)
        return self._scored(model)

    def _attempted(self, attempt: Attempt) -> tuple[Model, dict[str, float]]:
        return self._scored(attempt.train(self.x, self.y, self.validation_data))

    def work(self, result: Repair, deadline: float) -> None:
        before = result.before = RepairTrial("none")
        if not (self.adds_split or self.record.validation):
            result.scored_on = "the training rows, which are too few to hold any out"
        if self.case.run.has_diverged:
            before.failure = "diverged"
        else:
            before.carry_out(self._as_it_was)
        if before.failure and before.failure.startswith("failed"):
            raise InputError(f"repair() has to evaluate the model, but that {before.failure}")
        plan, case, findings = fixes.unchanged(self.case), self.case, result.findings
        tried: set[str] = set()
        for _ in range(_ROUNDS * (before.failure != "out of time")):
            leader, start = result.best, plan
            for each in self._candidates(findings, start, case):
                attempt = Attempt(self.case, each, self.options)
                trial = RepairTrial(fixes.difference(each, self.case), attempt.code())
                if trial.code in tried:
                    continue
                tried.add(trial.code)
                result.trials.append(trial)
                if time.perf_counter() > deadline:
                    trial.failure = "out of time"
                    break
                model = trial.carry_out(partial(self._attempted, attempt))
                trial.compare_with(before, len(self.held[0]))
                if result.best is trial:
                    result.model, plan = model, each
            if result.best is leader or time.perf_counter() > deadline:
                break
            case = Case(result.model.history)
            findings = result.remaining = findings_in_time(result.model.history)

    def _candidates(self, findings: Findings, plan: Plan, case: Case) -> list[Plan]:
        """Those for the root cause, and for the next finding that does not follow from it."""
        codes = [each.code for each in findings if each.advice != FOLLOWS][:2]
        return [p for code in codes for p in fixes.candidates(code, plan, case, self.seconds / 4)]
