"""Shifting and scaling columns to the range in which a network learns best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.maths import clip, exp
from netling.core.tensor import Tensor
from netling.nn.layers import Rescaling
from netling.preprocessing.portable import Values

_FEW_ROWS = 64
_CLIP = 3.0
FAR = 1e6  # in spreads from the median; beyond it, the soft clip is as good as flat
_BEND = 2.0  # in spreads; about here, the tails begin to be compressed
_REACH = 3.0  # how far beyond training's values a model extrapolates, in multiples of their range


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

    def inverse_transform(self, columns: Values) -> Values:
        return columns * self.deviations + self.means

    def inverse_layer(self) -> Rescaling:
        """A last layer that gives a network's outputs in the original units."""
        return Rescaling(self.deviations, self.means)


@dataclass
class RobustScaler:
    """Scales one column by its median and interquartile range, which outliers do not move."""

    median: float
    spread: float  # 0 for a constant column
    has_missing: bool  # then the network also gets an indicator of missing values
    limits: tuple[float, float] | None = None  # in spreads; without them, it clips softly

    @classmethod
    def fit(cls, values: Array) -> RobustScaler:
        known = values[np.isfinite(values)].astype(FLOAT64)
        if not len(known):
            return cls(0.0, 0.0, False)
        least, lower, median, upper, most = np.quantile(known, [0, 0.25, 0.5, 0.75, 1])
        spread = upper - lower or most / 2 - least / 2  # the quartiles may coincide
        with np.errstate(over="ignore"):
            ends = np.clip((np.array([least, most]) - median) / (spread or 1), -FAR, FAR)
        low, high = (ends + _REACH * np.ptp(ends) * np.array([-1, 1])).tolist()
        return cls(float(median), float(spread), bool(np.isnan(values).any()), (low, high))

    def transform(self, values: Values) -> Values:
        """It computes in float64, and rounds to float32 last. The median is imputed for NaN."""
        limit = FAR if self.spread else 0
        scaled = _clipped(values, self.median, self.spread or 1, *(self.limits or (-limit, limit)))
        return (compress_tails(scaled) if self.limits else soft_clip(scaled)).astype(FLOAT32)


def scaled_columns(scalers: Sequence[RobustScaler], columns: Sequence[Values]) -> list[Values]:
    """Each by its scaler. A few rows are scaled all at once, since then NumPy's calls cost most."""
    settings = [(each.median, each.spread or 1, *each.limits) for each in scalers if each.limits]
    are_few = all(isinstance(each, np.ndarray) and len(each) <= _FEW_ROWS for each in columns)
    if are_few and 1 < len(settings) == len(columns):
        scaled = _clipped(np.array(columns), *np.array(settings).T[..., None])
        return list(compress_tails(scaled).astype(FLOAT32))
    return [scaler.transform(each) for scaler, each in zip(scalers, columns, strict=True)]


def _clipped(values: Values, median: Any, spread: Any, low: Any, high: Any) -> Values:
    with np.errstate(over="ignore"):
        scaled = (values.astype(FLOAT64) - median) / spread
    return np.where(np.isnan(scaled), 0, np.clip(scaled, low, high))


def compress_tails(x: Values) -> Values:
    """The inverse hyperbolic sine: nearly `x` around 0, and a logarithm far from it."""
    size = np.abs(x) / _BEND
    compressed = _BEND * np.log(size + np.sqrt(1 + size * size))
    return np.where(x < 0, -compressed, compressed)


def stretch_tails(x: Tensor) -> Tensor:
    """It undoes `compress_tails`."""
    x = clip(x / _BEND, -20, 20)  # beyond all that a scaler gives, and short of an overflow
    return _BEND / 2 * (exp(x) - exp(-x))


def soft_clip(x: Values) -> Values:
    """Nearly `x` around 0, and never beyond ±3, so that an outlier cannot swamp the network."""
    return x / np.sqrt(1 + (x / _CLIP) ** 2)
