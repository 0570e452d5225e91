"""Relatives of `Dropout`: layers that disturb their inputs at random, and only in training."""

import math
from typing import Any

from netling.core import random
from netling.core.dtypes import Shape
from netling.core.maths import where
from netling.core.mode import is_training
from netling.core.tensor import Tensor
from netling.errors import InputError, number
from netling.nn.activations import SELU_ALPHA, SELU_SCALE
from netling.nn.layer import Layer
from netling.nn.layers import Dropout


class SpatialDropout2D(Dropout):
    """Drops whole channels of an image, since a pixel's neighbours would stand in for it."""

    rank = 2

    def shape_of_noise(self, x: Tensor) -> Shape:
        if x.ndim != self.rank + 2 or self.noise_shape is not None:
            raise InputError(
                f"{type(self).__name__} needs {self.rank + 2} axes, with channels last, and no "
                f"noise_shape, but got shape {x.shape}. For other shapes, use Dropout."
            )
        return len(x), *[1] * self.rank, x.shape[-1]


class SpatialDropout1D(SpatialDropout2D):
    """Drops the same channels in all steps of a sequence."""

    rank = 1


class GaussianDropout(Dropout):
    """Multiplies by normal noise that has the mean and variance of `Dropout`'s."""

    def disturbed(self, x: Tensor) -> Tensor:
        return x * random.normal(self.shape_of_noise(x), 1, math.sqrt(self.rate / (1 - self.rate)))


class AlphaDropout(Dropout):
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""

    def disturbed(self, x: Tensor) -> Tensor:
        lowest = -SELU_ALPHA * SELU_SCALE
        x = where(random.bernoulli(self.shape_of_noise(x), self.rate), lowest, x)
        return (x - self.rate * lowest) / math.sqrt((1 - self.rate) * (1 + self.rate * lowest**2))


class GaussianNoise(Layer):
    """Adds normal noise with the standard deviation `stddev`."""

    _only_computes = True

    def __init__(self, stddev: float, **options: Any) -> None:
        super().__init__(**options)
        self.stddev = number("GaussianNoise's stddev", stddev)

    def forward(self, x: Tensor) -> Tensor:
        return x + random.normal(x.shape, 0, self.stddev) if is_training() else x
