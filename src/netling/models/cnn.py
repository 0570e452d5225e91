"""A small CNN that learns from scratch. The images choose its form and epochs, never the clock."""

import math
from typing import Any

from netling.core.dtypes import FLOAT64, Shape
from netling.data.images import channels_last
from netling.images import similarity
from netling.images.augmentation import RandomTranslation
from netling.images.layers import ChannelsLast
from netling.models.task import TrainingTask, UntrainedModel
from netling.nn.convolution import Conv2D
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Flatten, Rescaling
from netling.nn.normalization import BatchNormalization
from netling.nn.pooling import GlobalMaxPool2D, MaxPool2D
from netling.training.sequential import Sequential

_ALIGNED = 0.5  # below this difficulty, where a feature lies says much about the class
_EASY = 0.15  # and below this one, a third of the epochs will do
_MOST_EPOCHS, _FEWEST_STEPS = 40, 300
_LONG = 12  # epochs; in a shorter run, augmentation only slows learning down
_SHIFT = 0.08


def cnn(task: TrainingTask) -> UntrainedModel:
    images, count = channels_last(task.x), len(task.x)
    sample = images[:: -(-count // 1000)]
    mean, spread = sample.mean(dtype=FLOAT64), sample.std(dtype=FLOAT64) or 1
    # A regression target may be a position or an amount, which global max pooling would lose.
    difficulty = similarity.difficulty(images, task.y) if task.classifies else _ALIGNED
    is_aligned = difficulty <= _ALIGNED
    batch_size = _batch_size(count)
    batches = -(-count // batch_size)
    wanted = (500 if difficulty < _EASY else 1500) / math.sqrt(count)
    usual = max(min(round(wanted), _MOST_EPOCHS), -(-_FEWEST_STEPS // batches), 2)
    epochs = task.hyperparameters.epochs or usual
    # No flips and no rotations, since they change the class of letters, arrows and much else.
    augments = epochs >= _LONG and task.classifies
    shifts = [RandomTranslation(_SHIFT, _SHIFT)] if augments else []
    body, features = _body(images.shape[1:], is_aligned)
    head = task.dense_layers(features, (128,) if is_aligned else (), 0.1, batch_normalization=True)
    layers = [ChannelsLast(), *shifts, Rescaling(1 / spread, -mean / spread), *body, *head]

    def train(network: Sequential) -> Any:
        return task.fit_with_cosine_decay(
            layers,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=3e-3 if count < 10_000 else 6e-3,
            warm_up=0.12,
            weight_decay=0.05,
        )

    return UntrainedModel(layers, train)


def _batch_size(count: int) -> int:
    """One that fills the last batch well. A tiny one would upset the normalization."""
    usual = 16 if count < 1000 else 32 if count < 10_000 else 64
    return min(range(usual, usual * 3 // 4 - 1, -1), key=lambda size: -count % size)


def _body(shape: Shape, is_aligned: bool) -> tuple[list[Layer], int]:
    """Convolutions that halve the image down to 8 pixels or fewer, and the features that result.

    Of aligned images, each place keeps its own features, and the edges matter little. Of others,
    a feature counts wherever it is strongest.
    """
    padding = "valid" if is_aligned and min(shape[:2]) >= 20 else "same"
    layers: list[Layer] = []
    filters, size = 16, 5 if padding == "valid" else 3
    while not layers or min(shape[:2]) > 8:
        # Pooling comes first, which leaves a quarter of the values to normalize.
        stage = [Conv2D(filters, size, 1, padding, use_bias=False), MaxPool2D(padding=padding)]
        layers += [*stage, BatchNormalization(), Activation("relu")]
        shape = Sequential(stage).output_shape_for(shape) or ()
        filters, size = min(2 * filters, 128), 3
    last = Conv2D(filters if is_aligned else 128, size, 1, padding, use_bias=False)
    ending = [last, BatchNormalization(), Activation("relu")]
    ending.append(Flatten() if is_aligned else GlobalMaxPool2D())
    return layers + ending, math.prod(Sequential(ending).output_shape_for(shape) or ())
