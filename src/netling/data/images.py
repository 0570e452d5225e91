"""Telling whether arrays hold images, and how those are laid out."""

import math
from typing import Any

import numpy as np

from netling.core.dtypes import Array, Shape
from netling.errors import InputError

_MOST_CHANNELS = 4
_SHORTEST_SIDE = 8
_ROWS_LOOKED_AT = 1000


def is_image_shape(row: Shape) -> bool:
    """Whether a row of this shape can be an image: two sides, and perhaps a few channels."""
    return len(row) in (2, 3) and image_shape(row)[2] <= _MOST_CHANNELS


def are_images(x: Array) -> bool:
    """Whether the rows are images, and not sequences, whose features each have their own scale."""
    if not is_image_shape(x.shape[1:]):
        return False
    sample = channels_last(x[:: -(-len(x) // _ROWS_LOOKED_AT)])
    brightest = sample.max((0, 1, 3))  # of each column of pixels
    shares_scale = 2 * np.median(brightest) >= brightest.max()
    is_grid = x.ndim == 4 or (min(x.shape[1:]) >= _SHORTEST_SIDE and shares_scale)
    return bool(is_grid and sample.min() >= 0)


def has_channels_first(row: Shape) -> bool:
    return len(row) == 3 and row[0] <= _MOST_CHANNELS < row[2]


def image_shape(row: Shape) -> Shape:
    """The height, width and channels of the image that a row of this shape holds."""
    if len(row) == 1 and math.isqrt(row[0]) ** 2 == row[0]:
        return math.isqrt(row[0]), math.isqrt(row[0]), 1
    if len(row) not in (2, 3):
        raise InputError(
            f"Expected images, but each row has shape {row}. Reshape the array to (images, "
            "height, width) or (images, height, width, channels)."
        )
    return (*row[1:], row[0]) if has_channels_first(row) else (*row, 1)[:3]


def pixel_range(x: Array) -> float | None:
    """The value of white in these images, or None if they are no plain pixels."""
    least, most = float(x.min()), float(x.max())
    return None if least < 0 else 1 if most <= 1 else 255 if 100 < most <= 255 else most


def channels_last(x: Any) -> Any:
    """An array or a tensor of images as (images, height, width, channels)."""
    if has_channels_first(x.shape[1:]):
        return x.transpose((0, 2, 3, 1))
    return x.reshape(len(x), *image_shape(x.shape[1:]))
