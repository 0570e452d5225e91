"""Metrics: scores that are reported, not trained on. None depends on the batch size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netling.core.creation import ones_like
from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.maths import maximum, square
from netling.core.shapes import broadcast_to, stack
from netling.core.tensor import Tensor
from netling.errors import choose
from netling.nn import accuracy, losses
from netling.nn.arguments import Function, predictions_first
from netling.nn.losses import Loss, aligned, real_row_means
from netling.nn.mask import Mask, bare, find


@dataclass(frozen=True)
class Metric:
    """`rows(predictions, targets, loss)` gives values for each row, which are averaged over a set.

    `finish(averages, variance)` turns them into scores. Its averages have one row for each epoch,
    and `variance()` gives that of each column of the targets.
    """

    rows: Callable[[Tensor, Tensor, Loss], Tensor]
    finish: Callable[[Array, Callable[[], Array]], Array] = lambda averages, variance: averages
    needs_variance: bool = False


def _mean_of(terms: Function) -> Metric:
    """The mean of `terms(predictions, targets)`, which are values for each row or one number."""

    def rows(predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        values = terms(predictions, targets)
        return (
            real_row_means(values, predictions)
            if values.ndim
            else broadcast_to(values, len(targets))
        )

    return Metric(rows)


def _percentage_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    targets = aligned(predictions, targets)
    return 100 * abs(predictions - targets) / maximum(abs(targets), 1e-7)


def _squares_by_column(predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
    targets = aligned(predictions, targets)
    if (mask := find(predictions)) is not None:
        return _moments_of_real_steps(bare(predictions), bare(targets).astype(FLOAT32), mask)
    return square(predictions - targets).reshape(len(targets), -1)


def step_axes(mask: Mask) -> Shape:
    """The axes along which some outputs of a row are padding."""
    return tuple(axis for axis in range(1, mask.real.ndim) if mask.varies_along([axis]))


def _moments_of_real_steps(predictions: Tensor, targets: Tensor, mask: Mask) -> Tensor:
    """For each row and column, sums over the real steps: of 1, squared errors, y and y²."""
    terms = ones_like(targets), square(predictions - targets), targets, square(targets)
    sums = [mask.fill(each).sum(step_axes(mask)).reshape(len(targets), -1) for each in terms]
    return stack(sums, 1)


def _r_squared(averages: Array, variance: Callable[[], Array]) -> Array:
    """R² averaged over columns. A constant column scores 1 if it is met exactly, else 0."""
    if averages.ndim == 2:
        errors, total = averages, variance()
    else:  # with padding, the real steps of all rows are the samples
        errors, mean, mean_square = averages[:, 1:].swapaxes(0, 1) / averages[:, 0]
        total = mean_square - mean**2
    unexplained = np.where(total > 0, errors / np.where(total > 0, total, 1), errors != 0)
    return np.asarray(1 - unexplained.mean(axis=1))


_accuracy = Metric(accuracy.of_any_targets, accuracy.for_whole_set)
_binary_accuracy = Metric(accuracy.of_each_output, accuracy.for_whole_set)
_categorical_accuracy = Metric(accuracy.of_largest_output, accuracy.for_whole_set)
_mae = _mean_of(losses.mae.terms)
_mse = _mean_of(losses.mse.terms)
_rmse = Metric(_mse.rows, lambda averages, variance: np.sqrt(averages))
_mape = _mean_of(_percentage_errors)
_r2 = Metric(_squares_by_column, _r_squared, needs_variance=True)

METRICS = {
    "accuracy": _accuracy,
    "acc": _accuracy,
    "binary_accuracy": _binary_accuracy,
    "categorical_accuracy": _categorical_accuracy,
    "sparse_categorical_accuracy": _categorical_accuracy,
    "mae": _mae,
    "mean_absolute_error": _mae,
    "mse": _mse,
    "mean_squared_error": _mse,
    "rmse": _rmse,
    "root_mean_squared_error": _rmse,
    "mape": _mape,
    "mean_absolute_percentage_error": _mape,
    "r2": _r2,
    "r2_score": _r2,
}


def get(metric: str | Function) -> tuple[str, Metric]:
    """A metric and the name under which it is reported."""
    if not callable(metric):
        return metric, choose("metric", metric, METRICS)
    terms = predictions_first(losses.get(metric).terms)
    known = (name for name, loss in losses.LOSSES.items() if loss is metric)
    name = next(known, getattr(metric, "__name__", type(metric).__name__))
    return name, _mean_of(lambda predictions, targets: terms(predictions, targets).astype(FLOAT32))
