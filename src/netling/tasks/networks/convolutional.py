"""A small CNN that learns from scratch, sized by the images and by how hard they are."""

import math

import numpy as np

from netling.core.dtypes import FLOAT64, Shape
from netling.images.augmentation import RandomTranslation
from netling.images.layers import ChannelsLast, channels_last
from netling.nn.convolution import Conv2D
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Flatten, Rescaling
from netling.nn.normalization import BatchNormalization
from netling.nn.pooling import MaxPool2D
from netling.tasks.networks.lesson import Lesson, Recipe
from netling.training.run import Run
from netling.training.sequential import Sequential

_BUDGET = 450e9  # multiply-adds of all forward passes. A clock would not be repeatable.
_MOST_EPOCHS = 40


def recipe(lesson: Lesson) -> Recipe:
    pictures = channels_last(lesson.x)
    sample = pictures[:: -(-len(pictures) // 1000)]
    mean, spread = sample.mean(dtype=FLOAT64), sample.std(dtype=FLOAT64) or 1
    body, features, work = _body(pictures.shape[1:])
    epochs = lesson.settings.epochs or int(np.clip(_BUDGET // (work * len(pictures)), 2, 40))
    layers: list[Layer] = [ChannelsLast(), *[RandomTranslation(0.1, 0.1)] * (epochs >= 12)]
    layers += [Rescaling(1 / spread, -mean / spread), *body, *lesson.head(features, (128,), 0.1)]

    def train() -> Run:
        batch_size = 32 if len(pictures) < 10_000 else 64
        return lesson.teach(
            Sequential(layers), epochs=epochs, batch_size=batch_size, rate=3e-3, warm_up=0.12
        )

    return Recipe(layers, train)


def _body(shape: Shape) -> tuple[list[Layer], int, int]:
    height, width, channels = shape
    layers: list[Layer] = []
    work = 0
    while not layers or min(height, width) >= 8:
        filters = min(32 if len(layers) == 4 else 2 * channels if layers else 16, 128)
        work += height * width * 9 * channels * filters
        layers += [Conv2D(filters, 3, padding="same", use_bias=False), MaxPool2D(padding="same")]
        layers += [BatchNormalization(), Activation("relu")]
        height, width, channels = math.ceil(height / 2), math.ceil(width / 2), filters
    return [*layers, Flatten()], height * width * channels, work
