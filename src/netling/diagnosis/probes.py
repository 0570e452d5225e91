"""Small experiments that settle a doubt. Their size is counted in work, so they repeat exactly."""

import math
import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.random import seeded
from netling.core.tensor import Tensor
from netling.data.arrays import Rows
from netling.diagnosis.judging import Judge, logits, outputs_of
from netling.diagnosis.twins import twin
from netling.errors import Diverged
from netling.nn import losses
from netling.nn.layers import Dense
from netling.optim.optimizer import Optimizer
from netling.optim.optimizers import SGD, Adagrad, Adam
from netling.training.model import Model
from netling.training.record import RunRecord
from netling.training.sequential import Sequential
from netling.training.snapshot import Snapshot

WORK = 3e9  # forward multiply-adds that one experiment may take
MOST_STEPS = 4000
BATCH = 32
_WIDTH = 64
_REFERENCES_KEPT = 4


class Outcome(NamedTuple):
    """Losses on the rows that an experiment trained on, and on those that it did not."""

    training: float
    held: float


def usual_rate(optimizer: Optimizer) -> float:
    """A learning rate at which this kind of optimizer trains most small networks well."""
    if isinstance(optimizer, SGD):
        return 0.02 if optimizer.momentum > 0.5 else 0.1
    return 0.05 if isinstance(optimizer, Adagrad) else 0.005


def _train(model: Model, rows: Rows, epochs: int, batch_size: int) -> None:
    options = {"epochs": epochs, "batch_size": batch_size, "sample_weight": rows.weights}
    model.fit(rows.x, rows.y, **options, verbose=0)  # type: ignore[arg-type]


def _stages(rows: int, steps: int, batch_size: int) -> list[tuple[int, float]]:
    """Ever longer runs of epochs, each with its share of the rate. The last one settles down."""
    epochs = max(round(steps / math.ceil(rows / batch_size)), 2)
    ends = sorted({math.ceil(0.75 * epochs / 2**n) for n in range(8)} - {epochs} | {0, 1})
    return [*((int(count), 1.0) for count in np.diff(ends)), (epochs - ends[-1], 0.1)]


_references: dict[tuple[object, ...], Outcome] = {}


def reference(judge: Judge, training: Rows, held: Rows, device: str) -> Outcome:
    """What a plain network of two hidden layers reaches on scaled data, at its best epoch."""
    arrays = [each for each in (*training[:3], *held[:3]) if each is not None]
    key = judge.loss, judge.shape, *(zlib.crc32(each.data) for each in arrays)
    outcome = _references.get(key)  # a model that trains in short fits asks again and again
    if outcome is None:
        if len(_references) >= _REFERENCES_KEPT:
            _references.clear()
        outcome = _references[key] = _train_reference(judge, training, held, device)
    return outcome


def _train_reference(judge: Judge, training: Rows, held: Rows, device: str) -> Outcome:
    def flat(array: Array) -> Array:
        return array.reshape(len(array), -1).astype(FLOAT64)

    def scale(values: Array, pooled: bool) -> tuple[Array, Array]:
        spread = np.asarray(values.std(None if pooled else 0))
        return values.mean(0), np.where(spread > 0, spread, 1)

    centre, spread = scale(flat(training.x), pooled=training.x.ndim > 2 or training.x[0].size > 200)
    inputs = [((flat(each.x) - centre) / spread).clip(-6, 6) for each in (training, held)]
    targets, loss, middle, size = training.y, judge.loss, np.zeros(()), np.ones(())
    if judge.classifies:
        targets = flat(judge.truth(training))
        loss = losses.binary_cross_entropy if judge.is_binary else losses.cross_entropy
    elif not isinstance(loss, losses.UserFunction) and judge.measures:
        middle, size = scale(flat(targets), pooled=False)
        targets = (flat(targets) - middle) / size
    outputs = math.prod(judge.shape)
    with seeded(0):
        model = Sequential([Dense(_WIDTH, "relu"), Dense(_WIDTH, "relu"), Dense(outputs)])
        model.output_shape_for(inputs[0].shape[1:])
    optimizer = Adam()
    model.compile(optimizer, loss, device=device)

    def answers(x: Array) -> Tensor:
        values = (logits(outputs_of(model, x)) * size + middle).reshape(-1, *judge.shape)
        return judge.squashed(values) if judge.classifies else as_tensor(values.astype(FLOAT32))

    rows = training._replace(x=inputs[0].astype(FLOAT32), y=targets.astype(FLOAT32))
    steps = min(MOST_STEPS, int(WORK / (BATCH * model.count_params())))
    best = Outcome(judge.baseline(training), judge.baseline(held))
    with suppress(Diverged):
        for epochs, share in _stages(len(rows.x), steps, BATCH):
            optimizer.learning_rate = share * usual_rate(optimizer)
            _train(model, rows, epochs, BATCH)
            if (score := judge(answers(inputs[1]), held)) < best.held:
                best = Outcome(judge(answers(inputs[0]), training), score)
    return best


class Retraining:
    """The run's own model, trained again from its first weights. It is compiled only once."""

    def __init__(self, record: RunRecord, judge: Judge, training: Rows, held: Rows) -> None:
        self.model = twin(record, at_start=True)
        self.start = Snapshot(self.model)
        self.judge, self.training, self.held = judge, training, held

    def best_at(self, rate: float, steps: int, batch_size: int) -> Outcome:
        model, judge, best = self.model, self.judge, Outcome(math.inf, math.inf)
        assert model.optimizer is not None
        self.start.restore()
        with suppress(Diverged):
            for epochs, share in _stages(len(self.training.x), steps, batch_size):
                model.optimizer.learning_rate = share * rate
                _train(model, self.training, epochs, batch_size)
                if (score := judge.of_model(model, self.held)) < best.held:
                    best = Outcome(judge.of_model(model, self.training), score)
        return best

    def curves(self, epochs: int, batch_size: int) -> dict[str, list[float]]:
        """The history of the run as it was, but with rows held out. Call it first."""
        x, y, weights, _ = self.training
        return self.model.fit(
            x,
            y,
            epochs=epochs,
            batch_size=batch_size,
            sample_weight=weights,
            validation_data=self.held[:3],
            verbose=0,
        ).history
