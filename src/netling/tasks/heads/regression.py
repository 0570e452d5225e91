"""Regression: predicting one or more numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec.structs import replace

from netling.core.dtypes import FLOAT64, Array
from netling.data.arrays import as_numbers
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.nn.layer import Layer
from netling.preprocessing.portable import Values
from netling.preprocessing.scaling import Standardizer
from netling.tasks.config import REGRESSION
from netling.tasks.heads.base import Head, Scores, mean_over

if TYPE_CHECKING:
    from netling.backends.onnx import Value


class Regression(Head, tag=REGRESSION, kw_only=True):
    """The truth has a column for each name. The network learns it standardized."""

    task, loss, metric, error_name = REGRESSION, "mse", "r2", "RMSE"

    classes: None = None
    scaler: Standardizer | None = None

    @classmethod
    def unnamed(cls, count: int) -> Self:
        return cls(names=["y"] if count == 1 else [f"y{number}" for number in range(count)])

    def read_table(self, table: RawTable, columns: Sequence[Column]) -> tuple[Array, Array]:
        truth = np.column_stack([column.numbers(table) for column in columns])
        return truth, np.asarray(np.isfinite(truth).all(1))

    def read_array(self, y: Array) -> Array:
        if y.shape[1] != self.width:
            raise InputError(f"Expected {self.width} targets a row, but y has {y.shape[1]}.")
        as_numbers(y, "y")
        return y.astype(FLOAT64)

    def fit(self, truth: Array) -> Self:
        scaler = Standardizer.fit(truth)
        return replace(self, baseline=scaler.means, scaler=scaler)

    def encode(self, truth: Array) -> Array:
        return self.scaler.transform(truth) if self.scaler else truth

    def decode(self, network_outputs: Values) -> Values:
        outputs = super().decode(network_outputs)
        return self.scaler.inverse_transform(outputs) if self.scaler else outputs

    def as_layers(self) -> tuple[list[Layer], Self]:
        return [self.scaler.inverse_layer()] if self.scaler else [], replace(self, scaler=None)

    def predictions(self, outputs: Array) -> Array:
        return outputs[:, 0] if self.width == 1 else outputs

    def columns(self, outputs: Array) -> dict[str, Array]:
        if self.width == 1:
            return {"prediction": outputs[:, 0]}
        return {f"prediction_{name}": outputs[:, n] for n, name in enumerate(self.names)}

    def add_onnx_outputs(self, outputs: Value) -> None:
        from netling.backends.onnx.builder import ROWS

        builder = outputs.builder
        if self.width == 1:
            builder.output("prediction", outputs.apply("Squeeze", builder.integers(1)), [ROWS])
        else:
            builder.output("prediction", outputs, [ROWS, self.width])

    def error(self, truth: Array, outputs: Array) -> float:
        return float(np.sqrt(self.mean_loss(truth, outputs)))

    def mean_loss(self, truth: Array, outputs: Array) -> float:
        return float(np.mean(np.square(outputs - truth, dtype=FLOAT64)))

    def score(self, truth: Array, outputs: Array) -> Scores:
        errors = outputs.astype(FLOAT64) - truth
        squared, variance = np.mean(errors**2, axis=0), truth.var(0, FLOAT64)
        details = {
            name: {
                "rmse": float(np.sqrt(squared[n])),
                "mae": float(np.abs(errors[:, n]).mean()),
                "r2": float(1 - squared[n] / variance[n]) if variance[n] else None,
            }
            for n, name in enumerate(self.names)
        }
        rmse = self.error(truth, outputs)
        metrics = {"rmse": rmse, "mae": mean_over(details, "mae"), "r2": mean_over(details, "r2")}
        scores = Scores(len(truth), "rmse", rmse, None, metrics, details)
        if self.baseline is not None:
            scores.baseline = self.error(truth, np.array(self.baseline))
            scores.baseline_name = "always the mean"
        return scores

    def beats_baseline(self, scores: Scores) -> bool:
        return not scores.baseline or scores.score < 0.98 * scores.baseline

    def is_nearly_perfect(self, training_truth: Array, truth: Array, guesses: Array) -> bool:
        of_baseline = np.square(truth - training_truth.mean(0)).sum(0)
        return bool((np.square(truth - guesses).sum(0) < 0.01 * of_baseline).any())

    def describe(self) -> str:
        return "regression" if self.width == 1 else f"regression of {self.width} targets"

    def explain_score(self, value: float, subject: str) -> str:
        return f"{subject} is typically off by {self.format_score(value)} (RMSE)"

    def suits(self, outputs: int) -> bool:
        scaler = self.scaler
        has_scales = scaler is None or len(scaler.means) == len(scaler.deviations) == self.width
        return has_scales and super().suits(outputs)
