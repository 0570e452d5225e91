"""Layers that bring images into the shape that a network expects."""

import math
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.shapes import transpose
from netling.core.tensor import Tensor
from netling.errors import InputError, whole_number
from netling.nn.layer import Layer
from netling.nn.windows import Spatial
from netling.training.configuration import built_in


def has_channels_first(row: Shape) -> bool:
    return len(row) == 3 and row[0] <= 4 < row[2]


def picture_shape(row: Shape) -> Shape:
    """The height, width and channels of the picture that a row of this shape holds."""
    if len(row) == 1 and math.isqrt(row[0]) ** 2 == row[0]:
        return math.isqrt(row[0]), math.isqrt(row[0]), 1
    if len(row) not in (2, 3):
        raise InputError(
            f"Expected images, but each row has shape {row}. Reshape the array to (images, "
            "height, width) or (images, height, width, channels)."
        )
    return (*row[1:], row[0]) if has_channels_first(row) else (*row, 1)[:3]


def pixel_range(x: Array) -> float | None:
    """The value of white in these pictures, or None if they are no plain pixels."""
    least, most = float(x.min()), float(x.max())
    return None if least < 0 else 1 if most <= 1 else 255 if 100 < most <= 255 else most


def channels_last(x: Any) -> Any:
    """An array or a tensor of images as (images, height, width, channels)."""
    if has_channels_first(x.shape[1:]):
        return x.transpose((0, 2, 3, 1))
    return x.reshape(len(x), *picture_shape(x.shape[1:]))


@built_in
class ChannelsLast(Layer):
    """Takes grey images without a channel axis, flat square ones, and those with channels first."""

    def forward(self, x: Tensor) -> Tensor:
        arranged: Tensor = channels_last(x)
        return arranged


@built_in
class Resizing(Spatial):
    """Stretches images to a height and a width: bilinear, and averaging where it shrinks."""

    def __init__(self, height: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.height, self.width = whole_number("height", height), whole_number("width", width)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        if x.shape[1:3] == (self.height, self.width):
            return x
        planes = transpose(x, (0, 3, 1, 2)) @ blend(x.shape[2], self.width)
        planes = transpose(planes, (0, 1, 3, 2)) @ blend(x.shape[1], self.height)
        return transpose(planes, (0, 3, 2, 1))


def blend(old: int, new: int) -> Array:
    """How much each old pixel of a line adds to each new one."""
    distances = np.arange(old)[:, None] + 0.5 - (np.arange(new) + 0.5) * old / new
    weights = np.maximum(1 - np.abs(distances) / max(old / new, 1), 0)
    return np.asarray(weights / weights.sum(0), FLOAT32)
