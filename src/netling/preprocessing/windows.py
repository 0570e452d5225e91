"""Cutting a series into windows, and scaling them for a network."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from netling.core.creation import tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import clip, isfinite, where
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.data.series.frequency import DAY, WEEK, YEAR, Frequency
from netling.data.series.series import SeriesColumns, TimeSeries
from netling.errors import InputError
from netling.hashing import checksum
from netling.messages import Message
from netling.preprocessing.portable import Values

KINDS = "change", "growth", "level"
MOST_STEPS = 2000  # in a window or a horizon, over all targets
MOST_INPUTS = 64
_MOST_INPUT_VALUES = 256  # in a window, from all columns besides the targets
_MOST_VALUES, _MOST_WINDOWS = 20_000_000, 50_000
_FEWEST_WINDOWS = 10
_HARMONICS = {YEAR: 6, WEEK: 6, DAY: 8}


def past(series: TimeSeries, origins: Array, window: int) -> Array:
    """The steps up to each row of `origins`, as (origins, window, columns).

    A missing step repeats the one before it. Interpolating would let the future in.
    """
    wanted = series.positions[origins, None] + np.arange(1 - window, 1)
    return series.values[np.searchsorted(series.positions, wanted, "right") - 1]


def future(series: TimeSeries, origins: Array, horizon: int) -> tuple[Array, Array]:
    """For each step after each origin, the first row from there on, and whether it is that step."""
    wanted = series.positions[origins, None] + np.arange(1, horizon + 1)
    rows = np.minimum(np.searchsorted(series.positions, wanted), len(series.positions) - 1)
    return rows, series.positions[rows] == wanted


def sample(origins: Array, series: TimeSeries, window: int, horizon: int) -> Array:
    """As many of the origins as fit in memory. Neighbouring windows are nearly alike anyway."""
    most = min(_MOST_VALUES // (window * series.values.shape[1] + 20 * horizon), _MOST_WINDOWS)
    if len(origins) <= most:
        return origins
    return np.sort(np.random.default_rng(0).choice(origins, most, replace=False))


class Windows(NamedTuple):
    """Windows in the order of time, the time of each one's last step, and what came next."""

    past: Array
    times: Array
    truth: Array

    def take(self, rows: Array) -> Windows:
        return Windows(*(each[rows] for each in self))


def training_windows(series: TimeSeries, targets: int, window: int, horizon: int) -> Windows:
    """The windows that lie within the series, and of whose steps at least half are known."""
    positions, rows = series.positions, np.arange(len(series.positions))
    known_after = np.searchsorted(positions, positions + horizon, "right") - rows - 1
    ends = positions[np.searchsorted(series.group_numbers, series.group_numbers, "right") - 1]
    has_horizon = (positions + horizon <= ends) & (2 * known_after >= horizon)
    origins = rows[series.has_window(window) & has_horizon]
    if len(origins) < _FEWEST_WINDOWS:
        raise InputError(
            f"A window of {window} steps and a horizon of {horizon} fit {len(origins)} times into "
            f"the {len(positions):,} rows to train on, but must fit {_FEWEST_WINDOWS} times. "
            + Message("Choose a shorter `window` or `horizon`, or bring a longer series.")
        )
    origins = sample(origins, series, window, horizon)
    origins = origins[np.argsort(series.times[origins], kind="stable")]
    wanted = positions[origins, None] + np.arange(1, horizon + 1)
    truth = [np.interp(wanted, positions, column) for column in series.values.T[:targets]]
    return Windows(past(series, origins, window), series.times[origins], np.stack(truth, -1))


def seasons_of(series: TimeSeries) -> list[float]:
    """The periods, in seconds, of the Fourier terms that encode the time of year, week and day."""
    step, span = series.frequency.seconds, np.ptp(series.times)
    return [
        cycle / harmonic
        for cycle, most in _HARMONICS.items()
        for harmonic in range(1, most + 1)
        if step and span >= 1.9 * cycle and cycle / harmonic >= 1.99 * step
    ]


@dataclass
class WindowScaler:
    """How a window is scaled for the network, and how its outputs are scaled back.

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
    def of(cls, kind: str, windows: Array, targets: int, horizon: int) -> WindowScaler:
        """The scaler that gives these windows of training a spread of 1."""
        own, others = windows[..., :targets], np.ma.masked_invalid(windows[:, -1, targets:])
        means = own.mean((0, 1))
        if kind == "growth":
            means = np.where(own.any((0, 1)), np.abs(own).mean((0, 1)) / 100, 1)
        scaler = cls(kind, windows.shape[1], horizon, means.tolist(), [1.0] * targets)
        scaled = scaler.scaled(windows, own).reshape(own.shape)
        spreads = np.sqrt(np.square(scaled).mean((0, 1)))
        if windows.shape[1] == 1 and kind != "level":  # there is no change within one step
            spreads = own.std((0, 1)) if kind == "change" else np.ones(targets)
        lows = np.array([half.min((0, 1)) for half in np.array_split(own, 2)])
        return replace(
            scaler,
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

    def offset_and_scale(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """What is subtracted from the targets of each window, and what they are divided by."""
        own = windows[:, :, : len(self.means)]
        means, spreads = (tensor(each, windows.dtype) for each in (self.means, self.spreads))
        size = abs(own).mean(1, keepdims=True) + means if self.kind == "growth" else 1
        return means if self.kind == "level" else own[:, -1:], size * spreads

    def fourier_terms(self, times: Values) -> Values:
        """A cosine and a sine for each season, of times in a column. Seconds need float64."""
        cycles = times / np.repeat(self.seasons, 2) + np.tile([0, 0.25], len(self.seasons))
        return np.cos((2 * np.pi * (cycles - np.floor(cycles))).astype(FLOAT32))

    def features(self, windows: Tensor, *seasons: Tensor) -> Tensor:
        """One flat row for each window."""
        offset, scale = self.offset_and_scale(windows)
        parts = [(windows[:, :, : len(self.means)] - offset) / scale]
        if count := len(self.input_means):
            recent = windows[:, -(_MOST_INPUT_VALUES // count) :, -count:]
            scaled = (recent - self.input_means) * self.input_factors
            parts.append(clip(where(isfinite(scaled), scaled, 0), -5, 5))
        flat = [part.reshape(len(windows), -1).astype(FLOAT32) for part in parts]
        return concatenate([*flat, *seasons], 1)

    def rows(self, windows: Array, times: Array) -> Array:
        """`features`, for arrays of windows and of the times of their last steps."""
        return self.features(Tensor(windows), Tensor(self.fourier_terms(times[:, None]))).numpy()

    def scaled(self, windows: Array, truth: Array) -> Array:
        """The steps after each window as the network learns them, in one flat row."""
        offset, scale = self.offset_and_scale(Tensor(windows))
        return ((Tensor(truth) - offset) / scale).numpy().reshape(len(truth), -1)

    def forecasts(self, windows: Tensor, outputs: Tensor) -> Tensor:
        """The network's outputs in the user's units, as (windows, horizon, targets)."""
        offset, scale = self.offset_and_scale(windows)
        steps = offset + scale * outputs.reshape(len(windows), self.horizon, -1)
        least = windows[:, :, : len(self.means)].min(1, keepdims=True)
        return where(tensor(self.stop_at_zero) & (least >= 0) & (steps < 0), 0, steps)


@dataclass
class SeriesPreprocessor:
    columns: SeriesColumns
    frequency: Frequency
    scaler: WindowScaler
    trained_until: float  # the latest time that it saw

    def checksum(self, series: TimeSeries) -> int:
        return checksum(series.values[:, 0])

    @property
    def is_valid(self) -> bool:
        """Whether its parts fit together, which those from a model file may not."""
        columns = self.columns
        return (
            all(each.is_valid for each in columns.used)
            and len(columns.group) < 2
            and self.frequency.is_valid
            and math.isfinite(self.trained_until)
            and self.scaler.takes(len(columns.targets), len(columns.inputs))
        )
