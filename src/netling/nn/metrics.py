"""Metrics: scores that are reported, not trained on. None depends on the batch size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import maximum, square
from netling.core.shapes import broadcast_to
from netling.core.tensor import Tensor
from netling.errors import choose
from netling.nn import losses
from netling.nn.logits import logits_of
from netling.nn.losses import Loss, aligned, row_means
from netling.nn.masking import mask_of, reweighted


@dataclass(frozen=True)
class Metric:
    """`rows(predictions, targets, loss)` gives values for each row, which are averaged over a set.

    `finish(averages, variance)` turns them into scores. Its averages have one row for each epoch,
    and `variance()` gives that of each column of the targets.
    """

    rows: Callable[[Tensor, Tensor, Loss], Tensor]
    finish: Callable[[Array, Callable[[], Array]], Array] = lambda averages, variance: averages
    needs_variance: bool = False


def _by_row(values: Tensor, predictions: Tensor) -> Tensor:
    return row_means(reweighted(values, mask_of(predictions)))


def _accuracy_by_row(predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
    activation, scores = logits_of(predictions) or (None, predictions)
    has_classes = predictions.ndim > 1 and predictions.shape[-1] > 1
    is_binary = isinstance(loss, losses.BinaryCrossEntropy)
    if has_classes and (activation == "softmax" or not is_binary):
        predicted = scores.argmax(-1)
        labels = targets.argmax(-1) if targets.shape == predictions.shape else targets
        is_correct = predicted == aligned(predicted, labels)
    else:
        # Logits say yes above 0. Probabilities, and outputs fitted to 0 and 1, do above a half.
        is_raw = getattr(loss, "from_logits", isinstance(loss, losses.UserFunction))
        threshold = 0 if is_raw and not activation else 0.5
        is_correct = (predictions > threshold) == (aligned(predictions, targets) > 0.5)
    return _by_row(is_correct.astype(FLOAT32), predictions)


def _mean_of(terms: losses.Function) -> Metric:
    """The mean of `terms(predictions, targets)`, which are values for each row or one number."""

    def rows(predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
        values = terms(predictions, targets)
        return _by_row(values, predictions) if values.ndim else broadcast_to(values, len(targets))

    return Metric(rows)


def _percentage_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    targets = aligned(predictions, targets)
    return 100 * abs(predictions - targets) / maximum(abs(targets), 1e-7)


def _squares_by_column(predictions: Tensor, targets: Tensor, loss: Loss) -> Tensor:
    return square(predictions - aligned(predictions, targets)).reshape(len(targets), -1)


def _r_squared(errors: Array, variance: Callable[[], Array]) -> Array:
    """R² averaged over columns. A constant column scores 1 if it is met exactly, else 0."""
    total = variance()
    unexplained = np.where(total > 0, errors / np.where(total > 0, total, 1), errors != 0)
    return np.asarray(1 - unexplained.mean(axis=1))


_accuracy = Metric(_accuracy_by_row)
_mae = _mean_of(losses.mae.terms)
_mse = _mean_of(losses.mse.terms)
_rmse = Metric(_mse.rows, lambda averages, variance: np.sqrt(averages))
_mape = _mean_of(_percentage_errors)
_r2 = Metric(_squares_by_column, _r_squared, needs_variance=True)

METRICS = {
    "accuracy": _accuracy,
    "acc": _accuracy,
    "binary_accuracy": _accuracy,
    "categorical_accuracy": _accuracy,
    "sparse_categorical_accuracy": _accuracy,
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


def get(metric: str | losses.Function) -> tuple[str, Metric]:
    """A metric and the name under which it is reported."""
    if not callable(metric):
        return metric, choose("metric", metric, METRICS)
    terms = losses.get(metric).terms
    known = (name for name, loss in losses.LOSSES.items() if loss is metric)
    name = next(known, getattr(metric, "__name__", type(metric).__name__))
    return name, _mean_of(lambda predictions, targets: terms(predictions, targets).astype(FLOAT32))
