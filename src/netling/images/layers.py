"""Layers that bring images into the shape that a network expects."""

from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.core.shapes import transpose
from netling.core.tensor import Tensor
from netling.data.images import channels_last
from netling.errors import whole_number
from netling.nn.layer import Layer
from netling.nn.windows import Spatial
from netling.serialization.configuration import serializable


@serializable
class ChannelsLast(Layer):
    """Takes grey images without a channel axis, flat square ones, and those with channels first."""

    def forward(self, x: Tensor) -> Tensor:
        arranged: Tensor = channels_last(x)
        return arranged


@serializable
class Resizing(Spatial):
    """Stretches images to a height and a width: bilinear, and averaging where it shrinks."""

    def __init__(self, height: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.height, self.width = whole_number("height", height), whole_number("width", width)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        if x.shape[1:3] == (self.height, self.width):
            return x
        planes = transpose(x, (0, 3, 1, 2)) @ resize_weights(x.shape[2], self.width)
        planes = transpose(planes, (0, 1, 3, 2)) @ resize_weights(x.shape[1], self.height)
        return transpose(planes, (0, 3, 2, 1))


def resize_weights(old: int, new: int) -> Array:
    """How much each old pixel of a line adds to each new one."""
    distances = np.arange(old)[:, None] + 0.5 - (np.arange(new) + 0.5) * old / new
    weights = np.maximum(1 - np.abs(distances) / max(old / new, 1), 0)
    return np.asarray(weights / weights.sum(0), FLOAT32)
