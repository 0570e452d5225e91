"""Cutting a series into windows, and what a network sees of one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.core.creation import tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import clip, isfinite, where
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.data.series.series import Series
from netling.data.series.steps import DAY, WEEK, YEAR

if TYPE_CHECKING:
    from netling.backends.onnx import Value

KINDS = "change", "growth", "level"
MOST_STEPS = 2000  # in a window or a horizon, over all targets
MOST_INPUTS = 64
_MOST_INPUT_VALUES = 256  # in a window, from all columns besides the targets
_MOST_VALUES, _MOST_WINDOWS = 20_000_000, 50_000
_HARMONICS = {YEAR: 6, WEEK: 6, DAY: 8}


def past(series: Series, origins: Array, window: int) -> Array:
    """The steps up to each row of `origins`, as (origins, window, columns).

    A missing step repeats the one before it. Interpolating would let the future in.
    """
    wanted = series.places[origins, None] + np.arange(1 - window, 1)
    return series.values[np.searchsorted(series.places, wanted, "right") - 1]


def future(series: Series, origins: Array, horizon: int) -> tuple[Array, Array]:
    """For each step after each origin, the first row from there on, and whether it is that step."""
    wanted = series.places[origins, None] + np.arange(1, horizon + 1)
    rows = np.minimum(np.searchsorted(series.places, wanted), len(series.places) - 1)
    return rows, series.places[rows] == wanted


def sample(origins: Array, series: Series, window: int, horizon: int) -> Array:
    """As many of the origins as fit in memory. Neighbouring windows are nearly alike anyway."""
    most = min(_MOST_VALUES // (window * series.values.shape[1] + 20 * horizon), _MOST_WINDOWS)
    if len(origins) <= most:
        return origins
    return np.sort(np.random.default_rng(0).choice(origins, most, replace=False))


def seasons_of(series: Series) -> list[float]:
    """The periods, in seconds, of the waves that spell out the time of year, week and day."""
    step, span = series.step.seconds, np.ptp(series.times)
    return [
        cycle / harmonic
        for cycle, most in _HARMONICS.items()
        for harmonic in range(1, most + 1)
        if step and span >= 1.9 * cycle and cycle / harmonic >= 1.99 * step
    ]


@dataclass
class View:
    """How a window is scaled for the network, and how its answer is scaled back.

    "level" suits a series that returns to its mean. "change" counts from the last value, so that
    a trend can leave all values of training behind. "growth" also divides by the window's size.
    It is written in tensor operations, which export to ONNX as they stand.
    """

    kind: str
    window: int
    horizon: int
    means: list[float]  # of the targets; for "growth", the size that a window of zeros has
    spreads: list[float]
    stop_at_zero: list[bool] = field(default_factory=list)  # for each target, as counts do
    input_means: list[float] = field(default_factory=list)
    input_factors: list[float] = field(default_factory=list)
    seasons: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, kind: str, windows: Array, targets: int, horizon: int) -> View:
        """The view that gives these windows of training a spread of 1."""
        own, others = windows[..., :targets], np.ma.masked_invalid(windows[:, -1, targets:])
        means = own.mean((0, 1))
        if kind == "growth":
            means = np.where(own.any((0, 1)), np.abs(own).mean((0, 1)) / 100, 1)
        view = cls(kind, windows.shape[1], horizon, means.tolist(), [1.0] * targets)
        scaled = view.scaled(windows, own).reshape(own.shape)
        spreads = np.sqrt(np.square(scaled).mean((0, 1)))
        if windows.shape[1] == 1 and kind != "level":  # there is no change within one step
            spreads = own.std((0, 1)) if kind == "change" else np.ones(targets)
        lows = np.array([half.min((0, 1)) for half in np.array_split(own, 2)])
        return replace(
            view,
            stop_at_zero=((lows >= 0) & (lows <= own.mean((0, 1)) / 10)).all(0).tolist(),
            spreads=np.where(spreads > 0, spreads, 1).tolist(),
            input_means=others.mean(0).filled(0).tolist(),
            input_factors=(1 / others.std(0)).filled(0).tolist(),
        )

    def takes(self, targets: int, inputs: int) -> bool:
        """Whether it is whole and made for so many columns, which one from a file may not be."""
        numbers = [*self.means, *self.input_means, *self.input_factors]
        return (
            self.kind in KINDS
            and all(0 < each * targets <= MOST_STEPS for each in (self.window, self.horizon))
            and len(self.means) == len(self.spreads) == len(self.stop_at_zero) == targets
            and len(self.input_means) == len(self.input_factors) == inputs <= MOST_INPUTS
            and all(map(math.isfinite, numbers))
            and all(0 < each < math.inf for each in self.spreads + self.seasons)
        )

    def frame(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """What is subtracted from the targets of each window, and what they are divided by."""
        own = windows[:, :, : len(self.means)]
        means, spreads = (tensor(each, windows.dtype) for each in (self.means, self.spreads))
        size = abs(own).mean(1, keepdims=True) + means if self.kind == "growth" else 1
        return means if self.kind == "level" else own[:, -1:], size * spreads

    def waves(self, times: Array | Value) -> Any:
        """A cosine and a sine for each season, of times in a column. Seconds need float64."""
        turns = times / np.repeat(self.seasons, 2) + np.tile([0, 0.25], len(self.seasons))
        return np.cos((2 * np.pi * (turns - np.floor(turns))).astype(FLOAT32))

    def features(self, windows: Tensor, *waves: Tensor) -> Tensor:
        """One flat row for each window."""
        anchor, scale = self.frame(windows)
        parts = [(windows[:, :, : len(self.means)] - anchor) / scale]
        if count := len(self.input_means):
            recent = windows[:, -(_MOST_INPUT_VALUES // count) :, -count:]
            scaled = (recent - self.input_means) * self.input_factors
            parts.append(clip(where(isfinite(scaled), scaled, 0), -5, 5))
        flat = [part.reshape(len(windows), -1).astype(FLOAT32) for part in parts]
        return concatenate([*flat, *waves], 1)

    def rows(self, windows: Array, times: Array) -> Array:
        """`features`, for arrays of windows and of the times of their last steps."""
        return self.features(Tensor(windows), Tensor(self.waves(times[:, None]))).numpy()

    def scaled(self, windows: Array, truth: Array) -> Array:
        """The steps after each window as the network learns them, in one flat row."""
        anchor, scale = self.frame(Tensor(windows))
        return ((Tensor(truth) - anchor) / scale).numpy().reshape(len(truth), -1)

    def forecasts(self, windows: Tensor, answers: Tensor) -> Tensor:
        """The network's answers in the user's units, as (windows, horizon, targets)."""
        anchor, scale = self.frame(windows)
        steps = anchor + scale * answers.reshape(len(windows), self.horizon, -1)
        least = windows[:, :, : len(self.means)].min(1, keepdims=True)
        return where(tensor(self.stop_at_zero) & (least >= 0) & (steps < 0), 0, steps)
