"""A trained network together with the way from the user's data to it and back."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.reading import ReadOptions
from netling.errors import InputError
from netling.run import Run
from netling.tasks.scoring import Scores, score
from netling.tasks.target import Target
from netling.training.model import Model

if TYPE_CHECKING:
    from netling.diagnosis import Findings, Repair
    from netling.report import Page


class Predictor:
    """All that it knows is in `network.metadata`, so a model file holds it whole."""

    takes_several = False  # whether its data may be a list of paths

    def __init__(self, network: Model, target: Target) -> None:
        self.network, self.target = network, target
        network.metadata["target"] = asdict(target)

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        """For each row, a probability for each class or a value for each quantity."""
        raise NotImplementedError

    def read_outputs(self, data: Any, options: ReadOptions) -> tuple[Array, list[str]]:
        """`outputs`, and notes for the user on how the data was read."""
        return self.outputs(data, options), []

    def tabulate(self, data: Any, options: ReadOptions) -> tuple[dict[str, Any], list[str]]:
        """The columns that `netling predict` writes, and notes for the user."""
        values, notes = self.read_outputs(data, options)
        return self.target.columns(values), notes

    def judge(
        self, data: Any, options: ReadOptions | None = None
    ) -> tuple[Array, Array, list[str]]:
        """The truth and the outputs of the rows that have a target, and notes for the user."""
        raise NotImplementedError

    def predict(self, data: Any, **options: Any) -> Array:
        """One prediction for each row, in the user's own labels or units.

        The options say how to read a file, as in `nl.train`.
        """
        return self.target.predictions(self.outputs(data, ReadOptions(**options)))

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """For each row, the probability of each of `target.classes`."""
        if self.target.classes is None:
            raise InputError("This model predicts quantities, which have no probabilities.")
        return self.outputs(data, ReadOptions(**options))

    def evaluate(self, data: Any, **options: Any) -> Result:
        """Score the model on data that includes the target."""
        truth, outputs, notes = self.judge(data, ReadOptions(**options))
        return Result(self, score(self.target, truth, outputs), notes)

    def remember_training_data(self, *arrays: Array) -> None:
        self.network.metadata["data_checksum"] = _checksum(arrays)

    def note_if_trained_on(self, *arrays: Array) -> list[str]:
        is_same = self.network.metadata.get("data_checksum") == _checksum(arrays)
        return ["The model was trained on this data, so this score flatters it."] * is_same

    def save(self, path: str | PathLike[str]) -> None:
        self.network.save(path)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Write an ONNX model that gives `prediction`, and for classes `probabilities`."""
        raise NotImplementedError


def _checksum(arrays: Sequence[Array]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.asarray(array).ravel("K").data, checksum)
    return checksum


class Course(NamedTuple):
    """A stretch of a series, beside what was forecast for it."""

    title: str
    start: str  # the time of step 0
    steps: Array
    truth: Array
    outputs: Array


class HeldOut(NamedTuple):
    """The rows that a model was scored on."""

    truth: Array
    outputs: Array
    pictures: Array | None = None  # the inputs, if they are images
    names: Sequence[str] | None = None  # by which the user finds each row, such as its file
    cells: dict[str, Sequence[Any]] | None = None  # of a table's most important columns
    course: Course | None = None


@dataclass(repr=False)
class Result:
    """A model and its scores. After training, these are on rows that it never saw."""

    model: Predictor
    scores: Scores | None
    notes: list[str] = field(default_factory=list)
    run: Run | None = None
    training_rows: int | None = None
    columns: list[Column] = field(default_factory=list)  # of a table, but for the targets
    importance: dict[str, float] = field(default_factory=dict)  # the error's rise if shuffled
    giveaways: list[str] = field(default_factory=list)
    held_out: HeldOut | None = None
    source: str | None = None  # the data's path or built-in name
    options: dict[str, Any] = field(default_factory=dict)  # those that `train` was given
    retrain: Callable[..., Result] | None = None  # on the same data, with some options changed
    trials: Repair | None = None  # the fixes that `repair` tried on the way to this result
    run_was_dropped: bool = False  # whether the model does without the network of `run`

    @cached_property
    def findings(self) -> Findings:
        """What went wrong in training, with the root cause first."""
        from netling.diagnosis import Findings
        from netling.tasks.explaining import findings_of

        return findings_of(self.run, self.scores, self.options) if self.run else Findings()

    def repair(self, seconds: float = 30) -> Result:
        """Try other options for so many seconds, and train again with the best if one helps."""
        from netling.tasks.repairing import repaired

        if self.run is None or self.retrain is None:
            raise InputError("Only the result of nl.train can be repaired.")
        best, trials = repaired(
            self.retrain, self.source, self.options, self.run, self.findings, self, seconds
        )
        result = copy(best or self)
        result.trials = trials
        return result

    def report(self, path: str | PathLike[str] | None = None) -> Page:
        """The result explained on one page. It is saved to `path` if that is given."""
        from netling.tasks.reporting import report_of

        page = report_of(self)
        return page if path is None else page.save(path)

    def to_json(self) -> dict[str, Any]:
        target = self.model.target
        facts: dict[str, Any] = {
            "task": target.task,
            "target": target.names,
            "classes": target.classes,
        }
        if self.run is not None:
            facts |= {"training_rows": self.training_rows, "epochs": self.run.epochs}
            facts["findings"] = list(map(asdict, self.findings))
        if self.trials is not None:
            facts["repair"] = self.trials.to_json()
        if self.columns:
            facts["columns"] = {column.name: column.role for column in self.columns}
            facts |= {"importance": self.importance, "giveaways": self.giveaways}
        return facts | (asdict(self.scores) if self.scores else {}) | {"notes": self.notes}

    def __repr__(self) -> str:
        from netling.tasks.wording import describe

        return describe(self)
