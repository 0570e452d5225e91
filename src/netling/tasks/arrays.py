"""Training and predicting on images and other arrays."""

from __future__ import annotations

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netling import datasets
from netling.core import random
from netling.core.dtypes import FLOAT32, FLOAT64, INT32, Array
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.errors import InputError, Interrupted
from netling.nn import losses
from netling.nn.activations import sigmoid, softmax
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Dropout, Flatten, Rescaling
from netling.nn.normalization import Normalization
from netling.optim.optimizers import get as get_optimizer
from netling.optim.schedules import CosineDecay
from netling.tables.reading import ReadOptions
from netling.tasks.predictor import HeldOut, Predictor, Result
from netling.tasks.scoring import score
from netling.tasks.settings import CLASSIFICATION, Settings, check_size
from netling.tasks.target import Target, check_classes, looks_like_classes
from netling.training.callbacks import EarlyStopping
from netling.training.data import as_inputs, as_numbers, class_labels
from netling.training.model import Model
from netling.training.run import Run
from netling.training.sequential import Sequential
from netling.training.splitting import split

_ROWS_SEEN = 200_000  # what the default number of epochs aims at


class ArrayPredictor(Predictor):
    @classmethod
    def around(cls, network: Model) -> ArrayPredictor:
        """For any model. If it was trained by `fit`, its loss tells what it predicts."""
        if "target" in network.metadata:
            return cls(network, Target(**network.metadata["target"]))
        outputs = network.output_shape_for(network.input_shape) if network.input_shape else None
        width, loss = math.prod(outputs or ()), network.objective.loss
        if isinstance(loss, losses.CrossEntropy) or (
            isinstance(loss, losses.BinaryCrossEntropy) and width == 1
        ):
            return cls(network, Target(["y"], list(range(max(width, 2)))))
        return cls(network, Target(_names(width), None))

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        x = as_inputs(_test_part(data)[0], None, None)
        shape = self.network.input_shape
        if shape is not None and math.prod(shape) == x[0].size and 1 in (len(shape), x.ndim - 1):
            x = x.reshape(len(x), *shape)  # images may come flattened, or be expected so
        is_squashed = bool(self._has_chances and self.network(x[:1], training=False).squashed)
        return self.finished(Tensor(self.network.predict(x)), is_squashed).numpy()

    @property
    def _has_chances(self) -> bool:
        loss = self.network.objective.loss
        return isinstance(loss, losses.CrossEntropy | losses.BinaryCrossEntropy)

    def finished(self, outputs: Tensor, is_squashed: bool) -> Tensor:
        """The network's outputs as one flat row each, with probabilities in place of logits."""
        outputs = outputs.reshape(len(outputs), -1)
        if not self._has_chances:
            return outputs
        if not is_squashed:
            is_binary = isinstance(self.network.objective.loss, losses.BinaryCrossEntropy)
            outputs = sigmoid(outputs) if is_binary else softmax(outputs)
        return concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs

    def export_onnx(self, path: str | PathLike[str]) -> None:
        from netling.tasks.exporting import export_arrays

        export_arrays(self, path)

    def judge(
        self, data: Any, options: ReadOptions | None = None
    ) -> tuple[Array, Array, list[str]]:
        x, y = _test_part(data)
        return (
            _truth(self.target, _checked_targets(x, y)),
            self.outputs(x),
            self.note_if_trained_on(x),
        )


def _test_part(data: Any) -> tuple[Any, Any]:
    """The rows that a source sets aside for testing, or else all of them."""
    if isinstance(data, str | PathLike):
        if Path(data).is_file() and not datasets.holds_arrays(data):
            raise InputError(f"This model takes arrays (.npz, .npy or IDX), but {data} is none.")
        data = datasets.load(data)
    if isinstance(data, datasets.Dataset):
        return (data.x, data.y) if data.x_test is None else (data.x_test, data.y_test)
    return data if isinstance(data, tuple) else (data, None)


def _names(count: int) -> list[str]:
    return ["y"] if count == 1 else [f"y{number}" for number in range(count)]


def _checked_targets(x: Any, y: Any) -> Array:
    if y is None:
        raise InputError("The data has no targets. Add an array y, or the IDX file of labels.")
    targets = np.asarray(y)
    if targets.dtype.kind not in "US":
        as_numbers(targets, "y")
    if targets.shape[:1] != np.shape(x)[:1] or not targets.size:
        raise InputError(f"x has shape {np.shape(x)}, y {targets.shape}. Each row needs a target.")
    return (targets.astype(str) if targets.dtype.kind == "S" else targets).reshape(len(y), -1)


def _is_one_hot(y: Array) -> bool:
    is_binary = y.dtype.kind != "U" and bool(np.isin(y, (0, 1)).all())
    return y.shape[1] > 1 and is_binary and class_labels(y) is not None


def _find_target(y: Array, task: str | None) -> Target:
    is_text, is_one_hot = y.dtype.kind == "U", _is_one_hot(y)
    if task is None:
        distinct = np.unique(y) if y.dtype.kind in "iu" and y.shape[1] == 1 else np.zeros(0)
        numbered = (
            0 < 5 * len(distinct) <= len(y)
            and distinct[0] in (0, 1)
            and distinct[-1] <= len(distinct)
        )
        is_labels = is_text or is_one_hot or numbered or (y.shape[1] == 1 and looks_like_classes(y))
    else:
        is_labels = task == CLASSIFICATION
    if not is_labels:
        return Target(_names(y.shape[1]), None)
    if y.shape[1] > 1 and not is_one_hot:
        raise InputError(f"Classes need one label in each row, but y has {y.shape[1]} columns.")
    found = np.arange(y.shape[1]) if is_one_hot else np.unique(y)
    is_whole = found.dtype.kind == "f" and (found == np.floor(found)).all()
    classes = (found.astype(np.int64) if is_whole else found).tolist()
    check_classes("y", classes)
    return Target(["y"], classes)


def _truth(target: Target, y: Array) -> Array:
    if target.classes is None:
        if y.shape[1] != len(target.names):
            raise InputError(f"Expected {len(target.names)} targets a row, but y has {y.shape[1]}.")
        as_numbers(y, "y")
        return y.astype(FLOAT64)
    labels, places = np.unique(y.argmax(1) if y.shape[1] > 1 else y[:, 0], return_inverse=True)
    position = {label: number for number, label in enumerate(target.classes)}
    return np.array([position.get(label, -1) for label in labels.tolist()], INT32)[places]


def train_arrays(data: datasets.Dataset, settings: Settings) -> Result:
    x, y = as_inputs(data.x, None, None), _checked_targets(data.x, data.y)
    target = _find_target(y, settings.task)
    truth, test = _truth(target, y), None
    share = 0.2 if settings.test_share is None else settings.test_share
    if data.x_test is not None and data.y_test is not None:
        test = as_inputs(data.x_test, None, None), _truth(target, _checked_targets(*data[2:]))
        if test[0].shape[1:] != x.shape[1:]:
            raise InputError(f"Test rows have shape {test[0].shape[1:]}, others {x.shape[1:]}.")
    elif share:
        kept, held = split(len(x), share, truth if target.classes else None, settings.seed)
        test, x, truth = (x[held], truth[held]), x[kept], truth[kept]
    target.learn_usual(truth)
    with random.seeded(settings.seed):
        model, run = _fit(x, truth, target, settings)
    model.remember_training_data(data.x)
    result = Result(model, None, run=run, training_rows=len(x))
    if test is not None:
        result.held_out = HeldOut(test[1], model.outputs(test[0]), test[0] if x.ndim > 2 else None)
        result.scores = score(target, *result.held_out[:2])
    return result


def _fit(x: Array, truth: Array, target: Target, settings: Settings) -> tuple[ArrayPredictor, Run]:
    is_images = x.ndim > 2 and x.min() >= 0
    hidden = (256, 128) if settings.hidden is None else settings.hidden
    outputs = len(target.classes or target.names)
    check_size(x[0].size, hidden, outputs)
    # Pixels share one scale, which leaves the background at zero. Columns have one each.
    scaling = Rescaling(1 / (float(x.max()) or 1)) if is_images else Normalization()
    layers: list[Layer] = [Flatten(), scaling]
    dropout = 0.1 if settings.dropout is None else settings.dropout
    for width in hidden:
        layers += [Dense(width, settings.activation or "relu"), Dropout(dropout)]
    layers.append(Dense(outputs))
    trained = network = Sequential(layers)
    if target.classes is None:  # learn standardized targets, and answer in the user's units
        mean, spread = truth.mean(0), np.where(truth.std(0) > 0, truth.std(0), 1)
        truth = ((truth - mean) / spread).astype(FLOAT32)
        network = Sequential([*layers, Rescaling(spread, mean)])
    network.output_shape_for(x.shape[1:])
    batch_size = settings.batch_size or (32 if len(x) < 10_000 else 128)
    epochs = settings.epochs or min(max(_ROWS_SEEN // len(x), 10), 60)
    optimizer = get_optimizer(settings.optimizer or "adamw")
    rate = settings.learning_rate or (0.1 if settings.optimizer == "sgd" else 3e-3)
    optimizer.learning_rate = CosineDecay(rate, epochs * -(-len(x) // batch_size))
    loss, metric = ("cross_entropy", "accuracy") if target.classes else ("mse", "r2")
    network.compile(optimizer, loss, metric, device=settings.device)
    trained.compile(optimizer, loss, metric, device=settings.device)
    # Measurements are noisy and soon learnt by heart, so the best epoch on held-out rows is kept.
    watches = not is_images and len(x) >= 50
    model = ArrayPredictor(network, target)
    try:
        return model, trained.fit(
            x,
            truth,
            epochs=epochs,
            batch_size=batch_size,
            validation_split=0.1 if watches else 0,
            callbacks=[EarlyStopping(patience=epochs)] if watches else [],
            verbose=settings.verbose,
        )
    except KeyboardInterrupt:
        raise Interrupted(model) from None
