"""Data augmentation: layers that change each image at random, and only in training."""

import math
from typing import Any

from netling.core import random
from netling.core.creation import arange
from netling.core.dtypes import INT32
from netling.core.indexing import gather
from netling.core.maths import clip, cos, floor, sin, where
from netling.core.mode import is_training
from netling.core.tensor import Tensor
from netling.errors import number, one_of
from netling.nn.windows import Spatial
from netling.serialization.configuration import serializable


class _Warp(Spatial):
    """Each pixel takes its colour from another position, or from the nearest edge pixel."""

    def sources(self, rows: Tensor, columns: Tensor, images: int) -> tuple[Tensor, Tensor]:
        """The row and the column that each pixel of each image is read from."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        if not is_training():
            return x
        images, height, width, channels = x.shape
        rows, columns = self.sources(arange(height)[:, None], arange(width), images)
        pixels, firsts = x.reshape(-1, channels), arange(images)[:, None, None] * height

        def at(row: Tensor, column: Tensor) -> Tensor:
            row, column = clip(row.astype(INT32), 0, height - 1), column.astype(INT32)
            return gather(pixels, (firsts + row) * width + clip(column, 0, width - 1))

        if rows.dtype == columns.dtype == INT32:
            return at(rows, columns)
        top, left = floor(rows), floor(columns)  # bilinear interpolation of four pixels
        down, right = (rows - top)[..., None], (columns - left)[..., None]
        upper, lower = (at(r, left) * (1 - right) + at(r, left + 1) * right for r in (top, top + 1))
        return upper * (1 - down) + lower * down


def _random_offsets(images: int, most: float) -> Tensor:
    return random.uniform((images, 1, 1), -most, most)


def _centred(positions: Tensor) -> tuple[Tensor, float]:
    middle = (len(positions) - 1) / 2
    return positions - middle, middle


@serializable
class RandomTranslation(_Warp):
    """Shifts by whole pixels, by up to these shares of the height and the width."""

    def __init__(self, height_factor: float, width_factor: float, **options: Any) -> None:
        super().__init__(**options)
        self.height_factor = number("height_factor", height_factor, below=1)
        self.width_factor = number("width_factor", width_factor, below=1)

    def sources(self, rows: Tensor, columns: Tensor, images: int) -> tuple[Tensor, Tensor]:
        def shifted(positions: Tensor, factor: float) -> Tensor:
            shift = floor(_random_offsets(images, factor * len(positions)) + 0.5)
            return positions + shift.astype(INT32)

        return shifted(rows, self.height_factor), shifted(columns, self.width_factor)


@serializable
class RandomFlip(_Warp):
    """Mirrors half of the images. It harms where that changes the class, as of text or arrows."""

    def __init__(self, mode: str = "horizontal", **options: Any) -> None:
        super().__init__(**options)
        modes = "horizontal", "vertical", "horizontal_and_vertical"
        self.mode = one_of("mode", mode, modes)

    def sources(self, rows: Tensor, columns: Tensor, images: int) -> tuple[Tensor, Tensor]:
        def flipped(positions: Tensor, direction: str) -> Tensor:
            is_flipped = random.bernoulli((images, 1, 1), 0.5 * (direction in self.mode))
            return where(is_flipped, len(positions) - 1 - positions, positions)

        return flipped(rows, "vertical"), flipped(columns, "horizontal")


@serializable
class RandomRotation(_Warp):
    """Rotates in either direction, by up to the share `factor` of a full turn."""

    def __init__(self, factor: float, **options: Any) -> None:
        super().__init__(**options)
        self.factor = number("factor", factor)

    def sources(self, rows: Tensor, columns: Tensor, images: int) -> tuple[Tensor, Tensor]:
        angle = _random_offsets(images, 2 * math.pi * self.factor)
        (y, row), (x, column) = _centred(rows), _centred(columns)
        return row + cos(angle) * y - sin(angle) * x, column + sin(angle) * y + cos(angle) * x


@serializable
class RandomZoom(_Warp):
    """Zooms in or out, by up to the share `factor`."""

    def __init__(self, factor: float, **options: Any) -> None:
        super().__init__(**options)
        self.factor = number("factor", factor, below=1)

    def sources(self, rows: Tensor, columns: Tensor, images: int) -> tuple[Tensor, Tensor]:
        scale = 1 + _random_offsets(images, self.factor)
        (y, row), (x, column) = _centred(rows), _centred(columns)
        return row + scale * y, column + scale * x
