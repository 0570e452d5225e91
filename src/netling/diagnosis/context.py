"""The facts about a run that the rules ask for. Each is worked out once, when it is needed."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.pytree import Tree
from netling.data.arrays import Rows, row_size
from netling.data.splitting import split
from netling.diagnosis import probes
from netling.diagnosis.dry_run import USER_CODE_ERRORS, dry_run
from netling.diagnosis.evaluation import LossEvaluator, OutputLoss, outputs_of
from netling.diagnosis.layers import compared
from netling.diagnosis.probes import ProbeLosses
from netling.diagnosis.wiring import Wiring
from netling.training.callbacks import TimeLimit
from netling.training.history import History
from netling.training.model import Model
from netling.training.samples import Examples

FEWEST_TO_SPLIT = 20  # rows
HELD_SHARE = 0.2
_MOST_ROWS, _FEWEST_ROWS = 2500, 64
_MOST_ELEMENTS = 2**21
_WORK_OF_A_LOOK = 3e8  # multiply-adds
_FEWEST_STEPS = 150


class DiagnosisContext:
    """A run without a record, as after pickling, has only its curves.

    `model` is a clone, and `first` and `last` are dry runs with the first and the last weights.
    Probes raise `OutOfTime` once the `limit` has passed.
    """

    def __init__(
        self,
        run: History,
        may_probe: bool = False,
        references: probes.References | None = None,
        limit: TimeLimit | None = None,
    ) -> None:
        self.run, self.may_probe, self._limit = run, may_probe, limit
        self._references = {} if references is None else references
        self.history, self.kept_epoch, self.record = run.history, run.kept_epoch, run.record
        self.curve, self.held_curve = self.curve_of("loss"), self.curve_of("val_loss")
        self.kept = len(self.curve) - 1 if run.kept_epoch is None else run.kept_epoch
        record = self.record
        self.first, self.last = dry_run(record, at_start=True), dry_run(record, at_start=False)
        self.layers = compared(self.first, self.last)
        self.parameters = sum(each.parameters for each in self.layers)
        self.model: Model | None = record.clone() if record else None
        self.optimizer = self.model.optimizer if self.model else None
        self.usual_rate = probes.usual_rate(self.optimizer) if self.optimizer else math.nan
        self.rows = record.training.count if record else 0
        self.training = self._drawn(record.training) if record else None
        self.validation = self._drawn(record.validation) if record else None

    def curve_of(self, name: str) -> Array:
        """One of the run's logs, without the epoch in which it diverged."""
        curve = np.array(self.history.get(name, [])[: self.run.epochs - self.run.has_diverged])
        return np.nan_to_num(curve, nan=math.inf) if name.startswith("val_") else curve

    def _drawn(self, examples: Examples | None) -> Rows | None:
        """As many of a set's rows as a look can afford, in a random order that never changes."""
        rows = examples and self.model and (examples.whole(self.model.columns) or examples.sample())
        if not rows:
            return None
        most = min(_MOST_ELEMENTS / row_size(rows.x), _WORK_OF_A_LOOK / self.last.work)
        count = int(np.clip(most, _FEWEST_ROWS, _MOST_ROWS))
        return rows.take(np.random.default_rng(0).permutation(rows.chosen)[:count])

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.record, self.first)

    @cached_property
    def outputs(self) -> Tree:
        """For the training rows. None if the model's steps use their targets in their own way."""
        model, rows = self.model, self.training
        if model is None or rows is None or rows.y is None or not model.objective.has_loss:
            return None
        try:
            outputs = outputs_of(model, rows.x)
            loss = LossEvaluator(model, rows, outputs)(outputs, rows)
        except USER_CODE_ERRORS:
            return None
        is_its_loss = (
            type(model).train_step is Model.train_step or 0.2 < self.last.loss / (loss or 1e-30) < 5
        )
        return outputs if is_its_loss and loss >= 0 else None

    @cached_property
    def evaluator(self) -> LossEvaluator | None:
        if self.model is None or self.training is None or self.outputs is None:
            return None
        evaluator = LossEvaluator(self.model, self.training, self.outputs)
        return evaluator if 0 < evaluator.baseline(self.training) < math.inf else None

    @cached_property
    def baseline(self) -> float:
        """The training loss of a constant guess. If that is unknown, the first loss stands in."""
        if self.evaluator and self.training:
            return self.evaluator.baseline(self.training)
        known = [abs(each) for each in (self.first.loss, *self.curve[:1]) if math.isfinite(each)]
        return max(known, default=1.0) or 1.0

    @cached_property
    def loss(self) -> float:
        """On the training rows, with the weights that the run ended on."""
        if self.evaluator and self.training:
            return self.evaluator(self.outputs, self.training)
        return float(self.curve[self.kept]) if len(self.curve) else math.inf

    @cached_property
    def rate(self) -> float:
        """The highest learning rate of the run."""
        if self.optimizer is None:
            return math.nan
        if (schedule := self.optimizer.schedule) is None:
            return float(self.optimizer.learning_rate)
        last = float(self.optimizer.iterations.numpy())
        steps = np.linspace(max(last - self.steps, 0), max(last, self.steps), 21).tolist()
        return max(float(as_tensor(schedule(as_tensor(n, FLOAT32))).numpy()) for n in steps)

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

    def affordable_steps(self, batch_size: int) -> int:
        return int(probes.WORK / (batch_size * self.last.work))

    @property
    def can_evaluate(self) -> bool:
        """Whether the model can be scored on rows without training on them."""
        if self.model is None or self.training is None:
            return True
        has_own_step = type(self.model).test_step is not Model.test_step
        return has_own_step or (self.model.objective.has_loss and self.training.y is not None)

    @property
    def is_first_fit(self) -> bool:
        """Whether the optimizer had taken no step before the run."""
        if self.record is None or self.optimizer is None:
            return False
        iterations = self.record.end.settings.optimizer.iterations
        return not np.asarray(self.record.start.get(iterations, 0))

    @property
    def is_pretrained(self) -> bool:
        """Whether the run began with weights that had learnt something elsewhere."""
        return self.is_first_fit and bool(self.evaluator) and self.first.loss < 0.7 * self.baseline

    @cached_property
    def sets(self) -> tuple[Rows, Rows] | None:
        """The rows that probes train on and are scored on, if there can be any."""
        rows = self.training
        if not (self.may_probe and self.evaluator and rows):
            return None
        if self.rows < FEWEST_TO_SPLIT:  # such as XOR: all that can be asked is whether they fit
            return (rows, rows) if self.loss > self.baseline / 2 else None
        if self.validation and self.validation.size >= FEWEST_TO_SPLIT:
            return rows, self.validation
        training, held = split(rows.size, HELD_SHARE, labels=None, seed=None)
        return rows.take(training), rows.take(held)

    @cached_property
    def own(self) -> ProbeLosses:
        """The losses of the run's model on the probes' rows."""
        if not (self.evaluator and self.model and self.sets):
            return ProbeLosses(self.loss, self.loss)
        return ProbeLosses(*(self.evaluator.of_model(self.model, rows) for rows in self.sets))

    def reference_for(self, output: OutputLoss) -> ProbeLosses | None:
        """What a plain network reaches for one output, if its rows are flat."""
        if not (self.sets and self.record) or len(output.shape) > 1:
            return None
        device = self.record.end.settings.device
        return probes.reference(output, *self.sets, device, self._references, self._limit)

    @cached_property
    def reference(self) -> ProbeLosses | None:
        """The same for the whole loss."""
        outputs = self.evaluator.outputs if self.evaluator else []
        losses = [losses for each in outputs if (losses := self.reference_for(each))]
        if not outputs or len(losses) < len(outputs):
            return None
        return ProbeLosses(*np.dot([each.weight for each in outputs], losses).tolist())

    @cached_property
    def retraining(self) -> probes.Retraining | None:
        """None if the model is too large, or cannot be trained by its optimizer alone."""
        if not (self.record and self.evaluator and self.sets and self.model and self.optimizer):
            return None
        if self.model.run_eagerly or not self.last.is_self_contained:
            return None
        if self.affordable_steps(probes.BATCH) < _FEWEST_STEPS:
            return None
        return probes.Retraining(self.record, self.evaluator, *self.sets, self._limit)

    @cached_property
    def repeated(self) -> tuple[dict[str, list[float]], Model]:
        """The history and the model of the run as it was, but with rows held out."""
        assert self.record is not None
        assert self.sets is not None
        model = self.record.clone(at_start=True)
        training, held = self.sets
        run = probes.fit(model, training, self.run.epochs, self.batch_size, self._limit, held)
        return run.history, model

    def gain(self, other: ProbeLosses | None) -> float:
        """By how much of a constant guess's loss a probe beats the run, on both sets."""
        if other is None or self.evaluator is None or self.sets is None:
            return -math.inf
        scales = (max(self.evaluator.baseline(rows), self.baseline / 2) for rows in self.sets)
        return min((a - b) / scale for a, b, scale in zip(self.own, other, scales, strict=True))
