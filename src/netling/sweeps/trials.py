"""Building, training and scoring the model of a trial. This is all that a worker does."""

from __future__ import annotations

import copy
import gc
import math
import pickle
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from netling.backends.guards import Watched
from netling.core.mode import switched
from netling.core.random import Generator, seeded
from netling.data.arrays import count_rows
from netling.errors import Diverged, InputError, NetlingError
from netling.run import Run
from netling.serialization import model_file
from netling.sweeps.data import Pair
from netling.sweeps.space import FIT_SETTINGS, Choices
from netling.training.callbacks import Logs, validation_logs
from netling.training.model import Model
from netling.training.snapshot import Snapshot

OK, DIVERGED, FAILED = "ok", "diverged", "failed"
PICKLING_ERRORS = pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError
_MOST_GARBAGE = 2 * 10**6  # weights
_WORTH_SENDING = 0.05  # seconds; should a quicker trial win, the caller repeats it

_trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class SharedStateError(InputError):
    """Two trials share a layer or an optimizer. No score can be trusted, so the sweep ends."""


class Trial(NamedTuple):
    """One combination of hyperparameters, with one seed."""

    row: int  # in the table
    choices: Choices
    repeat: int


Job = list[Trial]  # trials that differ in their epochs alone, so that one run serves all


class TrialResult(NamedTuple):
    status: str
    scores: Logs
    error: str | None = None


class PackedModel(NamedTuple):
    """A trained model on its way back from a worker."""

    file: bytes
    run: Run


class JobResult(NamedTuple):
    """A result for each trial of a job, and perhaps the model after the last."""

    results: list[TrialResult]
    model: Model | PackedModel | None = None

    @classmethod
    def of_failure(cls, job: Job, error: str) -> JobResult:
        return cls([TrialResult(FAILED, {}, error)] * len(job))


Receiver = Callable[[Job, JobResult], None]  # is called in any order, and on any thread


def drain(waiting: deque[Job]) -> Iterator[Job]:
    with suppress(IndexError):  # two threads take from it, so asking for its length would not do
        while True:
            yield waiting.popleft()


@dataclass
class TrialRunner:
    """The data and the options that all trials share."""

    build: Callable[..., Model]
    arguments: list[str]  # the names that `build` is called with
    training: Pair
    validation: Pair
    columns: list[str] | None
    epochs: int
    batch_size: int
    seed: int
    options: dict[str, Any]  # more for `fit`
    _garbage: int = 0  # weights of the models made since memory was last freed

    def jobs(self, trials: list[Trial]) -> list[Job]:
        """A short run is the start of a long one, unless `build` or a callback can tell."""
        if "epochs" in self.arguments or self.options.get("callbacks"):
            return [[trial] for trial in trials]
        jobs: dict[tuple[int, ...], Job] = {}
        for trial in sorted(trials, key=lambda trial: self.settings(trial)["epochs"]):
            others = [id(value) for name, value in trial.choices.items() if name != "epochs"]
            jobs.setdefault((trial.repeat, *others), []).append(trial)
        return list(jobs.values())

    def settings(self, trial: Trial) -> Choices:
        return {"epochs": self.epochs, "batch_size": self.batch_size} | trial.choices

    def steps(self, trial: Trial) -> int:
        settings = self.settings(trial)
        batches = math.ceil(count_rows(self.training[0]) / settings["batch_size"])
        return int(settings["epochs"] * batches)

    def _build(self, trial: Trial) -> Model:
        settings = self.settings(trial)
        arguments = {name: settings[name] for name in self.arguments}
        for name, value in arguments.items():
            if isinstance(value, Watched | list | tuple | dict):  # an optimizer, say, has state
                arguments[name] = copy.deepcopy(value)
        with switched("generator", Generator(self.seed + trial.repeat)):
            model = self.build(**arguments)
        if not isinstance(model, Model):
            raise InputError(f"build must return a compiled model, but returned {model!r:.60}.")
        return model

    def _train(self, trial: Trial, **changes: Any) -> tuple[Model, Run]:
        settings = self.settings(trial)
        options = {name: settings[name] for name in FIT_SETTINGS} | copy.deepcopy(self.options)
        with seeded(self.seed + trial.repeat):
            model = self._build(trial)
            model.columns = model.columns or self.columns
            validation = self.validation[0] if self.validation[1] is None else self.validation
            options |= {"validation_data": validation, "verbose": 0} | changes
            try:
                with switched("expected_steps", self.steps(trial)):
                    return model, model.fit(*self.training, **options)
            finally:  # only now do the weights exist
                self._garbage += sum(weight.size for weight in model.weights)
                _refuse_shared_state(model)

    def run(self, job: Job) -> JobResult:
        # A model and its run refer to each other, and Python's collector counts objects, not bytes.
        if self._garbage > _MOST_GARBAGE:
            self._garbage = 0
            gc.collect()
        epochs = [self.settings(trial)["epochs"] for trial in job]
        try:
            model, run = self._train(job[-1])
            if self.options.get("callbacks"):  # they may have put other weights back
                kept = run.epochs if run.kept_epoch is None else run.kept_epoch + 1
                scores = validation_logs(model.evaluate(*self.validation))
                results = [_result(_logs(run, kept) | scores)]
            else:
                results = [_result(_logs(run, count)) for count in epochs]
        except Diverged as divergence:
            run = divergence.run
            lost = TrialResult(DIVERGED, {}, f"in epoch {run.epochs}")
            return JobResult([_result(_logs(run, n)) if n < run.epochs else lost for n in epochs])
        except SharedStateError:
            raise
        except Exception as error:  # the user's code may raise anything, and other trials go on
            kind = "" if isinstance(error, NetlingError) else f"{type(error).__name__}: "
            return JobResult.of_failure(job, f"{kind}{error}")
        return JobResult(results, None if job[-1].repeat else model)

    def run_for_caller(self, job: Job) -> JobResult:
        """`run`, in another process. A model file travels without any of the user's classes."""
        results, model = self.run(job)
        if isinstance(model, Model) and model.history and model.history.seconds > _WORTH_SENDING:
            with suppress(InputError, OSError), tempfile.TemporaryDirectory() as folder:
                model.save(path := Path(folder, "model"))
                return JobResult(results, PackedModel(path.read_bytes(), model.history))
        return JobResult(results)

    def model_of(self, trial: Trial, kept: Model | PackedModel | None) -> Model:
        """A trial's trained model. If it was not kept, the same seed makes it again."""
        if not isinstance(kept, PackedModel):
            return self._train(trial)[0] if kept is None else kept
        # A fit of no epochs records the data and the first weights, which a diagnosis needs.
        model, start = self._train(trial, epochs=0, callbacks=None)
        assert start.record is not None
        start.record.start = Snapshot(model).without_moments
        start.record.options["epochs"] = self.settings(trial)["epochs"]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model")).write_bytes(kept.file)
            model_file.load(path, into=model)
        start.record.close()
        model.history, kept.run.record = kept.run, start.record
        return model


def _refuse_shared_state(model: Model) -> None:
    """Refuse a layer or an optimizer that would carry one trial's learning into the next."""
    layers = [layer for layer in model.walk().values() if layer.trainable_weights]
    parts = {id(part): part for part in [*layers, *model.optimizers().values()]}
    for key, part in parts.items():
        if key in _trained:
            raise SharedStateError(
                f"build used the same {type(part).__name__} for two trials, so the second would "
                "start from what the first has learnt. Create it inside build, or take a "
                "copy.deepcopy of it there."
            )
    _trained.update(parts)


def _logs(run: Run, epoch: int) -> Logs:
    return {name: values[epoch - 1] for name, values in run.history.items()}


def _result(logs: Logs) -> TrialResult:
    scores = {name: float(value) for name, value in logs.items() if name.startswith("val_")}
    scores["train_loss"] = float(logs["loss"])
    if not math.isfinite(scores["val_loss"]):
        return TrialResult(DIVERGED, {}, "on the validation rows")
    return TrialResult(OK, scores)
