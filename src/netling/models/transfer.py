"""Transfer learning: a new head on ResNet-18's features, then perhaps its last block too."""

import sys
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.data.images import image_shape, pixel_range
from netling.errors import InputError
from netling.images.layers import ChannelsLast, Resizing
from netling.images.reading import Size
from netling.images.resnet import resnet18
from netling.messages import Message
from netling.models.task import TrainingTask, UntrainedModel
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Rescaling, in_turn
from netling.nn.normalization import BatchNormalization, Normalization
from netling.progress import ProgressBar
from netling.serialization.configuration import serializable
from netling.training.prediction import suitable_batch
from netling.training.sequential import Sequential

_HALFWAY = 9  # ResNet-18's layers up to the end of its second stage, which has 128 channels
_GRID = 4
_GRID_FEATURES = _GRID**2 * 128
_SHARES = 0.5, 0.005, 0.9  # of the head's input that the grid may get
_ENOUGH_TO_BALANCE = 1000
_SHOWN_TOGETHER = 64  # images between two updates of the progress bar


def weights_of(pretrained: str | PathLike[str]) -> Path | None:
    """The folder or file that the option names, or None for the download."""
    name = str(pretrained)
    path = Path(name).expanduser()
    is_known = name.lower().replace("-", "") in ("resnet18", "timm/resnet18.a1_in1k")
    if path.is_file() or (path.is_dir() and (not is_known or any(path.glob("*.safetensors")))):
        return path
    if not is_known:
        problem = "`pretrained` takes resnet18, or a folder with its weights, but got {name!r}."
        raise InputError(Message(problem, name=name))
    return None


def side_for(size: Size, count: int) -> int:
    """ImageNet's 224 pixels; fewer if the images are tiny, or so many that it would take long."""
    wanted = min(4 * np.sqrt(size[0] * size[1]), 224 * (1000 / count) ** 0.25, 224)
    return max(round(wanted / 32), 2) * 32


@serializable
class Branches(Layer):
    """Passes its input along each list of layers, and joins the results into one flat row."""

    def __init__(self, paths: list[list[Layer]], **options: Any) -> None:
        super().__init__(**options)
        self.paths = paths

    def forward(self, x: Tensor) -> Tensor:
        return concatenate([in_turn(path, x).reshape(len(x), -1) for path in self.paths], 1)


class _LastBlock(Layer):
    """From the grid's features and the last block's input, in one flat row, to all features."""

    def __init__(self, last: list[Layer], shape: Shape) -> None:
        super().__init__()
        self.last, self.shape = last, shape

    def forward(self, x: Tensor) -> Tensor:
        maps = x[:, _GRID_FEATURES:].reshape(len(x), *self.shape)
        return concatenate([x[:, :_GRID_FEATURES], in_turn(self.last, maps)], 1)


def transfer_learning(
    task: TrainingTask, pretrained: str | PathLike[str], fine_tune: bool
) -> UntrainedModel:
    x = task.x
    height, width, channels = image_shape(x.shape[1:])
    if channels not in (1, 3) or (white := pixel_range(x)) is None:
        raise InputError(
            Message("`pretrained` needs grey or RGB pixels from 0 to 1 or to 255, ")
            + f"but these have {channels} channels and run from {x.min():g} to {x.max():g}."
        )
    zoom = side_for((height, width), len(x)) / np.sqrt(height * width)
    size = (round(height * zoom), round(width * zoom)) if abs(zoom - 1) > 0.2 else (height, width)
    resnet = resnet18(weights_of(pretrained), include_top=False)
    resnet.trainable = False
    early = [ChannelsLast(), Rescaling(255 / white), Resizing(*size), *resnet.layers[:_HALFWAY]]
    late, last = resnet.layers[_HALFWAY:-2], resnet.layers[-2:]
    # The end of the network knows ImageNet's objects. Its middle knows strokes and textures, and
    # where they are, which is what drawings, scans and other images unlike ImageNet's need.
    grid: list[Layer] = [Resizing(_GRID, _GRID)]
    backbone = [*early, Branches([grid, late + last])]
    scaling = Normalization()
    head = [scaling, *task.dense_layers(_GRID_FEATURES + 512, (), dropout=0)]
    head[-1] = Dense(task.outputs, kernel_initializer="zeros")  # few steps would leave the noise
    validation_outputs: list[Array] = []

    def train_head(features: TrainingTask) -> Any:
        _balance(scaling, features)
        epochs = int(np.clip(10_000 // len(x), 10, 100))
        return features.fit_with_cosine_decay(
            head, epochs=epochs, batch_size=32, learning_rate=2e-3, weight_decay=1.0
        )

    def train(network: Sequential) -> Any:
        if not fine_tune:
            frozen = _on_features(backbone, task)
            run = train_head(frozen)
        else:
            frozen = _on_features([*early, Branches([grid, late])], task)
            trained = [_LastBlock(last, late[-1].output_shape or ()), *head]
            # The user's epochs and rate are for the fine-tuning, which needs a trained head.
            defaults = replace(task.hyperparameters, epochs=None, learning_rate=None)
            quiet = replace(frozen, hyperparameters=defaults, verbose=0)
            train_head(_on_features(trained[:1], quiet))
            for layer in last[0].walk().values():  # a few images would spoil ImageNet's statistics
                layer.trainable = not isinstance(layer, BatchNormalization)
            run = frozen.fit_with_cosine_decay(
                trained, epochs=4, batch_size=16, learning_rate=1e-4, warm_up=0.2
            )
        if frozen.validation is not None:
            validation_outputs.append(run.record.model.predict(frozen.validation[0]))
        return run

    how = "its last block and a new head learn" if fine_tune else "a new head learns"
    note = f"ResNet-18 from ImageNet sees the images at {size[1]} x {size[0]} pixels; {how}."
    return UntrainedModel([*backbone, *head], train, [note], validation_outputs)


def _balance(scaling: Normalization, features: TrainingTask) -> None:
    """Centre the features, and weigh the grid's against the others as suits the task."""
    rows = np.random.default_rng(0).permutation(len(features.x))[:_ENOUGH_TO_BALANCE]
    x, y = features.x[rows], features.y[rows]
    y = y[:, None] == np.unique(y) if features.classifies else y
    parts = np.split(x - x.mean(0), [_GRID_FEATURES], 1)
    totals = [float(part.var(0).sum()) or 1 for part in parts]
    grid, end = (part @ part.T / total for part, total in zip(parts, totals, strict=True))
    share = min(_SHARES, key=lambda each: _left_out_error(each * grid + (1 - each) * end, y))
    variances = np.array(totals) / (1024 * np.array([share, 1 - share]))
    scaling.mean.assign(x.mean(0))
    scaling.variance.assign(np.repeat(variances, [part.shape[1] for part in parts]))


def _left_out_error(products: Array, y: Array) -> float:
    """Ridge regression's error on each row when it is left out, from the rows' dot products."""
    inverse = np.linalg.inv(products + 1 + 0.1 * np.eye(len(y)))  # the 1 gives it a bias
    return float(np.square(inverse @ y / inverse.diagonal()[:, None]).sum())


def _on_features(layers: list[Layer], task: TrainingTask) -> TrainingTask:
    """The same task, on what these frozen layers make of its rows."""
    model = Sequential(layers)
    model.device = task.device
    task = replace(task, x=_predicted(model, task.x, task.verbose))
    if task.validation is not None:
        task.validation = _predicted(model, task.validation[0], task.verbose), task.validation[1]
    return task


def _predicted(model: Sequential, x: Array, verbose: int) -> Array:
    shape, batch = model.output_shape_for(x.shape[1:]), suitable_batch(model, x)
    outputs, step = np.empty((len(x), *(shape or ())), FLOAT32), max(batch, _SHOWN_TOGETHER)
    if verbose:
        print(f"Computing the features of {len(x):,} images, once.", file=sys.stderr)
    with closing(ProgressBar("image", len(x), verbose)) as progress:
        for start in range(0, len(x), step):
            outputs[start : start + step] = model.predict(x[start : start + step], batch_size=batch)
            progress.update(min(start + step, len(x)), "features")
    return outputs
