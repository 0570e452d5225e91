"""How good predictions are, beside the trivial baseline."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.tasks.target import Target


@dataclass
class Scores:
    """`baseline` is the same metric for always guessing training's commonest class, or its mean."""

    rows: int
    metric: str
    score: float
    baseline: float | None
    metrics: dict[str, float | None]  # None where one is not defined
    details: dict[str, dict[str, Any]] = field(default_factory=dict)  # by class, or by target
    confusion: list[list[int]] | None = None  # a row for each true class, a column for each guess
    baseline_name: str | None = None  # if it is another, such as "the last value"
    unit: str = "rows"  # what `rows` counts


def error(target: Target, truth: Array, outputs: Array) -> float:
    """The share of wrong rows, or the root of the mean squared error."""
    if target.classes is not None:
        return float(np.mean(outputs.argmax(1) != truth))
    return float(np.sqrt(np.mean(np.square(outputs - truth, dtype=FLOAT64))))


def score(target: Target, truth: Array, outputs: Array) -> Scores:
    trivial = None
    if target.usual is not None:
        trivial = error(target, truth, np.broadcast_to(target.usual, outputs.shape))
    if target.classes is not None:
        return _score_classes(target.classes, truth, outputs, trivial)
    errors = outputs.astype(FLOAT64) - truth
    squared, spread = np.mean(errors**2, axis=0), truth.var(0, FLOAT64)
    details = {
        name: {
            "rmse": float(np.sqrt(squared[n])),
            "mae": float(np.abs(errors[:, n]).mean()),
            "r2": float(1 - squared[n] / spread[n]) if spread[n] else None,
        }
        for n, name in enumerate(target.names)
    }
    rmse = error(target, truth, outputs)
    metrics = {"rmse": rmse, "mae": _mean(details, "mae"), "r2": _mean(details, "r2")}
    return Scores(len(truth), "rmse", rmse, trivial, metrics, details)


def _score_classes(
    classes: list[Any], truth: Array, outputs: Array, trivial: float | None
) -> Scores:
    count, chosen = len(classes), outputs.argmax(1)
    known = truth >= 0
    pairs = truth[known].astype(np.int64) * count + chosen[known]
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
    right, actual, guessed = (
        confusion.diagonal(),
        confusion.sum(1),
        np.bincount(chosen, minlength=count),
    )
    details = {
        str(name): {
            "rows": int(actual[n]),
            "precision": float(right[n] / max(guessed[n], 1)),
            "recall": float(right[n] / max(actual[n], 1)),
            "f1": float(2 * right[n] / max(actual[n] + guessed[n], 1)),
            "auc": area_under_curve(truth == n, outputs[:, n]),
        }
        for n, name in enumerate(classes)
    }
    # Of two classes the second is "yes". More are averaged, if they occur or were guessed.
    counted = [count - 1] if count == 2 else np.flatnonzero(actual + guessed).tolist()
    averaged = {str(classes[n]): details[str(classes[n])] for n in counted}
    accuracy = float(right.sum() / len(truth))
    metrics = {name: _mean(averaged, name) for name in ("precision", "recall", "f1", "auc")}
    baseline = None if trivial is None else 1 - trivial
    return Scores(
        len(truth),
        "accuracy",
        accuracy,
        baseline,
        {"accuracy": accuracy, **metrics},
        details,
        confusion.tolist(),
    )


def area_under_curve(is_member: Array, chances: Array) -> float | None:
    """How often a member of a class gets a higher chance than a row outside it. Ties count half."""
    members, others = chances[is_member], np.sort(chances[~is_member])
    if not len(members) or not len(others):
        return None
    below = np.searchsorted(others, members, "left") + np.searchsorted(others, members, "right")
    return float(below.mean() / 2 / len(others))


def _mean(details: dict[str, dict[str, Any]], name: str) -> float | None:
    values = [each[name] for each in details.values() if each[name] is not None]
    return float(np.mean(values)) if values else None
