"""Resizing images, as one matrix product for each axis."""

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.core.free_memory import require_memory
from netling.core.tensor import Tensor

INTERPOLATIONS = "nearest", "bilinear"


def resize_weights(
    old: int, new: int, interpolation: str = "bilinear", antialias: bool = True
) -> Array:
    """How much each old pixel of a line adds to each new one."""
    require_memory(32 * old * new, f"Resizing {old} pixels to {new}", "Choose a smaller size.")
    centres, pixels = (np.arange(new) + 0.5) * old / new, np.arange(old)[:, None]
    if interpolation == "nearest":
        return np.asarray(pixels == np.floor(centres), FLOAT32)
    reach = max(old / new, 1) if antialias else 1
    weights = np.maximum(1 - np.abs(pixels + 0.5 - centres) / reach, 0)
    return np.asarray(weights / weights.sum(0), FLOAT32)


def resized(x: Tensor, height: int, width: int, interpolation: str, antialias: bool) -> Tensor:
    """Images of shape (rows, height, width, channels), stretched to another size."""
    if x.shape[1:3] == (height, width):
        return x
    across = resize_weights(x.shape[2], width, interpolation, antialias)
    down = resize_weights(x.shape[1], height, interpolation, antialias)
    return resized_by(x, down, across)


def resized_by(x: Tensor, down: Array, across: Array) -> Tensor:
    """The same, by given weights for each axis."""
    planes = x.transpose(0, 3, 1, 2) @ across
    return (planes.transpose(0, 1, 3, 2) @ down).transpose(0, 3, 2, 1)
