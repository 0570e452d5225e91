"""How a table is learnt: by the default recipe, or by a plain network of the user's choice."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import minimum
from netling.core.random import numpy_generator, seeded
from netling.core.tensor import Tensor
from netling.errors import Interrupted, whole_number
from netling.models.tabular_layers import Categories, Ensemble
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Dropout, Input
from netling.optim import optimizers
from netling.optim.optimizer import Schedule
from netling.tables.bagging import PADDING, AverageAroundBest, Bagging, assign_folds
from netling.tables.encoding import Encoder, Features
from netling.training.callbacks import EarlyStopping
from netling.training.sequential import Sequential

_LEARNING_RATE = 0.07  # high, as the layers scale their weights down when they use them
_WEIGHT_DECAY = 0.015
_WARM_UP = 0.1  # the share of all steps over which the learning rate rises
_MOST_EPOCHS = 100
_FEWEST_STEPS = 300
_MOST_CURVED = 64  # columns; curves for all of a wide table would use up the budget
_SAMPLE = 50_000  # rows that are enough to place the ramps of the curves


class Fitted(NamedTuple):
    """Predict with `encoder.decode(network.predict(encoder.encode(features)))`."""

    encoder: Encoder
    network: Sequential


class _Size(NamedTuple):
    """The recipe for tables of up to `rows` rows."""

    rows: float
    members: int
    folds: int
    hidden: tuple[int, ...]
    batch_size: int


_SIZES = (
    _Size(200, 8, 8, (64, 64), 16),
    _Size(2_000, 8, 8, (64, 64), 64),
    _Size(6_000, 8, 8, (64, 64), 128),
    _Size(50_000, 8, 16, (64, 64, 64), 128),
    _Size(200_000, 4, 32, (128, 128, 128), 256),
    _Size(math.inf, 2, 64, (128, 128, 128), 512),
)


def _budget(rows: int) -> float:
    """The multiply-adds that all forward passes may take. A clock would not be repeatable."""
    return float(np.interp(rows, [5_000, 16_000, 100_000, 1_000_000], [15e9, 110e9, 200e9, 500e9]))


def fit_recipe(
    features: Features,
    targets: Array,
    classes: int | None,
    *,
    groups: Array | None = None,
    seed: int,
    epochs: int | None = None,
    device: str = "cpu",
    verbose: int = 0,
) -> Fitted:
    """Train an ensemble whose size and epochs suit the table.

    `targets` are labels below `classes`, or if that is None, quantities of shape (rows, k). Rows
    that share a number in `groups` are never split between training and validation.
    """
    encoder = Encoder.fit(features, targets, classes)
    rows, classifies = len(targets), classes is not None
    size = next(size for size in _SIZES if rows <= size.rows)
    with seeded(seed):
        x = encoder.encode(features)
        network, ensemble = _ensemble_for(encoder, x, targets, size)
        folds = assign_folds(targets, classifies, groups, size.folds)
        y = np.column_stack([encoder.encode_targets(targets), folds]).astype(FLOAT32)
        x, y = _in_whole_batches(x, y, size.batch_size)
        bagging = Bagging(ensemble, y[:, -1])
    batches = len(x) // size.batch_size
    if epochs is None:
        affordable = int(_budget(rows) / (len(x) * ensemble.work(x.shape[1])))
        epochs = min(max(affordable, math.ceil(_FEWEST_STEPS / batches)), _MOST_EPOCHS)
    schedule = _rise_and_fall(whole_number("epochs", epochs) * batches)
    network.device = bagging.device = device
    bagging.compile(optimizers.AdamW(schedule, _WEIGHT_DECAY, beta_2=0.95))
    with _keeping(encoder, network):
        network.history = bagging.fit(
            x,
            y,
            epochs=epochs,
            batch_size=size.batch_size,
            callbacks=[AverageAroundBest(epochs)],
            verbose=verbose,
        )
    return Fitted(encoder, network)


def fit_plain(
    features: Features,
    targets: Array,
    classes: int | None,
    *,
    hidden: Sequence[int] = (128, 64),
    activation: str = "relu",
    dropout: float = 0.0,
    optimizer: str = "adam",
    learning_rate: float | None = None,
    batch_size: int = 32,
    epochs: int = 100,
    groups: Array | None = None,
    seed: int,
    device: str = "cpu",
    verbose: int = 0,
) -> Fitted:
    """Train one network of Dense layers, and keep the epoch that does best on a fifth of the rows.

    Without a `learning_rate`, the optimizer's own default is used.
    """
    encoder = Encoder.fit(features, targets, classes)
    x, y = encoder.encode(features), encoder.encode_targets(targets)
    layers: list[Layer] = [Input(x.shape[1])]
    if encoder.cardinalities:
        layers.append(Categories(encoder.cardinalities))
    for units in hidden:
        layers.append(Dense(units, activation))
        if dropout:
            layers.append(Dropout(dropout))
    with seeded(seed):
        network = Sequential([*layers, Dense(encoder.outputs)])
        held = assign_folds(targets, classes is not None, groups, 5) == 0
    network.device = device
    learner = optimizers.get(optimizer)
    if learning_rate is not None:
        learner.learning_rate = learning_rate
    if classes is None:
        network.compile(learner, "mse")
    else:
        network.compile(learner, "cross_entropy", ["accuracy"])
    with _keeping(encoder, network):
        network.fit(
            x[~held],
            y[~held],
            epochs=whole_number("epochs", epochs),
            batch_size=batch_size,
            validation_data=(x[held], y[held]) if held.any() else None,
            callbacks=[EarlyStopping(patience=epochs)],
            verbose=verbose,
        )
    return Fitted(encoder, network)


@contextmanager
def _keeping(encoder: Encoder, network: Sequential) -> Iterator[None]:
    """Let Ctrl-C carry out what has been learnt. The run does not keep the encoded rows alive."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(Fitted(encoder, network)) from None
    if network.history is not None and network.history.record is not None:
        network.history.record.let_go()


def _ensemble_for(
    encoder: Encoder, x: Array, targets: Array, size: _Size
) -> tuple[Sequential, Ensemble]:
    rows = slice(None) if len(x) <= _SAMPLE else numpy_generator().integers(len(x), size=_SAMPLE)
    sample = x[rows]
    # Through two values, every curve is a straight line.
    curved = [index for index in range(encoder.numbers) if len(np.unique(sample[:, index])) > 2]
    classifies = encoder.classes is not None
    if len(curved) > _MOST_CURVED:
        y = encoder.encode_targets(targets[rows])
        y = y[:, None] == np.arange(encoder.outputs) if classifies else y
        ranks = np.argsort(-_correlations(sample[:, curved], y), kind="stable")
        curved = sorted(curved[rank] for rank in ranks[:_MOST_CURVED])
    ensemble = Ensemble(
        size.members, size.hidden, encoder.outputs, classifies, curved, encoder.cardinalities
    )
    network = Sequential([Input(x.shape[1]), ensemble])
    if ensemble.curves is not None:
        ensemble.curves.adapt(sample)
    return network, ensemble


def _correlations(x: Array, y: Array) -> Array:
    """For each column of `x`, a measure of how closely it follows any column of `y`."""
    return np.asarray(np.square((x - x.mean(0)).T @ y).sum(1) / x.var(0))


def _in_whole_batches(x: Array, y: Array, batch_size: int) -> tuple[Array, Array]:
    """Add rows that count for nothing, since a short last batch would be compiled separately."""
    padding = (0, -len(x) % batch_size), (0, 0)
    return np.pad(x, padding), np.pad(y, padding, constant_values=PADDING)


def _rise_and_fall(steps: int) -> Schedule:
    def rate(step: Tensor) -> Tensor:
        rising, falling = (step + 1) / (_WARM_UP * steps), (1 - step / steps) / (1 - _WARM_UP)
        return _LEARNING_RATE * minimum(rising, falling)

    return rate
