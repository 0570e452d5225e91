"""A linear head on frozen features, by ridge regression with leave-one-out cross-validation.

With few rows it is at least as accurate as logistic regression. It works on the
rows' dot products, so the number of features costs next to nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT64, Array

MOST_ROWS = 2000  # since the time grows with their cube
_PENALTIES = np.logspace(-3, 1.5, 10)  # for rows whose mean squared length is 1
_SHARES = 0.005, 0.2, 0.5, 0.8  # of that length, for the first group of features
_SHARPNESS = np.logspace(0, 1.6, 33)
_TOTAL_VARIANCE = 1024  # of the scaled features, which is what suits gradient descent


class LinearProbe(NamedTuple):
    """Its outputs are `(x - mean) / sqrt(variance) @ kernel + bias`."""

    mean: Array
    variance: Array
    kernel: Array
    bias: Array
    penalty: float


class _Solution(NamedTuple):
    share: float
    penalty: float
    row_weights: Array
    left_out: Array  # the outputs for each row, from all the other rows


def linear_probe(x: Array, y: Array, boundary: int, classes: int | None) -> LinearProbe:
    """The features before and after `boundary` are two groups, whose balance is chosen too.

    With a number of `classes`, `y` holds labels and the outputs are logits.
    """
    targets = (y if classes is None else np.eye(classes)[y]).astype(FLOAT64)
    mean, offset = x.mean(0), targets.mean(0)
    groups = np.split(x - mean, [boundary], 1)
    totals = np.array([float(each.var(0).sum()) or 1 for each in groups])
    products = [each @ each.T / total for each, total in zip(groups, totals, strict=True)]
    best = min(
        _solutions(products, targets - offset),
        key=lambda each: np.square(each.left_out + offset - targets).sum(),
    )
    variances = totals / (_TOTAL_VARIANCE * np.array([best.share, 1 - best.share]))
    variance = np.repeat(variances, [each.shape[1] for each in groups])
    kernel = ((x - mean) / np.sqrt(variance)).T @ best.row_weights / _TOTAL_VARIANCE
    bias, left_out = offset + best.row_weights.sum(0), offset + best.left_out
    scale = 1.0 if classes is None else _sharpness(left_out, y)
    return LinearProbe(mean, variance, scale * kernel, scale * bias, best.penalty)


def _solutions(products: list[Array], targets: Array) -> Iterator[_Solution]:
    for share in _SHARES:
        joined = share * products[0].astype(FLOAT64) + (1 - share) * products[1]
        strengths, directions = np.linalg.eigh(joined + 1)  # the 1 gives it a bias
        projected, squares = directions.T @ targets, np.square(directions)
        for penalty in _PENALTIES.tolist():
            inverse = 1 / (strengths + penalty)
            row_weights = directions @ (inverse[:, None] * projected)
            # A known identity gives each row's error as if the row had been left out.
            errors = row_weights / (squares @ inverse)[:, None]
            yield _Solution(share, penalty, row_weights, targets - errors)


def _sharpness(left_out: Array, labels: Array) -> float:
    """The factor that makes the best logits of these scores (temperature scaling).

    As in Platt's method, a label is taken to be slightly unsure, or no mistake would mean infinity.
    """
    doubt = 1 / (len(labels) + 2)
    right = (1 - doubt) * left_out[np.arange(len(labels)), labels] + doubt * left_out.mean(1)
    losses = [(np.logaddexp.reduce(s * left_out, 1) - s * right).mean() for s in _SHARPNESS]
    return float(_SHARPNESS[np.argmin(losses)])
