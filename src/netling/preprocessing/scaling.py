"""Standardization: shifting and scaling columns to mean 0 and standard deviation 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.nn.layers import Rescaling


@dataclass
class Standardizer:
    """The mean and standard deviation of each column. A constant one has a deviation of 0."""

    means: list[float]
    deviations: list[float]

    @classmethod
    def fit(cls, columns: Array) -> Standardizer:
        means, deviations = [], []
        for values in np.asarray(columns, FLOAT64).reshape(len(columns), -1).T:
            size = np.abs(values).max() or 1.0  # squares of huge or tiny numbers do not fit
            means.append(float((values / size).mean() * size))
            deviations.append(float((values / size).std() * size))
        return cls(means, deviations)

    def transform(self, columns: Array) -> Array:
        """It computes in float64, and rounds to float32 last."""
        centred = np.asarray(columns, FLOAT64).reshape(len(columns), -1) - self.means
        return np.asarray(centred / [each or 1.0 for each in self.deviations], FLOAT32)

    def inverse_layer(self) -> Rescaling:
        """A last layer that gives a network's outputs in the original units."""
        return Rescaling(self.deviations, self.means)
