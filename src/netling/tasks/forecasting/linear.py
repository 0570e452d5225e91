"""The linear part of a forecast, and the choice of its view.

Least squares takes milliseconds, so every view can be tried on the later part of training's rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.core.tensor import Tensor
from netling.tasks.forecasting.windows import KINDS, View

_PENALTIES = 10.0 ** np.arange(-3, 5.5, 0.5)
_ENOUGH = 1_000_000  # values in the windows on which views are tried
_CUTS = 0.55, 0.7, 0.85, 1  # each stretch between two is forecast from all that came before


class Examples(NamedTuple):
    """Windows in the order of time, the time of each one's last step, and what came next."""

    windows: Array
    times: Array
    truth: Array

    def take(self, rows: Array) -> "Examples":
        return Examples(*(each[rows] for each in self))


def choose_view(examples: Examples, seasons: list[float]) -> tuple[View, float]:
    """The view and the penalty on large weights that forecast best."""
    few = max(_ENOUGH // examples.windows[0].size, 2000)
    examples = examples.take(
        np.sort(np.random.default_rng(0).permutation(len(examples.times))[:few])
    )
    trials = []
    for view in _views(examples, seasons):
        errors = _errors(view, examples)
        chosen = errors.sum(0).argmin()
        trials.append((view, float(_PENALTIES[chosen]), errors[:, chosen]))
    best = trials[0]
    for trial in trials[1:]:
        # A small gain counts only if it shows in every stretch, since otherwise it is chance.
        margin = 0.995 if (trial[2] < best[2]).all() else 0.9
        if trial[2].sum() < margin * best[2].sum():
            best = trial
    return best[:2]


def _views(examples: Examples, seasons: list[float]) -> Iterator[View]:
    """From the simplest to the richest."""
    _, horizon, targets = examples.truth.shape
    can_grow = examples.windows[..., :targets].min() >= 0
    kinds = [kind for kind in KINDS if can_grow or kind != "growth"]
    views = [View.of(kind, examples.windows, targets, horizon) for kind in kinds]
    for has_inputs in [False, True][: 1 + bool(views[0].input_means)]:
        for waves in [[], seasons][: 1 + bool(seasons)]:
            for view in views:
                view = view if has_inputs else replace(view, input_means=[], input_factors=[])
                yield replace(view, seasons=waves)


def _errors(view: View, examples: Examples) -> Array:
    """For each stretch and penalty, the squared error. All targets count alike."""
    windows, times, truth = examples
    x, y = view.rows(windows, times), view.scaled(windows, truth)
    spreads = np.where(np.ptp(truth, (0, 1)) > 0, truth.std((0, 1)), 1)
    # For each window and answer, from the network's units to the targets' spreads.
    factors = np.broadcast_to(view.frame(Tensor(windows))[1].numpy() / spreads, truth.shape)
    errors = np.zeros((len(_CUTS) - 1, len(_PENALTIES)))
    for stretch, (start, stop) in enumerate(pairwise(int(cut * len(x)) for cut in _CUTS)):
        # The windows just before the stretch have answers that lie within it.
        before = slice(max(np.searchsorted(times, times[start]) - view.horizon + 1, start // 2))
        later, factor = _with_ones(x[start:stop]), factors[start:stop].reshape(stop - start, -1)
        for number, weights in enumerate(ridge(x[before], y[before], _PENALTIES)):
            errors[stretch, number] = np.square((later @ weights - y[start:stop]) * factor).sum()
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
