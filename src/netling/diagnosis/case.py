"""The facts about a run that the rules ask for. Each is worked out once, when it is needed."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.tensor import Tensor
from netling.data.arrays import Rows
from netling.diagnosis import probes
from netling.diagnosis.judging import Judge, drawn, halves, outputs_of
from netling.diagnosis.layers import LayerStatistics, Step, compared, notes_of, rehearse
from netling.diagnosis.probes import Outcome
from netling.diagnosis.twins import twin
from netling.training.model import Model
from netling.training.samples import Examples

if TYPE_CHECKING:
    from netling.training.history import History

_MOST_ROWS, _FEWEST_ROWS = 2500, 64
_MOST_ELEMENTS = 2**21
_WORK_OF_A_LOOK = 3e8
FEWEST_TO_SPLIT = 20  # rows
_FEWEST_STEPS = 150


class Case:
    """A run without record, as after pickling, has only its curves."""

    def __init__(self, run: History, may_probe: bool = True) -> None:
        self.run, self.record, self.may_probe = run, notes_of(run), may_probe
        finite = run.epochs - run.has_diverged
        self.curve = np.array(run.history["loss"][:finite])
        self.held_curve = np.nan_to_num(run.history.get("val_loss", [])[:finite], nan=math.inf)
        self.kept = finite - 1 if run.kept_epoch is None else run.kept_epoch
        self.first = rehearse(self.record, True) if self.record else Step()
        self.last = rehearse(self.record, False) if self.record else Step()
        self.layers: list[LayerStatistics] = compared(self.first, self.last)
        self.parameters = sum(each.parameters for each in self.layers)
        self.model = twin(self.record) if self.record else None
        self.optimizer = self.model.optimizer if self.model else None
        self.rows = self.record.training.count if self.record else 0
        self.training = self._drawn(self.record.training) if self.record else None
        self.validation = self._drawn(self.record.validation) if self.record else None

    def _drawn(self, examples: Examples | None) -> Rows | None:
        rows = examples and self.model and (examples.whole(self.model.columns) or examples.sample())
        if not rows:
            return None
        most = min(_MOST_ELEMENTS / rows.x[0].size, _WORK_OF_A_LOOK / self.last.work)
        return drawn(rows, int(np.clip(most, _FEWEST_ROWS, _MOST_ROWS)))

    @cached_property
    def outputs(self) -> Tensor | None:
        """For the training rows, unless the model's steps use their targets in their own way."""
        model, rows = self.model, self.training
        if model is None or rows is None or not model.objective.has_loss:
            return None
        try:
            outputs = outputs_of(model, rows.x)
            loss = Judge(model.objective.loss, rows, outputs)(outputs, rows)
        except Exception:  # the user's `forward` may take or return anything
            return None
        is_its_loss = (
            type(model).train_step is Model.train_step or 0.2 < self.last.loss / (loss or 1e-30) < 5
        )
        return outputs if is_its_loss and loss >= 0 else None

    @cached_property
    def judge(self) -> Judge | None:
        if self.model is None or self.training is None or self.outputs is None:
            return None
        judge = Judge(self.model.objective.loss, self.training, self.outputs)
        return judge if 0 < judge.baseline(self.training) < math.inf else None

    @cached_property
    def baseline(self) -> float:
        """The training loss of a constant guess. If that is unknown, the first loss stands in."""
        if self.judge and self.training:
            return self.judge.baseline(self.training)
        known = [abs(each) for each in (self.first.loss, *self.curve[:1]) if math.isfinite(each)]
        return max(known, default=1.0) or 1.0

    @cached_property
    def held_baseline(self) -> float:
        if self.judge and self.validation:
            return self.judge.baseline(self.validation) or self.baseline
        return self.baseline

    @cached_property
    def loss(self) -> float:
        """On the training rows, with the weights that the run ended on."""
        if self.judge and self.training and self.outputs is not None:
            return self.judge(self.outputs, self.training)
        return float(self.curve[self.kept]) if len(self.curve) else math.inf

    @cached_property
    def rate(self) -> float:
        """The highest learning rate of the run."""
        if self.optimizer is None:
            return math.nan
        if self.optimizer.schedule is None:
            return self.optimizer.learning_rate
        last = float(self.optimizer.iterations.numpy())
        steps = np.linspace(max(last - self.steps, 0), max(last, self.steps), 21)
        schedule = self.optimizer.schedule
        return max(
            float(as_tensor(schedule(as_tensor(n, FLOAT32))).numpy()) for n in steps.tolist()
        )

    @property
    def batch_size(self) -> int:
        if self.record is None:
            return 1
        return int(self.record.training.largest_batch or self.record.options["batch_size"])

    @property
    def steps_per_epoch(self) -> int:
        return max(math.ceil(self.rows / self.batch_size), 1)

    @property
    def steps(self) -> int:
        return self.run.epochs * self.steps_per_epoch

    @cached_property
    def is_pretrained(self) -> bool:
        """Whether the run began with weights that had learnt something elsewhere."""
        if self.record is None or self.optimizer is None:
            return False
        own = self.record.of_model["optimizer"]
        is_new = not np.asarray(self.record.start.get(own.iterations, 0))
        return is_new and self.judge is not None and self.first.loss < 0.7 * self.baseline

    @cached_property
    def sets(self) -> tuple[Rows, Rows] | None:
        """The rows that experiments train on and are scored on, if there can be any."""
        if not (self.may_probe and self.judge and self.training):
            return None
        if self.rows < FEWEST_TO_SPLIT:  # such as XOR: all that can be asked is whether they fit
            return (self.training, self.training) if self.loss > self.baseline / 2 else None
        if self.validation and len(self.validation.x) >= FEWEST_TO_SPLIT:
            return self.training, self.validation
        return halves(self.training)

    @cached_property
    def own(self) -> Outcome:
        """The run's model on the experiments' rows."""
        if not (self.judge and self.model and self.sets):
            return Outcome(self.loss, self.loss)
        return Outcome(*(self.judge.of_model(self.model, rows) for rows in self.sets))

    @cached_property
    def reference(self) -> Outcome | None:
        if not (self.judge and self.sets and self.record) or len(self.judge.shape) != 1:
            return None
        return probes.reference(self.judge, *self.sets, self.record.device)

    def affordable_steps(self, batch_size: int) -> int:
        return int(probes.WORK / (batch_size * self.last.work))

    @cached_property
    def retraining(self) -> probes.Retraining | None:
        """None if the model is too large, or cannot be trained by its optimizer alone."""
        if not (self.record and self.judge and self.sets and self.model and self.optimizer):
            return None
        if self.model.run_eagerly or not self.last.is_faithful:
            return None
        if self.affordable_steps(probes.BATCH) < _FEWEST_STEPS:
            return None
        return probes.Retraining(self.record, self.judge, *self.sets)

    def gain(self, other: Outcome | None) -> float:
        """By how much of a constant guess's loss an experiment beats the run, on both sets."""
        if other is None or self.judge is None or self.sets is None:
            return -math.inf
        scales = (max(self.judge.baseline(rows), self.baseline / 2) for rows in self.sets)
        return min((a - b) / scale for a, b, scale in zip(self.own, other, scales, strict=True))


def smoothed(curve: Array) -> Array:
    """A running median, over a tenth of the curve's length up to 9 epochs."""
    reach = min(len(curve) // 20, 4)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(curve, reach, "edge"), 2 * reach + 1)
    return np.asarray(np.sort(windows)[:, reach])
