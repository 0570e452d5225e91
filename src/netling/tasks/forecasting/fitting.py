"""A forecast's network: a linear part that extrapolates, and a correction for what is curved."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from netling.core import random
from netling.core.dtypes import INT32, Array
from netling.core.maths import clip, sqrt, square
from netling.core.tensor import Tensor
from netling.data.series.series import Series
from netling.errors import InputError, Interrupted
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Input, Rescaling, in_turn
from netling.run import Run
from netling.serialization.configuration import serializable
from netling.tables.encoding import CLIP, Features
from netling.tables.recipe import Fitted
from netling.tasks.forecasting import windows
from netling.tasks.forecasting.linear import Examples, choose_view, ridge
from netling.tasks.forecasting.windows import View
from netling.tasks.settings import Settings
from netling.tasks.table_predictor import fit_features
from netling.training.sequential import Sequential

_FEWEST_WINDOWS = 10
_STRETCHES = 32  # windows overlap, so whole stretches of time are held out to pick the epoch


@serializable
class Corrected(Layer):
    """A linear function of the inputs, plus a `correction` that sees them bent into a range."""

    def __init__(self, outputs: int, correction: list[Layer], **options: Any) -> None:
        super().__init__(**options)
        self.outputs, self.linear, self.correction = outputs, Dense(outputs), correction

    def forward(self, x: Tensor) -> Tensor:
        answer: Tensor = self.linear(x)
        return answer + in_turn(self.correction, x) if self.correction else answer


@serializable
class Bend(Layer):
    """How a table's `Encoder` keeps scaled numbers within a range."""

    def forward(self, x: Tensor) -> Tensor:
        x = clip(x, -1e6, 1e6)
        return x / sqrt(1 + square(x / CLIP))


class Learnt(NamedTuple):
    view: View
    penalty: float
    network: Sequential
    run: Run | None  # of the correction
    is_linear: bool


def examples_of(series: Series, targets: int, window: int, horizon: int) -> Examples:
    """The windows that lie within the series, and of whose steps at least half are known."""
    places, rows = series.places, np.arange(len(series.places))
    known_after = np.searchsorted(places, places + horizon, "right") - rows - 1
    ends = places[np.searchsorted(series.group_numbers, series.group_numbers, "right") - 1]
    has_horizon = (places + horizon <= ends) & (2 * known_after >= horizon)
    origins = rows[series.has_window(window) & has_horizon]
    if len(origins) < _FEWEST_WINDOWS:
        raise InputError(
            f"A window of {window} steps and a horizon of {horizon} fit {len(origins)} times into "
            f"the {len(places):,} rows to train on, but must fit {_FEWEST_WINDOWS} times. Choose "
            "a shorter --window or --horizon, or bring a longer series."
        )
    origins = windows.sample(origins, series, window, horizon)
    origins = origins[np.argsort(series.times[origins], kind="stable")]
    wanted = places[origins, None] + np.arange(1, horizon + 1)
    truth = [np.interp(wanted, places, column) for column in series.values.T[:targets]]
    past = windows.past(series, origins, window)
    return Examples(past, series.times[origins], np.stack(truth, -1))


def fit(examples: Examples, seasons: list[float], settings: Settings) -> Learnt:
    return _fit(examples, *choose_view(examples, seasons), settings, True)


def fit_again(examples: Examples, earlier: Learnt, settings: Settings) -> Learnt:
    """On more rows, with the choices that were scored, and without the epochs that only overfit."""
    if earlier.run and (losses := earlier.run.history.get("val_loss")):
        settings = replace(settings, epochs=min(3 * (int(np.argmin(losses)) + 1), len(losses)))
    return _fit(examples, earlier.view, earlier.penalty, settings, not earlier.is_linear)


def _fit(
    examples: Examples, view: View, penalty: float, settings: Settings, corrects: bool
) -> Learnt:
    x, y = view.rows(*examples[:2]), view.scaled(examples.windows, examples.truth)
    weights = next(ridge(x, y, [penalty]))

    def learnt(fitted: Fitted | None) -> Learnt:
        run = fitted and fitted.network.history
        # The errors were scaled to a variance of 1, so a loss of 1 means that nothing was found.
        losses = run.history.get("val_loss", [1]) if run else [1]
        is_useful = fitted and (settings.network_options or min(losses, default=1) < 0.99)
        layer = Corrected(y.shape[1], _as_layers(fitted) if fitted and is_useful else [])
        with random.seeded(settings.seed):
            network = Sequential([Input(x.shape[1]), layer])
        layer.linear.set_weights([weights[:-1], weights[-1]])
        network.device = settings.device
        return Learnt(view, penalty, network, run, not is_useful)

    try:
        errors = y - x @ weights[:-1] - weights[-1]
        return learnt(_fit_correction(x, errors, settings) if corrects else None)
    except Interrupted as stop:
        raise Interrupted(learnt(stop.model)) from None


def _fit_correction(x: Array, errors: Array, settings: Settings) -> Fitted:
    features = Features(x, np.zeros((len(x), 0), INT32))
    return fit_features(features, errors, None, np.arange(len(x)) * _STRETCHES // len(x), settings)


def _as_layers(fitted: Fitted) -> list[Layer]:
    """A model of a table of numbers, with its encoding and decoding."""
    encoder = fitted.encoder
    factors = np.array([1 / each if each > 1e-9 else 0 for each in encoder.spreads])
    return [
        Rescaling(factors, -factors * encoder.medians),
        Bend(),
        *fitted.network.layers,
        Rescaling(encoder.target_spreads, encoder.target_means),
    ]
