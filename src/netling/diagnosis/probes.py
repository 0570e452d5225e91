"""Probes: short trainings that settle a doubt. Arithmetic limits them, so they repeat exactly."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.pytree import leaves
from netling.core.random import seeded
from netling.data.arrays import Rows
from netling.diagnosis.evaluation import LossEvaluator, OutputLoss, outputs_of
from netling.errors import Diverged
from netling.hashing import checksum
from netling.models.mlp import mlp
from netling.nn import losses
from netling.optim.optimizer import Optimizer
from netling.optim.optimizers import SGD, Adagrad, Adam
from netling.preprocessing.scaling import Standardizer
from netling.training.callbacks import TimeLimit
from netling.training.history import History
from netling.training.model import Model
from netling.training.record import RunRecord
from netling.training.sequential import Sequential
from netling.training.snapshot import Snapshot

WORK = 3e9  # forward multiply-adds that one probe may take
MOST_STEPS = 4000
BATCH = 32
_HIDDEN = 64, 64


class ProbeLosses(NamedTuple):
    """Losses on the rows that a probe trained on, and on those that it did not."""

    training: float
    held: float


References = dict[tuple[object, ...], ProbeLosses]  # what `reference` found, by loss and data


def usual_rate(optimizer: Optimizer) -> float:
    """A learning rate at which this kind of optimizer trains most small networks well."""
    if isinstance(optimizer, SGD):
        return 0.02 if optimizer.momentum > 0.5 else 0.1
    return 0.05 if isinstance(optimizer, Adagrad) else 0.005


def fit(
    model: Model,
    rows: Rows,
    epochs: int,
    batch_size: int,
    limit: TimeLimit | None,
    held: Rows | None = None,
) -> History:
    run: History = model.fit(
        rows.x,
        rows.y,
        epochs=epochs,
        batch_size=batch_size,
        sample_weight=rows.weights,
        validation_data=held and held[:3],
        callbacks=[limit] if limit else [],
        verbose=0,
    )
    return run


def _stages(rows: Rows, steps: int, batch_size: int) -> list[tuple[int, float]]:
    """Ever longer runs of epochs, each with its share of the rate. The last one settles down."""
    epochs = max(round(steps / math.ceil(rows.size / batch_size)), 2)
    ends = sorted({math.ceil(0.75 * epochs / 2**n) for n in range(8)} - {epochs} | {0, 1})
    return [*((int(count), 1.0) for count in np.diff(ends)), (epochs - ends[-1], 0.1)]


def reference(
    output: OutputLoss,
    training: Rows,
    held: Rows,
    device: str,
    known: References,
    limit: TimeLimit | None,
) -> ProbeLosses:
    """What a plain network of two hidden layers reaches on scaled data, at its best epoch."""
    key = output.name, output.loss, output.shape, checksum(*leaves((*training[:3], *held[:3])))
    if key not in known:  # a model that trains in short fits asks again and again
        known[key] = _train_reference(output, training, held, device, limit)
    return known[key]


def _standardized(training: Array, x: Array) -> Array:
    """Flat rows. The pixels of an image share one scale, since some hardly ever vary."""
    shares_scale = training.ndim > 2 or training[0].size > 200
    training, x = (each.reshape(len(each), -1).astype(FLOAT64) for each in (training, x))
    spread = np.asarray(training.std(None if shares_scale else 0))
    scaled = (x - training.mean(0)) / np.where(spread > 0, spread, 1)
    return np.asarray(scaled.clip(-6, 6), FLOAT32)


def _train_reference(
    output: OutputLoss, training: Rows, held: Rows, device: str, limit: TimeLimit | None
) -> ProbeLosses:
    x, held_x = (
        np.hstack(list(map(_standardized, leaves(training.x), leaves(each.x))))
        for each in (training, held)
    )
    targets, loss, scaler = output.targets(training), output.loss, None
    if loss.is_classification:
        targets = output.truth(training).reshape(len(x), -1)
        loss = losses.binary_cross_entropy if output.is_binary else losses.cross_entropy
    elif output.is_regression and not isinstance(loss, losses.UserFunction):
        scaler = Standardizer.fit(targets)
        targets = scaler.transform(targets)
    with seeded(0):
        model = Sequential(mlp(_HIDDEN, math.prod(output.shape)))
        outputs_of(model, x[:1])  # builds the weights
    optimizer = Adam()
    model.compile(optimizer, loss, device=device)

    def loss_on(rows: Rows, x: Array) -> float:
        values = outputs_of(model, x)
        values = scaler.inverse_layer()(values) if scaler else values
        return output.of_raw_values(values.numpy().reshape(-1, *output.shape), rows)

    rows = Rows(x, targets.astype(FLOAT32), output.sample_weight(training), training.chosen)
    steps = min(MOST_STEPS, int(WORK / (BATCH * model.count_params())))
    best = ProbeLosses(output.baseline(training), output.baseline(held))
    with suppress(Diverged):
        for epochs, share in _stages(rows, steps, BATCH):
            optimizer.learning_rate = share * usual_rate(optimizer)
            fit(model, rows, epochs, BATCH, limit)
            if (score := loss_on(held, held_x)) < best.held:
                best = ProbeLosses(loss_on(training, x), score)
    return best


class Retraining:
    """A clone of the run's model, trained again from its first weights. It is compiled once."""

    def __init__(
        self,
        record: RunRecord,
        evaluator: LossEvaluator,
        training: Rows,
        held: Rows,
        limit: TimeLimit | None,
    ) -> None:
        self.model = record.clone(at_start=True)
        self.start = Snapshot(self.model)
        self.evaluator, self.training, self.held, self.limit = evaluator, training, held, limit

    def best_at(self, rate: float, steps: int, batch_size: int) -> ProbeLosses:
        model, evaluator, best = self.model, self.evaluator, ProbeLosses(math.inf, math.inf)
        self.start.restore()
        with suppress(Diverged):
            for epochs, share in _stages(self.training, steps, batch_size):
                model.optimizer.learning_rate = share * rate
                fit(model, self.training, epochs, batch_size, self.limit)
                if (score := evaluator.of_model(model, self.held)) < best.held:
                    best = ProbeLosses(evaluator.of_model(model, self.training), score)
        return best
