"""The forecasting model: ridge regression, which extrapolates, and a network for its residuals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.core.maths import clip
from netling.core.tensor import Tensor
from netling.models.task import TrainingTask, UntrainedModel
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Input, Rescaling, in_turn
from netling.preprocessing.portable import column_stack
from netling.preprocessing.scaling import FAR, RobustScaler, Standardizer, soft_clip
from netling.preprocessing.windows import KINDS, Windows, WindowScaler
from netling.serialization.configuration import serializable
from netling.training.sequential import Sequential

_PENALTIES = 10.0 ** np.arange(-3, 5.5, 0.5)
_ENOUGH = 1_000_000  # values in the windows on which scalers are tried
_CUTS = 0.55, 0.7, 0.85, 1  # each period between two is forecast from all that came before
_BLOCKS = 32  # windows overlap, so whole blocks of time are held out to pick the epoch


@serializable
class LinearWithCorrection(Layer):
    """A linear function of the inputs, plus what the layers of `correction` make of them."""

    def __init__(self, outputs: int, correction: list[Layer], **options: Any) -> None:
        super().__init__(**options)
        self.outputs, self.linear, self.correction = outputs, Dense(outputs), correction

    def forward(self, x: Tensor) -> Tensor:
        linear: Tensor = self.linear(x)
        return linear + in_turn(self.correction, x) if self.correction else linear


@serializable
class SoftClip(Layer):
    def forward(self, x: Tensor) -> Tensor:
        clipped: Tensor = soft_clip(clip(x, -FAR, FAR))
        return clipped


def forecaster(
    task: TrainingTask,
    penalty: float,
    corrector: Callable[[TrainingTask], UntrainedModel] | None,
    keeps_correction: bool,
) -> UntrainedModel:
    """`corrector` makes the network. One that finds nothing is dropped, unless it is kept."""
    x, y = task.x, task.y
    weights = next(ridge(x, y, [penalty]))
    model = LinearWithCorrection(task.outputs, [])
    model.linear.build_once(x.shape)
    model.linear.set_weights([weights[:-1], weights[-1]])

    def train(network: Sequential) -> Any:
        if corrector is None:
            return None
        residuals = y - x @ weights[:-1] - weights[-1]
        scalers, target_scaler = (
            [RobustScaler.fit(each) for each in x.T],
            Standardizer.fit(residuals),
        )
        scaled = column_stack(
            [scaler.transform(each) for scaler, each in zip(scalers, x.T, strict=True)]
        )
        blocks = np.arange(len(x)) * _BLOCKS // len(x)
        inner = corrector(
            replace(task, x=scaled, y=target_scaler.transform(residuals), groups=blocks)
        )
        inner_network = Sequential([Input(x.shape[1]), *inner.layers])
        factors = np.array([1 / each.spread if each.spread > 1e-9 else 0 for each in scalers])
        scaling = Rescaling(factors, -factors * [each.median for each in scalers])
        model.correction = [scaling, SoftClip(), *inner.layers, target_scaler.inverse_layer()]
        run = inner.train(inner_network)
        # The residuals have a variance of 1, so a loss of 1 means that nothing was found.
        if not keeps_correction and min(run.history.get("val_loss", []), default=1) >= 0.99:
            model.correction = []
        return run

    return UntrainedModel([model], train)


def choose_scaler(windows: Windows, seasons: list[float]) -> tuple[WindowScaler, float]:
    """The scaler and the ridge penalty that do best in a rolling backtest.

    Least squares takes milliseconds, so every pair can be tried.
    """
    few = max(_ENOUGH // windows.past[0].size, 2000)
    windows = windows.take(np.sort(np.random.default_rng(0).permutation(len(windows.times))[:few]))
    trials = []
    for scaler in _scalers(windows, seasons):
        errors = _errors(scaler, windows)
        chosen = errors.sum(0).argmin()
        trials.append((scaler, float(_PENALTIES[chosen]), errors[:, chosen]))
    best = trials[0]
    for trial in trials[1:]:
        # A small gain counts only if it shows in every period, since otherwise it is chance.
        margin = 0.995 if (trial[2] < best[2]).all() else 0.9
        if trial[2].sum() < margin * best[2].sum():
            best = trial
    return best[:2]


def _scalers(windows: Windows, seasons: list[float]) -> Iterator[WindowScaler]:
    """From the simplest to the richest."""
    _, horizon, targets = windows.truth.shape
    can_grow = windows.past[..., :targets].min() >= 0
    kinds = [kind for kind in KINDS if can_grow or kind != "growth"]
    scalers = [WindowScaler.of(kind, windows.past, targets, horizon) for kind in kinds]
    for has_inputs in [False, True] if scalers[0].input_means else [False]:
        for terms in [[], seasons] if seasons else [[]]:
            for scaler in scalers:
                scaler = scaler if has_inputs else replace(scaler, input_means=[], input_factors=[])
                yield replace(scaler, seasons=terms)


def _errors(scaler: WindowScaler, windows: Windows) -> Array:
    """For each period and penalty, the squared error. All targets count alike."""
    past, times, truth = windows
    x, y = scaler.rows(past, times), scaler.scaled(past, truth)
    spreads = np.where(np.ptp(truth, (0, 1)) > 0, truth.std((0, 1)), 1)
    # For each window and output, from the network's units to the targets' spreads.
    factors = np.broadcast_to(
        scaler.offset_and_scale(Tensor(past))[1].numpy() / spreads, truth.shape
    )
    errors = np.zeros((len(_CUTS) - 1, len(_PENALTIES)))
    for period, (start, stop) in enumerate(pairwise(int(cut * len(x)) for cut in _CUTS)):
        # The windows just before the period have targets that lie within it.
        before = slice(max(np.searchsorted(times, times[start]) - scaler.horizon + 1, start // 2))
        later, factor = _with_ones(x[start:stop]), factors[start:stop].reshape(stop - start, -1)
        for number, weights in enumerate(ridge(x[before], y[before], _PENALTIES)):
            errors[period, number] = np.square((later @ weights - y[start:stop]) * factor).sum()
    return errors


def ridge(x: Array, y: Array, penalties: Array | list[float]) -> Iterator[Array]:
    """For each penalty, the weights of least squares, with the bias in the last row.

    The bias is penalized too, so that a series with no pattern is forecast by its last value.
    """
    x = _with_ones(x)
    strengths, directions = np.linalg.eigh(x.T @ x)
    projected = directions.T @ (x.T @ y)
    return (directions @ (projected / (strengths[:, None] + each)) for each in penalties)


def _with_ones(x: Array) -> Array:
    return np.concatenate([x, np.ones((len(x), 1))], 1, dtype=FLOAT64)
