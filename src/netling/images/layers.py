"""Layers that bring images into the shape that a network expects, and its features out."""

from typing import Any

from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.data.images import channels_last
from netling.errors import InputError, one_of, whole_number
from netling.nn.layer import Layer
from netling.nn.layers import in_turn
from netling.nn.resizing import INTERPOLATIONS, resized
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
    """Stretches images to a height and a width. With `antialias`, it averages where it shrinks."""

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        antialias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.height, self.width = whole_number("height", height), whole_number("width", width)
        self.interpolation = one_of("interpolation", interpolation, INTERPOLATIONS)
        self.antialias = antialias

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        return resized(x, self.height, self.width, self.interpolation, self.antialias)


@serializable
class CenterCrop(Spatial):
    """Keeps the middle of each image, of this height and width."""

    def __init__(self, height: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.height, self.width = whole_number("height", height), whole_number("width", width)

    def forward(self, x: Tensor) -> Tensor:
        top, left = (spare // 2 for spare in self.spare_pixels(x))
        return x[:, top : top + self.height, left : left + self.width]

    def spare_pixels(self, x: Tensor) -> tuple[int, int]:
        """How much higher and wider the images are than what is kept."""
        self.check_axes(x.shape)
        if x.shape[1] < self.height or x.shape[2] < self.width:
            raise InputError(
                f"{type(self).__name__} keeps {self.height} by {self.width} pixels, but got images "
                f"of shape {x.shape[1:]}. Put a Resizing before it."
            )
        return x.shape[1] - self.height, x.shape[2] - self.width


@serializable
class Branches(Layer):
    """Passes its input along each list of layers, and joins the results into one flat row."""

    def __init__(self, paths: list[list[Layer]], **options: Any) -> None:
        super().__init__(**options)
        self.paths = paths

    def forward(self, x: Tensor) -> Tensor:
        return concatenate([in_turn(path, x).reshape(len(x), -1) for path in self.paths], 1)
